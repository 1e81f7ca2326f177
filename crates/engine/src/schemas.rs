//! The columns that SQL is resolved against: those that a table had when the statement ran.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use athena_agent_model::{Column, DataType, DatabaseName, Policy, TableName, Time};
use athena_agent_sql::Schemas;
use athena_agent_store::{Error, KnownTable, Lookup, TableShape, Transaction, WriteEffect};
use chrono::TimeDelta;
use parking_lot::Mutex;

use crate::privacy::ResolvedScope;

/// A statement that makes a table ends at about the time that Glue gives the table.
const CLOCK_SLACK: TimeDelta = TimeDelta::seconds(2);
/// How many writes are searched for the one that made a table.
pub(crate) const MAX_WRITES_SEARCHED: usize = 100;

/// Answers from the store alone, and notes the tables that Glue should be asked about.
pub(crate) struct SchemaResolver<'a, 't> {
    scope: &'a ResolvedScope<'a>,
    // The analyzer may call from a thread of its own.
    state: Mutex<State<'a, 't>>,
}

struct State<'a, 't> {
    store: &'a mut Transaction<'t>,
    known: HashMap<TableName, Option<KnownTable>>,
    wanted: BTreeSet<TableName>,
    /// [`Schemas`] cannot fail, so the first error is kept for [`SchemaResolver::finish`].
    error: Option<Error>,
}

/// The resolver's answers for one statement.
pub(crate) struct SchemasAt<'r, 'a, 't> {
    resolver: &'r SchemaResolver<'a, 't>,
    /// `None` for the latest that is known, whenever that was.
    at: Option<Time>,
}

impl<'a, 't> SchemaResolver<'a, 't> {
    pub fn new(store: &'a mut Transaction<'t>, scope: &'a ResolvedScope<'a>) -> Self {
        let state = State {
            store,
            known: HashMap::new(),
            wanted: BTreeSet::new(),
            error: None,
        };
        Self {
            scope,
            state: Mutex::new(state),
        }
    }

    /// The columns that tables are known to have had at `time`. Nothing is guessed.
    pub fn at(&self, time: Time) -> SchemasAt<'_, 'a, 't> {
        SchemasAt {
            resolver: self,
            at: Some(time),
        }
    }

    /// The latest columns that are known.
    pub fn latest(&self) -> SchemasAt<'_, 'a, 't> {
        SchemasAt {
            resolver: self,
            at: None,
        }
    }

    pub fn read<T>(
        &self,
        look: impl FnOnce(&Transaction<'t>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        look(self.state.lock().store)
    }

    /// Records that Glue should be asked about the table, unless it has been since `time`.
    pub fn want_as_of(&self, table: &TableName, time: Time) -> Result<(), Error> {
        let mut state = self.state.lock();
        let is_current = state
            .known(self.scope, table)?
            .is_some_and(|known| known.as_of >= time);
        if !is_current
            && may_look_up(self.scope.policy, table)
            && self.scope.is_visible(state.store, table)?
        {
            state.wanted.insert(table.clone());
        }
        Ok(())
    }

    /// As [`Self::want_as_of`], but a table that is known to exist is good enough.
    pub fn want_unless_found(&self, table: &TableName, time: Time) -> Result<(), Error> {
        let known = self.state.lock().known(self.scope, table)?;
        match known.map(|known| known.answer) {
            Some(Lookup::Found(_)) => Ok(()),
            _ => self.want_as_of(table, time),
        }
    }

    /// Gives the tables that Glue should be asked about.
    pub fn finish(self) -> Result<BTreeSet<TableName>, Error> {
        let state = self.state.into_inner();
        state.error.map_or(Ok(state.wanted), Err)
    }

    fn columns(&self, table: &TableName, at: Option<Time>) -> Result<Option<Arc<[Column]>>, Error> {
        let mut state = self.state.lock();
        let known = state.known(self.scope, table)?;
        let Some(at) = at else {
            if known.is_none()
                && may_look_up(self.scope.policy, table)
                && self.scope.is_visible(state.store, table)?
            {
                state.wanted.insert(table.clone());
            }
            return Ok(match known.map(|known| known.answer) {
                Some(Lookup::Found(shape)) => Some(shape.columns),
                Some(Lookup::Refused) => {
                    state.store.listed_shape(table)?.map(|shape| shape.columns)
                }
                Some(Lookup::Missing) | None => None,
            });
        };
        if let Some(KnownTable {
            answer: Lookup::Found(shape),
            as_of,
        }) = known
            && shape.columns_since <= at + CLOCK_SLACK
            && at <= as_of
        {
            return Ok(Some(shape.columns));
        }
        match state.store.past_columns(table, at)? {
            Some(columns) => Ok(Some(columns)),
            None => columns_at_creation(state.store, table, at),
        }
    }
}

