//! `table_versions`: Glue's quota of versions is near, by the counts that the metrics cycle has made.

use std::cmp::Reverse;

use athena_agent_model::{TableName, Time};
use athena_agent_store::{Error, Transaction, VersionCount, VersionCounts, VersionQuota, digest};
use chrono::TimeDelta;

use super::catalog::Catalog;
use super::{Finding, FindingKind, Findings, Fix, Unchecked};
use crate::text::count;

/// When the account is near its quota, only this many tables are named: those with the most versions.
const MAX_TABLES_NAMED: usize = 10;
/// Counts that matter are renewed each day. Versions may have been deleted since an older one.
const MAX_COUNT_AGE: TimeDelta = TimeDelta::days(3);

pub(super) fn check(
    store: &Transaction<'_>,
    catalog: &Catalog,
    measured_at: Option<Time>,
) -> Result<Findings, Error> {
    let counts = store.singleton::<VersionCounts>()?;
    let mut tables: Vec<_> = catalog
        .current_tables()
        .filter_map(|table| {
            let count = counts.counted.get(&digest(&table.name))?;
            let is_same_table = table.version? >= count.latest_id;
            let is_recent = measured_at? - count.at <= MAX_COUNT_AGE;
            (is_same_table && is_recent).then_some((&table.name, count))
        })
        .collect();
    tables.sort_by_key(|(_, count)| Reverse(count.versions));
    let in_account: u64 = tables.iter().map(|(_, count)| count.versions).sum();

    let mut found = Vec::new();
    for (rank, (table, counted)) in tables.into_iter().enumerate() {
        let quota = if is_near(counted.versions, VersionQuota::TABLE) {
            format!(
                "by default Glue refuses updates to a table with {}",
                count(VersionQuota::TABLE.0, "version")
            )
        } else if is_near(in_account, VersionQuota::ACCOUNT) && rank < MAX_TABLES_NAMED {
            format!(
                "the account has at least {}, and by default Glue refuses all updates at {}",
                count(in_account, "version"),
                count(VersionQuota::ACCOUNT.0, "version")
            )
        } else {
            continue;
        };
        found.push(finding(table, counted, &quota));
    }
    Ok(Findings {
        found,
        unchecked: why_incomplete(&counts).into_iter().collect(),
    })
}

/// A count past a default quota shows that the quota was raised.
fn is_near(versions: u64, quota: VersionQuota) -> bool {
    (quota.threshold()..=quota.0).contains(&versions)
}

fn finding(table: &TableName, counted: &VersionCount, quota: &str) -> Finding {
    let evidence = format!(
        "it had {} at {}; {quota}",
        count(counted.versions, "version"),
        counted.at.format("%F %R UTC")
    );
    let fix = Fix::step(
        "Delete old ones with `aws glue batch-delete-table-version`, and have its writer set SkipArchive",
    );
    Finding::new(FindingKind::TableVersions, table, evidence, fix)
}

fn why_incomplete(counts: &VersionCounts) -> Option<Unchecked> {
    let reason = if !counts.refused.is_empty() {
        "Glue refused to list a table's versions: grant `glue:GetTableVersions`, and it is asked again within a day"
    } else if counts.is_behind {
        "some tables' versions are still being counted: each metrics cycle counts more"
    } else {
        return None;
    };
    Some(Unchecked {
        kind: FindingKind::TableVersions,
        reason: reason.to_owned(),
    })
}
