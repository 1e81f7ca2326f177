//! A store with the tables, numbers and queries that a test describes.

use std::cell::Cell;
use std::sync::Arc;

use athena_agent_insights::{Finding, FindingKind, Findings, findings};
use athena_agent_model::{
    Change, ChangeKind, Column, Constraint, ConstraintKind, DEFAULT_CATALOG, DataType,
    DatabaseName, Lineage, LineageSource, Metrics, Object, ObjectKind, Principal, Query,
    QueryDetails, QueryStatus, StatementSummary, StorageHealth, Table, TableName, Tag, Time,
};
use athena_agent_sql::{
    Analysis, Analyzer, Dialect, Precision, Schemas, Source, Statement, ViewEngine, client_of,
    redact,
};
use athena_agent_store::{
    CollectionTimes, Cycle, EncodedTable, Error, HistoryWindow, LineageRecord, Measurement,
    OpenFiles, Store, Transaction, ViewSource, digest,
};
use chrono::TimeDelta;

pub const GIB: u64 = 1 << 30;
pub const TIB: u64 = 1 << 40;

/// Noon on Monday, 2 March 2026.
pub fn now() -> Time {
    Time::from_timestamp(1_772_452_800, 0).unwrap()
}

pub fn days_ago(days: i64) -> Time {
    now() - TimeDelta::days(days)
}

pub fn hours_ago(hours: i64) -> Time {
    now() - TimeDelta::hours(hours)
}

fn database() -> DatabaseName {
    DatabaseName::new(DEFAULT_CATALOG, "db")
}

pub fn name(table: &str) -> TableName {
    database().table(table)
}

/// A Parquet table with the columns `a` and `b`, in a folder of its own.
pub fn table(called: &str) -> Table {
    let column = |name| Column::new(name, DataType::Unparsed("int".to_owned()), None);
    Table {
        name: name(called),
        object: Object {
            tags: vec![
                Tag::new("format", "parquet"),
                Tag::new("location", format!("s3://lake/{called}")),
            ],
            ..Object::default()
        },
        columns: vec![column("a"), column("b")],
        sql: None,
        constraints: Vec::new(),
    }
}

pub fn with_tag(mut table: Table, name: &str, value: &str) -> Table {
    table.object.tags.insert(0, Tag::new(name, value));
    table
}

pub fn with_layout(mut table: Table, kind: ConstraintKind, column: &str) -> Table {
    table.constraints.push(Constraint {
        kind,
        columns: vec![column.to_owned()],
        expression: column.to_owned(),
    });
    table
}

/// The numbers of a table that has not changed for a year.
pub fn measurement(size_bytes: u64, files: u64, partitions: u64) -> Measurement {
    Measurement {
        metrics: Metrics {
            row_count: None,
            size_bytes: Some(size_bytes),
            updated_at: Some(days_ago(365)),
            file_count: Some(files),
        },
        health: StorageHealth {
            partitions,
            ..StorageHealth::default()
        },
        ..Measurement::default()
    }
}

struct NoSchemas;

impl Schemas for NoSchemas {
    fn columns(&self, _: &TableName) -> Option<Arc<[Column]>> {
        None
    }

    fn has_database(&self, _: &DatabaseName) -> bool {
        false
    }
}

fn analyze(sql: &str) -> Arc<Analysis> {
    Analyzer::new().analyze(sql, &database(), &NoSchemas)
}

/// A successful query, at $5 a TiB.
pub fn query(sql: &str, at: Time, scanned_bytes: u64) -> Query {
    let analysis = analyze(sql);
    let redacted = redact(sql);
    Query {
        id: String::new(),
        workgroup: "primary".to_owned(),
        started_at: at,
        finished_at: at,
        status: QueryStatus::Success,
        scanned_bytes,
        cost_usd: Some(5.0 * scanned_bytes as f64 / TIB as f64),
        principal: Principal::default(),
        sql: redacted.text,
        statement: StatementSummary {
            kind: analysis.kind.label().to_owned(),
            normalized_hash: Some(redacted.normalized_hash),
            inputs: analysis.inputs.iter().cloned().collect(),
            outputs: analysis.outputs.iter().cloned().collect(),
            has_complete_lineage: analysis.precision != Precision::Unknown,
            client: client_of(&Statement::in_dialect(&Source::new(sql), Dialect::Athena)),
            filter_names: analysis.filter_names.iter().cloned().collect(),
            ..StatementSummary::default()
        },
        details: QueryDetails {
            exact_hash: sql.starts_with("SELECT").then(|| digest(sql)),
            ..QueryDetails::default()
        },
    }
}

pub struct Account {
    store: Arc<Store>,
    queries: Cell<u32>,
}

