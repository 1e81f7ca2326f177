//! `table_versions`: Glue's quota of versions is near.
//!
//! Glue tells only the number of a table's latest version. That is the most versions that it can have,
//! since old ones may have been deleted. A number past a quota shows that they were, or that the quota
//! was raised.

use super::catalog::{Catalog, TableFacts};
use super::text::{count, is_in_default_catalog};
use super::{Finding, FindingKind, Fix};

const TABLE_QUOTA: u64 = 100_000;
const ACCOUNT_QUOTA: u64 = 1_000_000;
/// When the account is near its quota, only this many tables are named: those with the most versions.
const MAX_TABLES_NAMED: usize = 10;

pub(super) fn check(catalog: &Catalog) -> Vec<Finding> {
    let mut tables: Vec<(u64, &TableFacts)> = catalog
        .current_tables()
        .filter(|table| is_in_default_catalog(&table.name))
        .filter_map(|table| Some((u64::from(table.version?), table)))
        .filter(|(versions, _)| *versions <= TABLE_QUOTA)
        .collect();
    tables.sort_by_key(|(versions, _)| std::cmp::Reverse(*versions));
    let in_account: u64 = tables.iter().map(|(versions, _)| versions).sum();

    let finding = |(rank, (versions, table)): (usize, (u64, &TableFacts))| {
        let quota = if is_near(versions, TABLE_QUOTA) {
            format!(
                "Glue refuses updates to a table with {}",
                count(TABLE_QUOTA, "version")
            )
        } else if is_near(in_account, ACCOUNT_QUOTA) && rank < MAX_TABLES_NAMED {
            format!(
                "the account up to {}, and Glue refuses updates at {}",
                count(in_account, "version"),
                count(ACCOUNT_QUOTA, "version")
            )
        } else {
            return None;
        };
        Some(Finding::new(
            FindingKind::TableVersions,
            &table.name,
            format!("it has up to {}; {quota}", count(versions, "version")),
            Fix::step(
                "Count them with `aws glue get-table-versions`, delete old ones with `batch-delete-table-version`, and have its writer set SkipArchive",
            ),
        ))
    };
    tables.into_iter().enumerate().filter_map(finding).collect()
}

fn is_near(versions: u64, quota: u64) -> bool {
    (quota / 10 * 8..=quota).contains(&versions)
}