impl State<'_, '_> {
    fn known(
        &mut self,
        scope: &ResolvedScope<'_>,
        table: &TableName,
    ) -> Result<Option<KnownTable>, Error> {
        if let Some(known) = self.known.get(table) {
            return Ok(known.clone());
        }
        let known = if scope.is_visible(self.store, table)? {
            self.store.known_table(table)?
        } else {
            None
        };
        self.known.insert(table.clone(), known.clone());
        Ok(known)
    }
}

impl Schemas for SchemasAt<'_, '_, '_> {
    fn columns(&self, table: &TableName) -> Option<Arc<[Column]>> {
        let found = self
            .resolver
            .columns(table, self.at)
            .unwrap_or_else(|error| {
                self.resolver.state.lock().error.get_or_insert(error);
                None
            });
        found.filter(|columns| !columns.is_empty())
    }

    fn has_database(&self, database: &DatabaseName) -> bool {
        self.resolver
            .read(|store| store.database(database))
            .is_ok_and(|state| state.listed_at.is_some())
    }
}

/// Glue is not asked for a short-lived table, which is usually gone by then. Its columns come from the
/// statement that made it.
fn may_look_up(policy: &Policy, table: &TableName) -> bool {
    policy.reads_catalog(table.catalog()) && !table.is_short_lived()
}

/// The columns that the statement which made the table gave it, unless a later one changed them.
fn columns_at_creation(
    store: &Transaction<'_>,
    table: &TableName,
    at: Time,
) -> Result<Option<Arc<[Column]>>, Error> {
    /// Glue's API can change a table without a statement, so only one job's span is trusted.
    const JOB_SPAN: TimeDelta = TimeDelta::hours(24);
    let mut names = None;
    let mut searched = 0;
    store.each_write_into(table, at - JOB_SPAN..at, |write| {
        searched += 1;
        names = write.trace.created_columns;
        write.trace.effect == WriteEffect::Fill && searched < MAX_WRITES_SEARCHED
    })?;
    let column = |name: &String| Column::new(name, DataType::Unparsed(String::new()), None);
    Ok(names.map(|names| names.iter().map(column).collect()))
}

/// Takes in the latest that Glue has said of a table, in a listing or a lookup. Call it before that is stored.
///
/// Gives the time from which its columns are known to have held.
pub(crate) fn record_new_shape(
    store: &mut Transaction<'_>,
    name: &TableName,
    new: Option<&TableShape>,
) -> Result<Option<Time>, Error> {
    let last = store.known_table(name)?;
    let last_shape = match last.as_ref().map(|last| &last.answer) {
        Some(Lookup::Found(shape)) => Some(shape.clone()),
        Some(Lookup::Refused) => store.listed_shape(name)?,
        Some(Lookup::Missing) | None => None,
    };
    let was_refused = last
        .as_ref()
        .is_some_and(|last| last.answer == Lookup::Refused);
    if let Some((old, new)) = last_shape
        .as_ref()
        .zip(new)
        .filter(|(old, new)| old.is_like(new))
    {
        // Writes that ran before these columns were known to hold can now be traced.
        if was_refused || new.columns_since < old.columns_since {
            store.mark_writes_stale(name)?;
        }
        return Ok(Some(old.columns_since.min(new.columns_since)));
    }
    let last_seen = last
        .filter(|_| last_shape.is_some() && !was_refused)
        .map(|last| last.as_of);
    if let Some((shape, until)) = last_shape.as_ref().zip(last_seen) {
        store.add_past_columns(name, shape, until)?;
    }
    if (last_shape.is_some() || new.is_some() || was_refused) && store.has_writes()? {
        store.mark_writes_stale(name)?;
    }
    // Whatever Glue's own time says, the table had other columns when it was last seen.
    Ok(new.map(|new| {
        new.columns_since
            .max(last_seen.map_or(Time::MIN_UTC, |at| at + CLOCK_SLACK))
    }))
}
