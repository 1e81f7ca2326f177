//! How many versions Glue keeps of each table that may be near a quota.

use std::collections::BTreeMap;

use athena_agent_model::{DEFAULT_CATALOG, TableName, Time};
use serde::{Deserialize, Serialize};

use crate::encoding::Key;
use crate::{Error, Singleton, Transaction};

/// One of Glue's default quotas of table versions. Past it, Glue refuses updates.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct VersionQuota(pub u64);

impl VersionQuota {
    /// For one table.
    pub const TABLE: Self = Self(100_000);
    /// For all the tables of an account in one region.
    pub const ACCOUNT: Self = Self(1_000_000);

    /// The number of versions from which it counts as near.
    pub fn threshold(self) -> u64 {
        self.0 / 10 * 8
    }
}

/// The counts that Glue has been asked for. A table is named by its [`digest`](crate::digest).
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct VersionCounts {
    /// Each table's last count.
    pub counted: BTreeMap<i64, VersionCount>,
    /// The tables whose last count failed for a lasting reason, and when.
    pub refused: BTreeMap<i64, Time>,
    /// The count that the last cycle could not finish.
    pub unfinished: Option<UnfinishedCount>,
    /// Whether a table that may be near a quota has yet to be counted.
    pub is_behind: bool,
}

impl Singleton for VersionCounts {
    const KEY: &'static str = "version counts";
}

/// How many versions one table had.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct VersionCount {
    /// The number of versions.
    pub versions: u64,
    /// The id of its latest version when counting began.
    pub latest_id: u32,
    /// When counting began.
    pub at: Time,
}

/// A count that goes on in the next cycle.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnfinishedCount {
    /// The table.
    pub table: i64,
    /// What has been counted.
    pub so_far: VersionCount,
    /// Where the next page starts.
    pub token: String,
}

impl Transaction<'_> {
    /// The id of the latest version of each table that the last listing found in the account's own
    /// catalog. A database link is left out, as its tables are its target's.
    pub fn latest_version_ids(&self) -> Result<Vec<(TableName, u32)>, Error> {
        let sql = "SELECT name, version FROM tables WHERE version IS NOT NULL AND missing_since IS NULL AND NOT is_foreign";
        let mut tables: Vec<(TableName, u32)> =
            self.rows(sql, [], |row| Ok((row.get::<_, Key<_>>(0)?.0, row.get(1)?)))?;
        let links = self.database_links()?;
        tables.retain(|(name, _)| {
            name.catalog().eq_ignore_ascii_case(DEFAULT_CATALOG)
                && !links.contains_key(name.parent())
        });
        Ok(tables)
    }
}
