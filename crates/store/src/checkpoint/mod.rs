//! The one small document of each connection that must outlive its store.

mod coverage;
mod position;
mod table_names;
mod v1;

use std::collections::BTreeMap;

use athena_agent_model::{DatabaseName, Time};
use chrono::NaiveDate;
use serde::de::Error as _;
use serde::{Deserialize, Serialize};

pub use coverage::{Coverage, Interruption};
pub use position::{Position, Positions, Refusal, ScopedCoverage, Topic};
pub use table_names::TableNames;
pub use v1::SYNQ_WITHOUT_ADDRESS;

use crate::Error;

const VERSION: u64 = 2;
/// Added to the checkpoint's path or key, it gives that of the [`TableNames`].
pub const TABLE_NAMES_SUFFIX: &str = ".tables";

/// One of the three jobs of a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cycle {
    /// Definitions, and the lineage of views.
    Catalog,
    /// Row counts, sizes and freshness.
    Metrics,
    /// Query history, and the lineage of writes.
    QueryLogs,
}

impl Cycle {
    /// All three, in the order that they best run in.
    pub const ALL: [Self; 3] = [Self::Catalog, Self::Metrics, Self::QueryLogs];

    /// Its name in flags, logs and labels.
    pub fn name(self) -> &'static str {
        match self {
            Self::Catalog => "catalog",
            Self::Metrics => "metrics",
            Self::QueryLogs => "query-logs",
        }
    }
}

/// A connection's progress. Every released version of it must stay readable.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Checkpoint {
    version: u64,
    /// The `ACCOUNT.REGION` that it describes.
    pub instance: Option<String>,
    /// When the last metrics cycle that every destination took whole began.
    pub last_fetch_time: Option<Time>,
    /// When each cycle last began a run that ended well.
    pub last_runs: BTreeMap<Cycle, Time>,
    /// The databases that had tables. Without a store, this is what keeps them from reading as dropped.
    pub databases: Vec<KnownDatabase>,
    /// A digest of the [`TableNames`] beside it, where the tables are too many for `databases`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table_names_digest: Option<i64>,
    /// From when each workgroup's history is wanted.
    pub history_since: BTreeMap<String, Time>,
    /// What the backend's SQL has scanned.
    pub daily_scan: Option<DailyScan>,
    /// Each destination's positions, by its kind and address.
    pub destinations: BTreeMap<String, Positions>,
}

/// A database that had tables.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct KnownDatabase {
    /// Its name.
    pub name: DatabaseName,
    /// Its tables, unless they are in [`TableNames`]. Without a store, Glue is asked for those that are
    /// not listed, to tell a drop from hidden tables.
    pub tables: Vec<String>,
    /// Since when its tables have been out of sight.
    pub missing_since: Option<Time>,
}

/// The bytes that the backend's SQL scanned on one day, in UTC.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DailyScan {
    /// The day.
    pub day: NaiveDate,
    /// The bytes.
    pub bytes: u64,
}

impl Default for Checkpoint {
    fn default() -> Self {
        Self {
            version: VERSION,
            instance: None,
            last_fetch_time: None,
            last_runs: BTreeMap::new(),
            databases: Vec::new(),
            table_names_digest: None,
            history_since: BTreeMap::new(),
            daily_scan: None,
            destinations: BTreeMap::new(),
        }
    }
}

impl Checkpoint {
    /// Reads a checkpoint of any released version. `place` is its path or URL, for errors.
    pub fn parse(json: &[u8], place: &str) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Header {
            version: u64,
        }
        let parsed = match serde_json::from_slice(json).map(|header: Header| header.version) {
            Ok(VERSION) => serde_json::from_slice(json),
            Ok(1) => serde_json::from_slice(json).map(v1::Checkpoint::migrate),
            Ok(0) => Err(serde_json::Error::custom("there is no version 0")),
            Ok(version) => {
                let place = place.to_owned();
                return Err(Error::NewerVersion { place, version });
            }
            Err(error) => Err(error),
        };
        parsed.map_err(|source| Error::DamagedCheckpoint {
            place: place.to_owned(),
            source,
        })
    }

    /// The document, as it is stored.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("every key is a string") + "\n"
    }

    /// Records a run that ended well. A slower agent's earlier run does not rewind a later one.
    pub fn finish(&mut self, cycle: Cycle, began: Time) {
        let last = self.last_runs.entry(cycle).or_insert(began);
        *last = began.max(*last);
        if cycle == Cycle::Metrics {
            self.last_fetch_time = self.last_fetch_time.max(Some(began));
        }
    }

    /// The bytes that the backend's SQL has scanned on `day`.
    pub fn scanned_on(&self, day: NaiveDate) -> u64 {
        self.daily_scan
            .filter(|scan| scan.day == day)
            .map_or(0, |scan| scan.bytes)
    }

    /// Counts bytes that the backend's SQL scanned on `day`.
    pub fn add_scanned(&mut self, day: NaiveDate, bytes: u64) {
        let bytes = self.scanned_on(day).saturating_add(bytes);
        self.daily_scan = Some(DailyScan { day, bytes });
    }
}
