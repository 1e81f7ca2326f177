//! When each table may last have been read, through any view or link, by all the stored queries.

use std::collections::BTreeMap;

use athena_agent_model::{
    ChangeKind, DatabaseName, ObjectKind, Policy, StatementSummary, TableName, Time,
};
use athena_agent_store::{CatalogStatus, Error, Settings, StatementId, Transaction, digest};
use foldhash::{HashMap, HashSet};

use super::catalog::Catalog;
use super::history::{History, Usage};
use super::text::split;

/// A digest of a table's name. The store remembers what past views read only in this form.
type NameDigest = i64;

/// A read whose tables are not known, so that it may have been of any.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct UntracedRead {
    /// It was no later than this.
    pub at: Time,
    /// The name that cannot be followed, where that is the cause.
    pub through: Option<TableName>,
}

#[derive(Default)]
pub(super) struct LastReads {
    /// The latest read that may have been of any table.
    pub untraced: Option<UntracedRead>,
    tables: HashMap<NameDigest, Usage>,
    /// The words of SQL whose tables are not all known, each with the last time that it ran.
    words: HashMap<String, Time>,
    /// What each view reads or once read, and what each link leads to, each with when that began.
    leads_to: HashMap<NameDigest, HashMap<NameDigest, Time>>,
    /// The names that statements and views give.
    names: HashMap<NameDigest, TableName>,
    /// The names that statements show to be tables, which need not exist any more.
    known_tables: HashSet<NameDigest>,
    /// The time from which each view's definitions are known.
    views_known_from: HashMap<NameDigest, Time>,
    database_links: BTreeMap<DatabaseName, DatabaseName>,
}

impl LastReads {
    pub fn find(
        store: &Transaction<'_>,
        catalog: &Catalog,
        history: &History,
    ) -> Result<Self, Error> {
        let mut reads = Self {
            database_links: store.database_links()?,
            ..Self::default()
        };
        reads.add_statements(store, history)?;
        reads.add_views_and_links(store, catalog)?;
        reads.follow_views(store, catalog)?;
        let policy = store.singleton::<Settings>()?.policy.unwrap_or_default();
        let through_unknown = reads.last_read_through_unknown(catalog, &policy);
        reads.untraced = reads.untraced.max(through_unknown);
        Ok(reads)
    }

    /// When a query last may have read it, or tried to.
    pub fn of(&self, table: &TableName) -> Option<Time> {
        let traced = self.tables.get(&digest(table)).map(|usage| usage.last_run);
        traced.max(self.last_named(table))
    }

    /// When SQL whose tables are not known last ran with all the words of this name.
    fn last_named(&self, table: &TableName) -> Option<Time> {
        let times = split(table.table()).map(|word| self.words.get(word).copied());
        times
            .min()
            .unwrap_or_else(|| self.words.values().max().copied())
    }

    fn add_statements(&mut self, store: &Transaction<'_>, history: &History) -> Result<(), Error> {
        let mut inputs: HashMap<TableName, Usage> = HashMap::default();
        let mut outputs = HashSet::default();
        store.each_statement(Time::MIN_UTC, |id, statement| {
            let Some(usage) = history.statements.get(&id) else {
                return Ok(());
            };
            match statement.kind.as_str() {
                "CREATE_VIEW" if statement.has_complete_lineage => {
                    self.add_view_definition(&statement, usage);
                    return Ok(());
                }
                "CREATE_VIEW" | "ALTER_VIEW" | "DROP_VIEW" => {}
                // `DROP TABLE IF EXISTS` succeeds where there is no such table.
                "DROP_TABLE" if split(&store.statement_sql(id)?).any(is_if) => {}
                _ if usage.last_success.is_some() => {
                    outputs.extend(statement.outputs.iter().cloned())
                }
                _ => {}
            }
            self.add_unparsed(store, id, &statement, usage)?;
            for name in statement.inputs {
                inputs.entry(name).or_default().add(usage);
            }
            Ok(())
        })?;
        self.known_tables = outputs.iter().map(digest).collect();
        for (name, usage) in inputs {
            // dbt swaps its copy into the table's place.
            let tried = Usage::tried(usage.last_run);
            self.add_read(digest(&name.without_dbt_suffixes()), &tried);
            let key = self.add_name(&name);
            self.add_read(key, &usage);
        }
        Ok(())
    }

    /// Making a view reads nothing.
    fn add_view_definition(&mut self, statement: &StatementSummary, usage: &Usage) {
        let Some(since) = usage.first_success else {
            return;
        };
        for view in statement.outputs.iter().map(digest) {
            self.add_known_view(view, since);
            for input in &statement.inputs {
                let input = self.add_name(input);
                self.add_edge(view, input, since);
            }
        }
    }

    fn add_unparsed(
        &mut self,
        store: &Transaction<'_>,
        id: StatementId,
        statement: &StatementSummary,
        usage: &Usage,
    ) -> Result<(), Error> {
        if statement.has_complete_lineage || usage.last_success.is_none() {
            return Ok(());
        }
        let sql = store.statement_sql(id)?;
        let runs_other_sql = split(&sql)
            .next()
            .is_some_and(|word| word.eq_ignore_ascii_case("execute"));
        if statement.is_truncated || runs_other_sql {
            let read = usage.last_scan.map(|at| UntracedRead { at, through: None });
            self.untraced = self.untraced.take().max(read);
        }
        self.add_words(&sql, usage.last_run);
        Ok(())
    }