impl Account {
    /// Every cycle has just run, and history is complete for this many days.
    pub fn with_history_of(days: i64) -> Self {
        let account = Self {
            store: Store::temporary(&OpenFiles::default()).unwrap(),
            queries: Cell::new(0),
        };
        account.set_window("primary", days, |_| {});
        account.collected(Cycle::QueryLogs, now());
        account.collected(Cycle::Metrics, now());
        account
    }

    pub fn read<T>(&self, work: impl FnOnce(&Transaction<'_>) -> Result<T, Error>) -> T {
        self.store.blocking_read(work).unwrap()
    }

    pub fn write<T>(&self, work: impl FnOnce(&mut Transaction<'_>) -> Result<T, Error>) -> T {
        self.store.blocking_write(work).unwrap()
    }

    pub fn collected(&self, cycle: Cycle, at: Time) {
        self.write(|store| {
            store.update_singleton(|times: &mut CollectionTimes| times.began.insert(cycle, at))
        });
    }

    pub fn set_window(&self, workgroup: &str, days: i64, change: impl FnOnce(&mut HistoryWindow)) {
        let mut window = HistoryWindow {
            floor: days_ago(days),
            frontier: now(),
            ..HistoryWindow::default()
        };
        change(&mut window);
        self.write(|store| store.set_history_window(workgroup, Some(&window)));
    }

    /// Adds a table that was made a year ago.
    pub fn add(&self, table: &Table) {
        self.add_at(table, None, days_ago(365));
    }

    pub fn add_at(&self, table: &Table, view: Option<&ViewSource>, at: Time) {
        let encoded = EncodedTable::new(table, view, None).unwrap();
        self.write(|store| store.put_table(table, &encoded, at, at, &Default::default()));
    }

    pub fn add_measured(&self, table: &Table, measurement: &Measurement) {
        self.add(table);
        self.write(|store| store.put_measurement(&table.name, measurement, now()));
    }

    pub fn add_sized(&self, called: &str, size_bytes: u64) {
        self.add_measured(&table(called), &measurement(size_bytes, 1, 1));
    }

    pub fn add_view(&self, called: &str, sql: &str) {
        self.add_view_at(called, sql, days_ago(365));
    }

    pub fn add_view_at(&self, called: &str, sql: &str, at: Time) {
        let mut view = table(called);
        view.object = Object {
            kind: ObjectKind::View,
            ..Object::default()
        };
        view.sql = Some(redact(sql).text);
        let analysis = Analyzer::new().analyze_view(
            &view.name,
            &[],
            sql,
            ViewEngine::Trino,
            &database(),
            &NoSchemas,
        );
        let source = ViewSource {
            default_database: Some(database()),
            is_hive: false,
            is_redacted: true,
            inputs: analysis.inputs.iter().cloned().collect(),
            sql_digest: digest(sql),
        };
        self.add_at(&view, Some(&source), at);
        if let Some(lineage) = &analysis.lineage {
            self.add_edges(LineageSource::Views, lineage.clone());
        }
    }

    /// Adds the edges of a write.
    pub fn add_job(&self, sql: &str) {
        self.add_edges(
            LineageSource::History,
            analyze(sql).lineage.clone().unwrap(),
        );
    }

    pub fn add_edges(&self, source: LineageSource, lineage: Lineage) {
        let is_view = self.read(|store| store.is_view(&lineage.downstream)) == Some(true);
        let record = LineageRecord {
            source,
            views: is_view
                .then(|| lineage.downstream.clone())
                .into_iter()
                .collect(),
            lineage,
            changed_at: now(),
        };
        self.write(|store| store.put_lineage(&record, None));
    }

    pub fn add_change(&self, called: &str, kind: ChangeKind, column: Option<&str>, at: Time) {
        let change = Change {
            at,
            table: name(called),
            kind,
            column: column.map(str::to_owned),
            before: None,
            after: None,
            affects: Vec::new(),
        };
        self.write(|store| store.add_change(&change));
    }

    pub fn run(&self, sql: &str, at: Time, scanned_bytes: u64) {
        self.add_query(query(sql, at, scanned_bytes));
    }

    pub fn add_query(&self, mut query: Query) {
        query.id = self.queries.replace(self.queries.get() + 1).to_string();
        self.write(|store| store.add_query(&query));
    }

    pub fn findings(&self) -> Findings {
        self.read(findings)
    }

    pub fn found(&self, kind: FindingKind) -> Vec<Finding> {
        let mut found = self.findings().found;
        found.retain(|finding| finding.kind == kind);
        found
    }

    /// The bare names of the tables with a finding of this kind, in order.
    pub fn tables_with(&self, kind: FindingKind) -> Vec<String> {
        let found = self.found(kind);
        let mut names: Vec<_> = found
            .iter()
            .map(|finding| finding.table.table().to_owned())
            .collect();
        names.sort();
        names
    }
}
