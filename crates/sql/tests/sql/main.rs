//! Tests of the public API, on the tables of `data/lineage.json`, whose cases are model-labelled.

mod analysis;
mod client;
mod guard;
mod limits;
mod lineage;
mod names;
mod properties;
mod redaction;
mod redaction_of_names;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use athena_agent_model::{Column, DEFAULT_CATALOG, DataType, DatabaseName, TableName};
use athena_agent_sql::{Analysis, Analyzer, Schemas};
use serde::Deserialize;

type Edges = BTreeMap<String, BTreeSet<String>>;

#[derive(Deserialize)]
struct Corpus {
    schema: BTreeMap<String, BTreeMap<String, Vec<(String, String)>>>,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    id: String,
    sql: String,
    output: Option<String>,
    inputs: BTreeSet<String>,
    columns: Option<Edges>,
}

static CORPUS: LazyLock<Corpus> =
    LazyLock::new(|| serde_json::from_str(include_str!("../data/lineage.json")).unwrap());

static LAKE: LazyLock<Lake> = LazyLock::new(|| {
    let mut lake = Lake::default();
    for (database, tables) in &CORPUS.schema {
        for (name, columns) in tables {
            let column = |(name, kind): &(String, String)| {
                Column::new(name, DataType::from_hive(kind), None)
            };
            lake.0
                .insert(table(database, name), columns.iter().map(column).collect());
        }
    }
    lake
});

#[derive(Default, Clone)]
struct Lake(BTreeMap<TableName, Arc<[Column]>>);

impl Schemas for Lake {
    fn columns(&self, table: &TableName) -> Option<Arc<[Column]>> {
        self.0.get(table).cloned()
    }

    fn has_database(&self, database: &DatabaseName) -> bool {
        self.0.keys().any(|table| table.parent() == database)
    }
}

fn shop() -> DatabaseName {
    DatabaseName::new(DEFAULT_CATALOG, "shop")
}

fn table(database: &str, name: &str) -> TableName {
    TableName::new(DEFAULT_CATALOG, database, name)
}

fn columns(names: &str) -> Vec<Column> {
    names
        .split_whitespace()
        .map(|name| Column::new(name, DataType::scalar("varchar"), None))
        .collect()
}

fn analyze(sql: &str) -> Arc<Analysis> {
    Analyzer::new().analyze(sql, &shop(), &*LAKE)
}

/// Model-written statements of every kind. Each private value holds `zq` or 7731.
fn statements() -> impl Iterator<Item = &'static str> {
    include_str!("../data/athena-statements.sql").split("\n-- next\n")
}

/// Parted by spaces, and without `shop.`.
fn names<'a>(tables: impl IntoIterator<Item = &'a TableName>) -> String {
    let names: Vec<_> = tables.into_iter().map(TableName::to_string).collect();
    names.join(" ").replace("shop.", "")
}

/// The sources of each column that has any.
fn edges(analysis: &Analysis) -> Edges {
    let mut edges = Edges::new();
    for upstream in analysis
        .lineage
        .iter()
        .flat_map(|lineage| &lineage.upstreams)
    {
        for flow in &upstream.columns {
            let source = format!("{}.{}", upstream.table, flow.upstream);
            edges
                .entry(flow.downstream.clone())
                .or_default()
                .insert(source);
        }
    }
    edges
}

/// Such as `a < t.x t.y; b < t.z`, without `shop.`.
fn flows(analysis: &Analysis) -> String {
    let describe = |(column, sources)| format!("{column} < {}", Vec::from_iter(sources).join(" "));
    let described: Vec<_> = edges(analysis)
        .into_iter()
        .map::<String, _>(describe)
        .collect();
    described.join("; ").replace("shop.", "")
}

/// Checks every case before it fails, so that one run shows all faults.
#[track_caller]
fn check_all<'a>(
    cases: impl IntoIterator<Item = (&'a str, &'a str)>,
    outcome: impl Fn(&str) -> String,
) {
    let fault = |(sql, wanted)| {
        let found = outcome(sql);
        (found != wanted).then(|| format!("{sql}\n  wanted: {wanted}\n   found: {found}\n"))
    };
    let faults: String = cases.into_iter().filter_map::<String, _>(fault).collect();
    assert!(faults.is_empty(), "{faults}");
}

/// Reads a file of statements, each followed by a line `--> outcome`.
fn cases(file: &str) -> impl Iterator<Item = (&str, &str)> {
    file.split("\n\n")
        .filter(|block| block.contains("\n-->"))
        .map(|block| {
            let (sql, outcome) = block.split_once("\n-->").unwrap();
            (sql, outcome.trim())
        })
}
