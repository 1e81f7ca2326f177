//! `full_scans`: queries read nearly all of a partitioned table, with no filter on its partition columns.

use std::collections::BTreeMap;

use athena_agent_model::{ChangeKind, StatementSummary, TableName, Time};
use athena_agent_store::{Error, Transaction};

use super::catalog::{Catalog, TableFacts};
use super::history::History;
use super::text::Words;
use super::{Finding, FindingKind, Fix};
use crate::reads::{Scan, TableReads};
use crate::text::{bytes, count};

const MIN_TABLE_BYTES: u64 = 1 << 30;
const MIN_PARTITIONS: u64 = 4;
const MIN_SHARE_READ: f64 = 0.8;
const MIN_SCANS: u64 = 3;

#[derive(Default)]
struct FullScans {
    runs: u64,
    usd: f64,
    last_at: Time,
}

pub(super) fn check(
    store: &Transaction<'_>,
    catalog: &Catalog,
    history: &mut History,
) -> Result<Vec<Finding>, Error> {
    let mut reads = TableReads::new(store);
    let mut by_table = BTreeMap::<&TableName, FullScans>::new();
    history.runs.sort_unstable_by_key(|run| run.statement);
    for runs in history.runs.chunk_by(|a, b| a.statement == b.statement) {
        if !runs
            .iter()
            .any(|run| is_nearly_all(run.scanned_bytes, MIN_TABLE_BYTES))
        {
            continue;
        }
        let statement = store.statement_summary(runs[0].statement)?;
        if !statement.has_complete_lineage || statement.is_truncated {
            continue;
        }
        let scan = reads.scan_of(&statement)?;
        let Some(all_bytes) = scan
            .tables
            .iter()
            .map(|(_, size)| *size)
            .sum::<Option<u64>>()
        else {
            continue;
        };
        for &(index, size) in &scan.tables {
            let Some((table, size)) = catalog.tables.get(reads.name(index)).zip(size) else {
                continue;
            };
            if !is_worth_pruning(table) || may_filter(store, &reads, &statement, &scan, table)? {
                continue;
            }
            // What it read before then followed other partitions, or other SQL in a view.
            let repartitioned = catalog.changes(&table.name, ChangeKind::PartitioningChanged);
            let views = scan
                .views
                .iter()
                .filter_map(|view| catalog.tables.get(reads.name(*view)));
            let since = repartitioned
                .map(|change| change.at)
                .chain(views.map(|view| view.changed_at))
                .max();
            for run in runs.iter().filter(|run| Some(run.at) > since) {
                // The least that it read of this table, had it read all of the others.
                let least_bytes = run.scanned_bytes.saturating_sub(all_bytes - size);
                if is_nearly_all(least_bytes, size) {
                    let scans = by_table.entry(&table.name).or_default();
                    scans.runs += 1;
                    scans.usd += run.usd * size as f64 / all_bytes as f64;
                    scans.last_at = scans.last_at.max(run.at);
                }
            }
        }
    }
    by_table.retain(|_, scans| scans.runs >= MIN_SCANS && history.is_ongoing(scans.last_at));
    let describe =
        |(name, scans): (&TableName, FullScans)| finding(&catalog.tables[name], &scans, history);
    Ok(by_table.into_iter().map(describe).collect())
}

fn is_nearly_all(scanned_bytes: u64, size_bytes: u64) -> bool {
    scanned_bytes as f64 >= MIN_SHARE_READ * size_bytes as f64
}

fn is_worth_pruning(table: &TableFacts) -> bool {
    table.may_have_findings()
        && !table.partition_columns.is_empty()
        && table.measurement.health.partitions >= MIN_PARTITIONS
        && table.size_bytes() >= Some(MIN_TABLE_BYTES)
}

/// Whether the statement, or a view on its way, may pick partitions of the table.
fn may_filter(
    store: &Transaction<'_>,
    reads: &TableReads<'_>,
    statement: &StatementSummary,
    scan: &Scan,
    table: &TableFacts,
) -> Result<bool, Error> {
    // Upkeep such as `OPTIMIZE` reads all on purpose, and the filters of `MERGE` are not all known.
    if statement.outputs.contains(&table.name) {
        return Ok(true);
    }
    let mut words = Words::default();
    for name in &statement.filter_names {
        // Such as "$path".
        if name.starts_with('$') {
            return Ok(true);
        }
        words.add(name);
    }
    // A view that names the column may filter by it, or pass it on under another name.
    for view in &scan.views {
        match store
            .table(reads.name(*view))?
            .and_then(|view| view.table.sql)
        {
            Some(sql) => words.add(&sql),
            None => return Ok(true),
        }
    }
    let mut top_level = table
        .partition_columns
        .iter()
        .filter_map(|column| column.split('.').next());
    Ok(top_level.any(|column| words.may_name(column)))
}

fn finding(table: &TableFacts, scans: &FullScans, history: &History) -> Finding {
    let columns = table.partition_columns.join(" or ");
    let price = (scans.usd > 0.0).then(|| format!(", for ${:.2}", scans.usd));
    let evidence = format!(
        "{} in {} read nearly all of its {}, with no filter on {columns}{}",
        count(scans.runs, "run"),
        history.recent_span(),
        bytes(table.size_bytes().unwrap_or_default()),
        price.unwrap_or_default(),
    );
    let fix = Fix::step(format!(
        "Filter them on {columns}. `show costs --by table,pattern` lists the queries"
    ));
    Finding::new(FindingKind::FullScans, &table.name, evidence, fix)
        .costing(history.monthly(scans.usd))
}
