//! `not_read`: no Athena query read a table, even through a view, in at least 30 days of complete history.
//!
//! People drop tables on this advice. So any sign that a table may have been read counts as a read, and
//! the rule is not applied where a query could have read a table unseen.

use std::collections::BTreeSet;

use athena_agent_model::{ChangeKind, ObjectKind, Pattern, StatementSummary, TableName, Time};
use athena_agent_store::{Error, HistoryStatus, Settings, StatementId, Transaction, digest};
use foldhash::{HashMap, HashSet};

use super::catalog::{Catalog, TableFacts};
use super::history::{History, MONTH, StatementUse};
use super::text::{Words, bytes, count, ddl_name, split};
use super::{Finding, FindingKind, Fix};
use crate::Coverage;

/// S3 Standard's price in us-east-1.
const USD_PER_GIB_MONTH: f64 = 0.023;

/// A digest of a table's name. The store remembers what past views read only in this form.
type NameDigest = i64;

/// The inner error says why the rule could not be applied.
pub(super) fn check(
    store: &Transaction<'_>,
    catalog: &Catalog,
    history: &History,
    coverage: &Coverage,
) -> Result<Result<Vec<Finding>, String>, Error> {
    let complete = coverage.queries.clone().unwrap_or_default();
    if let Some(reason) = why_history_is_partial(store, coverage)? {
        return Ok(Err(reason));
    }
    if complete.end - complete.start < MONTH {
        let days = (complete.end - complete.start).num_days().unsigned_abs();
        return Ok(Err(format!(
            "it takes 30 days of complete history, and the store has {}: raise `query_logs.lookback`, or with no agent running pass `--since 30d`",
            count(days, "day")
        )));
    }
    let reads = Reads::find(store, catalog, history)?;
    let since = complete
        .start
        .max(reads.last_untraced.unwrap_or(complete.start));
    if complete.end - since < MONTH {
        return Ok(Err(format!(
            "the tables of a query at {} are not known, so it may have read any: wait 30 days from then",
            since.format("%F %R UTC")
        )));
    }

    let read_locations: BTreeSet<&str> = (catalog.tables.values())
        .filter(|table| reads.may_include(&table.name))
        .filter_map(|table| table.location.as_deref())
        .collect();
    let database_links = store.database_links()?;
    let table_links = store.table_links()?;
    let mut found = Vec::new();
    for table in catalog.current_tables() {
        // What a link leads to belongs to others, whose queries are not here.
        let is_link = database_links.contains_key(table.name.parent())
            || table_links.contains_key(&table.name);
        if table.kind == ObjectKind::View
            || is_link
            || reads.may_include(&table.name)
            || shares_files(table, &read_locations)
        {
            continue;
        }
        let unread_for = complete.end - since.max(existed_at(store, catalog, table)?);
        if unread_for >= MONTH {
            found.push(finding(table, unread_for.num_days().unsigned_abs()));
        }
    }
    Ok(Ok(found))
}

fn why_history_is_partial(
    store: &Transaction<'_>,
    coverage: &Coverage,
) -> Result<Option<String>, Error> {
    let policy = store.note::<Settings>()?.policy.unwrap_or_default();
    Ok(if !policy.scope.is_everything() {
        Some("`athena.scope` hides some queries, and they may read any table".to_owned())
    } else if !policy.workgroups.iter().any(Pattern::matches_all) {
        Some("`query_logs.workgroups` may leave out some workgroups, whose queries may read any table".to_owned())
    } else if store.note::<HistoryStatus>()?.is_workgroup_list_partial {
        Some("the workgroups cannot be listed: grant `athena:ListWorkGroups`".to_owned())
    } else {
        let unreadable = coverage.unreadable.first();
        unreadable.map(|name| {
            format!("the history of {name} cannot be read: grant what `iam-policy` prints")
        })
    })
}

/// The earliest time from which the table is known to have existed.
fn existed_at(
    store: &Transaction<'_>,
    catalog: &Catalog,
    table: &TableFacts,
) -> Result<Time, Error> {
    let created = catalog
        .changes(&table.name, ChangeKind::TableCreated)
        .next();
    let first_measured = store.first_measured_at(&table.name)?;
    let known = table
        .changed_at
        .min(first_measured.unwrap_or(Time::MAX_UTC));
    Ok(created.map_or(known, |created| known.max(created.at)))
}

/// Whether its folder is, holds or lies in one of these. Deleting its files would then harm another table.
fn shares_files(table: &TableFacts, locations: &BTreeSet<&str>) -> bool {
    let Some(location) = table.location.as_deref() else {
        return false;
    };
    let mut outer_folders = location
        .match_indices('/')
        .map(|(end, _)| &location[..=end]);
    let next = locations.range(location..).next();
    next.is_some_and(|inner| inner.starts_with(location))
        || outer_folders.any(|outer| locations.contains(outer))
}

fn finding(table: &TableFacts, days: u64) -> Finding {
    let size = table.size_bytes();
    let evidence = format!(
        "no Athena query read it in {}, though other engines may{}",
        count(days, "day"),
        size.map(|size| format!("; it holds {}", bytes(size)))
            .unwrap_or_default(),
    );
    let step =
        "Make sure that no other engine or account reads it, then archive its files and drop it";
    let fix = match table.kind {
        ObjectKind::Table => Fix::statement(step, format!("DROP TABLE {}", ddl_name(&table.name))),
        _ => Fix::step(step),
    };
    let storage_usd = size.map(|size| size as f64 / f64::from(1 << 30) * USD_PER_GIB_MONTH);
    Finding::new(FindingKind::NotRead, &table.name, evidence, fix).costing(storage_usd)
}

