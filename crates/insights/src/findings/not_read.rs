//! `not_read`: no Athena query read a table, even through a view, in at least 30 days of complete history.
//!
//! People drop tables on this advice. So any sign that a table may have been read counts as a read, and
//! the rule is not applied where a query could have read a table unseen.

use std::collections::BTreeSet;

use athena_agent_model::{ChangeKind, ObjectKind, Pattern, Time};
use athena_agent_store::{Error, HistoryStatus, Settings, Transaction};

use super::catalog::{Catalog, TableFacts};
use super::history::{History, MONTH};
use super::last_reads::{LastReads, UntracedRead};
use super::text::ddl_name;
use super::{Finding, FindingKind, Fix};
use crate::Coverage;
use crate::text::{bytes, count};

/// S3 Standard's price in us-east-1.
const USD_PER_GIB_MONTH: f64 = 0.023;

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
            "it takes 30 days of complete history, and the store has {}: raise `query_logs.lookback`, or with no agent running pass `--since 45d`",
            count(days, "day")
        )));
    }
    let reads = LastReads::find(store, catalog, history)?;
    let is_recent = |at: Time| complete.end - at < MONTH;
    let mut since = complete.start;
    if let Some(untraced) = &reads.untraced {
        if is_recent(untraced.at) {
            return Ok(Err(why_untraced(untraced)));
        }
        since = since.max(untraced.at);
    }

    let read_locations: BTreeSet<&str> = (catalog.tables.values())
        .filter(|table| reads.of(&table.name).is_some_and(is_recent))
        .filter_map(|table| table.location.as_deref())
        .collect();
    let database_links = store.database_links()?;
    let table_links = store.table_links()?;
    let foreign = store.foreign_tables()?;
    let mut found = Vec::new();
    for table in catalog.current_tables() {
        // A link has no data of its own, and the queries of a foreign table's owner are not here.
        let is_link = database_links.contains_key(table.name.parent())
            || table_links.contains_key(&table.name);
        let last_read = reads.of(&table.name);
        if table.kind == ObjectKind::View
            || is_link
            || foreign.contains(&table.name)
            || last_read.is_some_and(is_recent)
            || shares_files(table, &read_locations)
        {
            continue;
        }
        let known_since = since.max(existed_at(store, catalog, table)?);
        let unread_since = known_since.max(last_read.unwrap_or(known_since));
        if !is_recent(unread_since) {
            let days = (complete.end - unread_since).num_days().unsigned_abs();
            found.push(finding(table, days, last_read));
        }
    }
    Ok(Ok(found))
}

fn why_untraced(read: &UntracedRead) -> String {
    let at = read.at.format("%F %R UTC");
    let cause = match &read.through {
        Some(name) => format!(
            "a query as late as {at} read {name}, whose definition at that time is not known"
        ),
        None => format!("the tables of a query at {at} are not known"),
    };
    format!("{cause}, so it may have read any table: wait 30 days from then")
}

fn why_history_is_partial(
    store: &Transaction<'_>,
    coverage: &Coverage,
) -> Result<Option<String>, Error> {
    let policy = store.singleton::<Settings>()?.policy.unwrap_or_default();
    Ok(if !policy.scope.is_everything() {
        Some("`athena.scope` hides some queries, and they may read any table".to_owned())
    } else if !policy.workgroups.iter().any(Pattern::matches_all) {
        Some("`query_logs.workgroups` may leave out some workgroups, whose queries may read any table".to_owned())
    } else if store
        .singleton::<HistoryStatus>()?
        .is_workgroup_list_partial
    {
        Some("the workgroups cannot be listed: grant `athena:ListWorkGroups`".to_owned())
    } else if let Some(name) = coverage.identity_center_workgroups.first() {
        Some(format!(
            "workgroup {name} uses IAM Identity Center, so no role can read its queries, and they may read any table"
        ))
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

fn finding(table: &TableFacts, days: u64, last_read: Option<Time>) -> Finding {
    // A job that runs each month or quarter shows here, and the reader must be able to weigh that.
    let earlier = last_read.map(|at| format!(" (the last was on {})", at.format("%F")));
    let size = table.size_bytes();
    let evidence = format!(
        "no Athena query read it in {}{}, though other engines may{}",
        count(days, "day"),
        earlier.unwrap_or_default(),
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
