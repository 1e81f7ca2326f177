//! Remembers the writes whose events lack something, to send them again once it is known.
//!
//! A write from a short-lived table gets its sources from the statement that made that table. That
//! statement can be stored later: history is read newest first, and a query can wait for CloudTrail.
//! And only the next listing tells a new table's location, or columns that could not be looked up.

use std::collections::{BTreeMap, BTreeSet};

use athena_agent_model::{Query, TableName, Time};
use athena_agent_store::{Error, Transaction, WriteEffect};
use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

/// The list is in the checkpoint, which must stay small.
const MAX_WRITES: usize = 200;
/// The statement may never come, such as one from before the look-back.
const MAX_WAIT: TimeDelta = TimeDelta::days(1);
/// How many writes into a short-lived table are searched for the one that made it.
const MAX_WRITES_SEARCHED: usize = 100;

/// Such writes, by their ids.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct IncompleteWrites {
    incomplete_writes: BTreeMap<String, IncompleteWrite>,
}

#[derive(Clone, Serialize, Deserialize)]
struct IncompleteWrite {
    /// When it was first met.
    since: Time,
    /// What its last event lacked.
    lacks: BTreeSet<Part>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Part {
    Sources,
    Columns,
    Definition,
}

impl IncompleteWrites {
    /// What the checkpoint keeps: nothing, while there is no such write.
    pub fn as_state(&self) -> Option<&Self> {
        (!self.incomplete_writes.is_empty()).then_some(self)
    }

    /// Adds those of `queries` that are incomplete. Call it before their events are built.
    pub fn add(
        &mut self,
        store: &Transaction<'_>,
        queries: &[Query],
        now: Time,
    ) -> Result<(), Error> {
        let writes = &mut self.incomplete_writes;
        for query in queries {
            let lacks = missing_parts(store, &query.id)?.unwrap_or_default();
            if !lacks.is_empty() {
                let since = writes.get(&query.id).map_or(now, |write| write.since);
                writes.insert(query.id.clone(), IncompleteWrite { since, lacks });
            }
            // The one that has waited longest is the least likely to be completed.
            if writes.len() > MAX_WRITES {
                let oldest = writes.iter().min_by_key(|(_, write)| write.since);
                let oldest = oldest.map(|(id, _)| id.clone()).unwrap_or_default();
                writes.remove(&oldest);
            }
        }
        Ok(())
    }

    /// Gives the writes of which more is known now, oldest first, and forgets the complete ones.
    pub fn take_improved(
        &mut self,
        store: &Transaction<'_>,
        now: Time,
    ) -> Result<Vec<Query>, Error> {
        let mut improved = Vec::new();
        for (id, mut write) in std::mem::take(&mut self.incomplete_writes) {
            // A new store may know less of it, or not have read it yet.
            if let Some(lacks) = missing_parts(store, &id)?
                && lacks != write.lacks
                && lacks.is_subset(&write.lacks)
                && let Some(query) = store.query(&id)?
            {
                improved.push(query);
                write.lacks = lacks;
            }
            if !write.lacks.is_empty() && now - write.since <= MAX_WAIT {
                self.incomplete_writes.insert(id, write);
            }
        }
        improved.sort_by_key(|query| query.finished_at);
        Ok(improved)
    }
}

/// What a write's event would lack. `None` if the store has no such write into a lasting table.
fn missing_parts(store: &Transaction<'_>, query_id: &str) -> Result<Option<BTreeSet<Part>>, Error> {
    let Some(write) = store.write_of(query_id)? else {
        return Ok(None);
    };
    let Some(origins) = &write.origins else {
        return Ok(Some(
            [Part::Sources, Part::Columns, Part::Definition].into(),
        ));
    };
    if !write.is_lasting {
        return Ok(None);
    }
    let mut lacks = BTreeSet::new();
    for read in &write.trace.upstreams {
        let mut sources = origins.upstreams.iter();
        let is_source = sources.any(|source| source.table == read.table);
        if origins.upstreams.is_empty()
            || !is_source && !is_creation_known(store, &read.table, write.at)?
        {
            lacks.extend([Part::Sources, Part::Columns]);
        }
    }
    if write.trace.untraced.is_some() {
        lacks.insert(Part::Columns);
    }
    if store.is_view(&origins.downstream)?.is_none() {
        lacks.insert(Part::Definition);
    }
    Ok(Some(lacks))
}

/// Whether the store has traced the statement that made the table which had this name at `at`.
fn is_creation_known(store: &Transaction<'_>, table: &TableName, at: Time) -> Result<bool, Error> {
    let mut is_known = false;
    let mut searched = 0;
    store.each_write_into(table, Time::MIN_UTC..at, |write| {
        let effect = &write.trace.effect;
        is_known =
            matches!(effect, WriteEffect::Create | WriteEffect::Rename) && write.origins.is_some();
        searched += 1;
        matches!(effect, WriteEffect::Fill | WriteEffect::Alter) && searched < MAX_WRITES_SEARCHED
    })?;
    Ok(is_known)
}