/// Every table that a stored query may have read.
#[derive(Default)]
struct Reads {
    /// When each was last read. One that was only tried has the earliest time.
    tables: HashMap<NameDigest, Time>,
    /// The words of SQL whose tables are not all known.
    words: Words,
    /// What each view reads or once read, and what each link leads to.
    leads_to: HashMap<NameDigest, HashSet<NameDigest>>,
    /// Names that are or were views, of which nothing more may be known.
    unseen_views: HashSet<NameDigest>,
    /// When a query last ran that may have read any table.
    last_untraced: Option<Time>,
}

impl Reads {
    fn find(store: &Transaction<'_>, catalog: &Catalog, history: &History) -> Result<Self, Error> {
        let mut reads = Self::default();
        let mut named = HashMap::default();
        store.each_statement(Time::MIN_UTC, |id, statement| {
            if let Some(used) = history.statements.get(&id)
                && !reads.add_view_definition(&statement)
            {
                reads.add_untraced(store, id, &statement, used)?;
                for name in statement.inputs {
                    let last: &mut Time = named.entry(name).or_default();
                    *last = used.last_success.unwrap_or_default().max(*last);
                }
            }
            Ok(())
        })?;
        let databases = store.databases()?;
        let database_links = store.database_links()?;
        for (name, at) in named {
            let database = databases.get(name.parent());
            if !catalog.tables.contains_key(&name)
                && database.is_some_and(|state| state.unreadable_since.is_some())
            {
                reads.unseen_views.insert(digest(&name));
            }
            let target = database_links
                .get(name.parent())
                .map(|target| target.table(name.table()));
            for name in [name.without_dbt_suffixes(), name].iter().chain(&target) {
                reads.add_read(digest(name), at);
            }
        }
        for (view, input) in store.past_view_inputs()? {
            reads.leads_to.entry(view).or_default().insert(input);
        }
        for (link, target) in store.table_links()? {
            reads
                .leads_to
                .entry(digest(&link))
                .or_default()
                .insert(digest(&target));
        }
        for view in catalog.tables.values() {
            let inputs = view.view_inputs.iter().flatten();
            let targets = inputs
                .clone()
                .filter_map(|input| Some(database_links.get(input.parent())?.table(input.table())));
            let digests = inputs
                .map(digest)
                .chain(targets.map(|target| digest(&target)));
            digests.for_each(|input| {
                _ = reads
                    .leads_to
                    .entry(digest(&view.name))
                    .or_default()
                    .insert(input)
            });
        }
        reads.follow_views(store, catalog)?;
        Ok(reads)
    }

    fn may_include(&self, table: &TableName) -> bool {
        self.tables.contains_key(&digest(table)) || self.words.may_name(table.table())
    }

    /// Tells whether that is news.
    fn add_read(&mut self, table: NameDigest, at: Time) -> bool {
        let is_news = self.tables.get(&table).is_none_or(|last| *last < at);
        if is_news {
            self.tables.insert(table, at);
        }
        is_news
    }

    /// Tells whether the statement makes or drops a view, which reads nothing.
    fn add_view_definition(&mut self, statement: &StatementSummary) -> bool {
        let views = statement.outputs.iter().map(digest);
        match statement.kind.as_str() {
            "DROP_VIEW" => self.unseen_views.extend(views),
            "CREATE_VIEW" if statement.has_complete_lineage => views.for_each(|view| {
                let inputs = self.leads_to.entry(view).or_default();
                inputs.extend(statement.inputs.iter().map(digest));
            }),
            _ => return false,
        }
        true
    }

    fn add_untraced(
        &mut self,
        store: &Transaction<'_>,
        id: StatementId,
        statement: &StatementSummary,
        used: &StatementUse,
    ) -> Result<(), Error> {
        if statement.has_complete_lineage || used.last_success.is_none() {
            return Ok(());
        }
        let sql = store.statement_sql(id)?;
        let runs_other_sql = split(&sql)
            .next()
            .is_some_and(|word| word.eq_ignore_ascii_case("execute"));
        if statement.is_truncated || runs_other_sql {
            self.last_untraced = self.last_untraced.max(used.last_scan);
        }
        self.words.add(&sql);
        Ok(())
    }

    /// Adds what lies behind each view that was read, at any depth.
    fn follow_views(&mut self, store: &Transaction<'_>, catalog: &Catalog) -> Result<(), Error> {
        let views = catalog
            .tables
            .values()
            .filter(|table| table.kind != ObjectKind::Table);
        let mut unread_views: Vec<_> = views.map(|view| (digest(&view.name), view)).collect();
        let mut pending: Vec<_> = self
            .tables
            .iter()
            .map(|(table, at)| (*table, *at))
            .collect();
        loop {
            while let Some((view, at)) = pending.pop() {
                for input in self.leads_to.get(&view).cloned().unwrap_or_default() {
                    pending.extend(self.add_read(input, at).then_some((input, at)));
                }
            }
            let is_read = |(key, view): &mut (NameDigest, &TableFacts)| {
                self.tables.contains_key(key) || self.words.may_name(view.name.table())
            };
            let read_views: Vec<_> = unread_views.extract_if(.., is_read).collect();
            if read_views.is_empty() {
                break;
            }
            for (key, view) in read_views {
                pending.push((key, Time::default()));
                if view.view_inputs.as_ref().is_none_or(Vec::is_empty) {
                    match store.table(&view.name)?.and_then(|view| view.table.sql) {
                        Some(sql) => self.words.add(&sql),
                        None => _ = self.unseen_views.insert(key),
                    }
                }
            }
        }
        let unknown = self
            .unseen_views
            .iter()
            .filter(|view| !self.leads_to.contains_key(view));
        let last_read = unknown.filter_map(|view| self.tables.get(view)).max();
        self.last_untraced = self.last_untraced.max(last_read.copied());
        Ok(())
    }
}
