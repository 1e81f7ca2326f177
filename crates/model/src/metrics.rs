//! A table's numbers, why any of them is absent, and the state of its files.

use serde::{Deserialize, Serialize};

use crate::Time;

/// A table's numbers. Each is right or absent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metrics {
    /// What `SELECT count(*)` returns.
    pub row_count: Option<u64>,
    /// The size of the live data files.
    pub size_bytes: Option<u64>,
    /// When the data last changed.
    pub updated_at: Option<Time>,
    /// The number of live data files. It is known whenever their size comes from the files.
    pub file_count: Option<u64>,
}

/// The reason for each number that is absent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Absences {
    /// Why there is no row count.
    pub row_count: Option<Reason>,
    /// Why there is no size, and no file count.
    pub size_bytes: Option<Reason>,
    /// Why there is no time of the last change.
    pub updated_at: Option<Reason>,
}

impl Absences {
    /// Gives `reason` to each number that `metrics` lacks and that has no reason yet.
    #[must_use]
    pub fn or(self, metrics: &Metrics, reason: Reason) -> Self {
        let explain =
            |is_absent: bool, known: Option<Reason>| is_absent.then(|| known.unwrap_or(reason));
        Self {
            row_count: explain(metrics.row_count.is_none(), self.row_count),
            size_bytes: explain(metrics.size_bytes.is_none(), self.size_bytes),
            updated_at: explain(metrics.updated_at.is_none(), self.updated_at),
        }
    }

    /// Each number's name, with its reason if it is absent.
    pub fn by_number(self) -> [(&'static str, Option<Reason>); 3] {
        [
            ("row_count", self.row_count),
            ("size_bytes", self.size_bytes),
            ("updated_at", self.updated_at),
        ]
    }
}

macro_rules! reasons {
    ($($variant:ident => $label:literal, $advice:literal;)*) => {
        /// Why a number is absent. The store holds its position, so a new one goes at the end.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Reason {
            $(#[doc = $advice] $variant,)*
        }

        impl Reason {
            /// Every reason.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Its name in series and in `/status`.
            pub fn label(self) -> &'static str {
                match self {
                    $(Self::$variant => $label,)*
                }
            }

            /// The cause and the fix, in a sentence.
            pub fn advice(self) -> &'static str {
                match self {
                    $(Self::$variant => $advice,)*
                }
            }
        }
    };
}

reasons! {
    FootersOff => "footers_off", "its count is in the files' footers: set `metrics.read_footers`";
    FootersPending => "footers_pending", "its footers are still being read: wait, or raise `metrics.footers_per_table`";
    UnreadableFile => "unreadable_file", "a data file has no readable footer: repair or remove it";
    UncountedFormat => "uncounted_format", "text, JSON and Avro files state no count: store it as Parquet, ORC or Iceberg";
    UnsupportedFormat => "unsupported_format", "its table format does not give this number: store it as Iceberg, Delta or plain Hive";
    ListingPending => "listing_pending", "its next full listing is not finished: wait, raise `metrics.calls_per_table`, or lower `metrics.survey_interval`";
    UnclearProjection => "unclear_projection", "its partition projection cannot be applied to the files: check the `projection.*` properties";
    DeleteFiles => "delete_files", "its delete files do not say how many rows they remove: run `OPTIMIZE`, or set `athena.use_iceberg_metrics_scan`";
    HistoryExpired => "history_expired", "its last change left the table's log before the agent saw it: wait for the next write";
    NoData => "no_data", "it has no data file: there is nothing to date until one is written";
    Denied => "denied", "the agent may not read its files or partitions: grant what `iam-policy` prints";
    RequesterPays => "requester_pays", "its bucket charges the requester: set `metrics.requester_pays`";
    S3Off => "s3_off", "Glue does not hold this number: set `metrics.read_s3`";
    MissingLocation => "missing_location", "its bucket or metadata file is not found: correct its location, or drop it";
    UnreadableMetadata => "unreadable_metadata", "its metadata is damaged or past a limit: see the warning that names it";
    Unavailable => "unavailable", "AWS did not answer in time: the next cycle tries again";
}

/// What measuring a table showed about the state of its files. Zero means none, or not known.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StorageHealth {
    /// The partitions that hold data. A table without partitioning has one.
    pub partitions: u64,
    /// Iceberg's live delete files, or Delta's deletion vectors.
    pub delete_files: u64,
    /// The snapshots that Iceberg's metadata still holds.
    pub snapshots: u64,
    /// Folders that are named like partitions and hold data, but that Athena does not read.
    /// Only those whose oldest file is over an hour old count.
    pub unregistered_folders: u64,
    /// The size of the data in those folders.
    pub unregistered_bytes: u64,
    /// Registered partitions that had files at an earlier listing, and have none now.
    pub emptied_partitions: u64,
}