    fn add_views_and_links(
        &mut self,
        store: &Transaction<'_>,
        catalog: &Catalog,
    ) -> Result<(), Error> {
        // The agent has seen each definition that a view has had since the first listing.
        let watched_from = store.singleton::<CatalogStatus>()?.first_listed_at;
        for (view, input) in store.past_view_inputs()? {
            self.add_known_view(view, watched_from.unwrap_or(Time::MIN_UTC));
            self.add_edge(view, input, Time::MIN_UTC);
        }
        for (link, target) in store.table_links()? {
            let target = self.add_name(&target);
            self.add_edge(digest(&link), target, Time::MIN_UTC);
        }
        for view in catalog
            .tables
            .values()
            .filter(|table| table.kind != ObjectKind::Table)
        {
            let key = self.add_name(&view.name);
            // A query reads a materialized view's own data, whatever its definition was.
            let known_from = match view.kind {
                ObjectKind::View => view.changed_at.min(watched_from.unwrap_or(Time::MAX_UTC)),
                _ => Time::MIN_UTC,
            };
            self.add_known_view(key, known_from);
            for input in view.view_inputs.iter().flatten() {
                let input = self.add_name(input);
                self.add_edge(key, input, view.changed_at);
            }
        }
        Ok(())
    }

    /// Adds what lies behind each view that was read, at any depth.
    fn follow_views(&mut self, store: &Transaction<'_>, catalog: &Catalog) -> Result<(), Error> {
        let mut pending: Vec<_> = self.tables.keys().copied().collect();
        let views = catalog
            .tables
            .values()
            .filter(|table| table.kind != ObjectKind::Table);
        let mut views: Vec<_> = views.map(|view| (view, None)).collect();
        loop {
            self.follow_edges(&mut pending);
            for (view, followed_until) in &mut views {
                let Some(at) = self.of(&view.name).filter(|at| Some(*at) > *followed_until) else {
                    continue;
                };
                *followed_until = Some(at);
                let key = digest(&view.name);
                self.add_read(key, &Usage::tried(at));
                pending.push(key);
                if view.view_inputs.as_ref().is_none_or(Vec::is_empty) {
                    match store.table(&view.name)?.and_then(|view| view.table.sql) {
                        Some(sql) => self.add_words(&sql, at),
                        None => _ = self.views_known_from.insert(key, Time::MAX_UTC),
                    }
                }
            }
            if pending.is_empty() {
                return Ok(());
            }
        }
    }

    fn follow_edges(&mut self, pending: &mut Vec<NameDigest>) {
        while let Some(view) = pending.pop() {
            let usage = self.tables.get(&view).copied().unwrap_or_default();
            for (input, since) in self.leads_to.get(&view).cloned().unwrap_or_default() {
                if self.add_read(input, &usage.succeeding_from(since)) {
                    pending.push(input);
                }
            }
        }
    }

    /// Finds the last read of a name that may have been a view whose definition was never seen, as
    /// when it was replaced or dropped before the first listing, or Lake Formation hides it.
    fn last_read_through_unknown(
        &self,
        catalog: &Catalog,
        policy: &Policy,
    ) -> Option<UntracedRead> {
        let unknown = |(key, name): (&NameDigest, &TableName)| {
            let usage = self.tables.get(key)?;
            let known_from = match self.views_known_from.get(key) {
                _ if self.database_links.contains_key(name.parent()) => return None,
                Some(known_from) => *known_from,
                None if self.known_tables.contains(key) || is_no_view(name, catalog, policy) => {
                    return None;
                }
                None => Time::MAX_UTC,
            };
            (usage.first_success? < known_from).then_some(UntracedRead {
                at: usage.last_success?.min(known_from),
                through: Some(name.clone()),
            })
        };
        self.names.iter().filter_map(unknown).max()
    }

    /// Records a name, and where it leads if its database is a link.
    fn add_name(&mut self, name: &TableName) -> NameDigest {
        let key = digest(name);
        self.names.entry(key).or_insert_with(|| name.clone());
        if let Some(database) = self.database_links.get(name.parent()) {
            let target = database.table(name.table());
            self.add_edge(key, digest(&target), Time::MIN_UTC);
            self.names.insert(digest(&target), target);
        }
        key
    }

    fn add_edge(&mut self, view: NameDigest, input: NameDigest, since: Time) {
        let known = self
            .leads_to
            .entry(view)
            .or_default()
            .entry(input)
            .or_insert(since);
        *known = since.min(*known);
    }

    fn add_known_view(&mut self, view: NameDigest, from: Time) {
        let known = self.views_known_from.entry(view).or_insert(from);
        *known = from.min(*known);
    }

    /// Tells whether that is news.
    fn add_read(&mut self, table: NameDigest, usage: &Usage) -> bool {
        let known = self.tables.entry(table).or_default();
        let before = *known;
        known.add(usage);
        *known != before
    }

    fn add_words(&mut self, sql: &str, at: Time) {
        for word in split(sql) {
            let last = self.words.entry(word.to_lowercase()).or_insert(at);
            *last = at.max(*last);
        }
    }
}

fn is_if(word: &str) -> bool {
    word.eq_ignore_ascii_case("if")
}

/// Whether a name that no known view has had is plainly not a view of the catalog's tables.
fn is_no_view(name: &TableName, catalog: &Catalog, policy: &Policy) -> bool {
    let mut drops = catalog.changes(name, ChangeKind::TableDropped);
    catalog.tables.contains_key(name)
        || drops.any(|change| change.before.as_deref() == Some("table"))
        || name.is_short_lived()
        || name.database() == "information_schema"
        || !policy.reads_catalog(name.catalog())
}
