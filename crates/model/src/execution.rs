//! One query as Athena reports it.

use serde::{Deserialize, Serialize};

use crate::{DEFAULT_CATALOG, DatabaseName, QueryStatus, Time};

/// A workgroup that runs SQL.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Workgroup {
    /// Its name.
    pub name: String,
    /// If so, only the users who are assigned to it can read its history, and no role can.
    pub uses_identity_center: bool,
}

/// A query, finished or not. Its text and its failure's message are not redacted.
#[derive(Clone, Default)]
pub struct Execution {
    /// Athena's id for it.
    pub id: String,
    /// Its whole text.
    pub sql: String,
    /// The workgroup that ran it.
    pub workgroup: String,
    /// Its default catalog.
    pub catalog: Option<String>,
    /// Its default database.
    pub database: Option<String>,
    /// How it ended, or `None` while it is queued or running.
    pub status: Option<QueryStatus>,
    /// When it was submitted.
    pub submitted_at: Time,
    /// When it ended.
    pub finished_at: Option<Time>,
    /// `DML`, `DDL` or `UTILITY`.
    pub statement_type: Option<String>,
    /// Athena's finer kind, such as `SELECT`.
    pub substatement_type: Option<String>,
    /// The bytes that it has read.
    pub scanned_bytes: u64,
    /// Whether an earlier result was returned.
    pub is_reused: bool,
    /// Set only on reserved capacity.
    pub dpu_count: Option<f64>,
    /// Whether DuckDB ran it. Its text then follows DuckDB's grammar, and it is not billed by the byte.
    pub is_duckdb: bool,
    /// How long each phase took.
    pub timings: Timings,
    /// Why it failed.
    pub failure: Option<Failure>,
    /// Its result file.
    pub output_location: Option<String>,
}

/// A statement that a workgroup stores for `EXECUTE`. Its text is not redacted.
#[derive(Clone)]
pub struct PreparedStatement {
    /// Its whole text.
    pub sql: String,
    /// When it was made or last replaced.
    pub modified_at: Time,
}

/// Why a query failed.
#[derive(Clone, Default)]
pub struct Failure {
    /// The engine's name for the error, such as `COLUMN_NOT_FOUND`.
    pub name: Option<String>,
    /// 1 for the system, 2 for the user, 3 for others.
    pub category: Option<i32>,
    /// Athena's number for the error.
    pub number: Option<i32>,
    /// Whether running it again may work.
    pub is_retryable: bool,
    /// Athena's message, which may quote data.
    pub private_message: String,
}

/// The phases of a query that Athena timed, in milliseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timings {
    /// From submission to the end.
    pub total_ms: Option<u64>,
    /// In the engine, planning included.
    pub engine_ms: Option<u64>,
    /// Planning, which includes listing partitions.
    pub planning_ms: Option<u64>,
    /// Waiting for capacity.
    pub queue_ms: Option<u64>,
    /// Before the query reached the engine.
    pub pre_processing_ms: Option<u64>,
    /// Publishing the result, after the engine finished.
    pub post_processing_ms: Option<u64>,
}

impl Execution {
    /// Starts every query of the agent's own. A `/* */` comment would break `SHOW CREATE TABLE`.
    pub const OWN_QUERY_MARK: &str = "-- athena-agent\n";

    /// Where its unqualified names were looked up.
    pub fn default_database(&self) -> DatabaseName {
        let catalog = self.catalog.as_deref().unwrap_or(DEFAULT_CATALOG);
        DatabaseName::new(catalog, self.database.as_deref().unwrap_or("default"))
    }

    /// Whether the agent started it.
    pub fn is_own(&self) -> bool {
        self.sql.starts_with(Self::OWN_QUERY_MARK)
    }
}

impl Timings {
    /// Each phase that was timed, with its name in a query log's metadata.
    pub fn named(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        [
            ("total_execution_time_ms", self.total_ms),
            ("engine_execution_time_ms", self.engine_ms),
            ("query_planning_time_ms", self.planning_ms),
            ("query_queue_time_ms", self.queue_ms),
            ("service_pre_processing_time_ms", self.pre_processing_ms),
            ("service_processing_time_ms", self.post_processing_ms),
        ]
        .into_iter()
        .filter_map(|(name, millis)| Some((name, millis?)))
    }
}
