//! A finished query, as it is stored and as it may leave the account.

use serde::{Deserialize, Serialize};

use crate::{Client, DatabaseName, TableName, Time, Timings};

/// One finished query, after redaction and scope have been applied.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Query {
    /// Athena's execution id.
    pub id: String,
    /// The workgroup that ran it.
    pub workgroup: String,
    /// When it was submitted.
    pub started_at: Time,
    /// When it ended.
    pub finished_at: Time,
    /// How it ended.
    pub status: QueryStatus,
    /// The bytes that it read.
    pub scanned_bytes: u64,
    /// What it cost. `None` where Athena bills by DPU.
    pub cost_usd: Option<f64>,
    /// Who ran it, as far as `query_logs.identity` allows.
    pub principal: Principal,
    /// The text. Empty where the scope withholds it.
    pub sql: String,
    /// What its text says. Runs that differ only in their literals share this.
    pub statement: StatementSummary,
    /// What else Athena reports of this run.
    pub details: QueryDetails,
}

/// How a query ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum QueryStatus {
    /// It ran to the end.
    Success,
    /// It ended in an error.
    Failed,
    /// It was stopped.
    Canceled,
}

impl QueryStatus {
    /// The backend's spelling.
    pub fn label(self) -> &'static str {
        match self {
            Self::Success => "SUCCESS",
            Self::Failed => "FAILED",
            Self::Canceled => "CANCELED",
        }
    }
}

/// Who ran a query.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Principal {
    /// The IAM role.
    pub role: Option<String>,
    /// The person.
    pub user: Option<String>,
}

/// What a statement is, reads and writes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StatementSummary {
    /// Its kind, such as `SELECT` or `CREATE_TABLE_AS_SELECT`.
    pub kind: String,
    /// Whether literals were replaced by `?`.
    pub is_redacted: bool,
    /// Whether some of the text was withheld.
    pub is_truncated: bool,
    /// A hash of the redacted text.
    pub sql_hash: Option<String>,
    /// Equal for statements that differ only in literals, spacing, comments or case.
    pub normalized_hash: Option<String>,
    /// Where its unqualified names were looked up.
    pub default_database: Option<DatabaseName>,
    /// The tables read.
    pub inputs: Vec<TableName>,
    /// The tables written, created, altered or dropped.
    pub outputs: Vec<TableName>,
    /// Whether `inputs` and `outputs` are certain to be all.
    pub has_complete_lineage: bool,
    /// How far it was traced. Set for a write, and for any statement whose tables cannot be told.
    pub precision: Option<LineagePrecision>,
    /// The program that sent it.
    pub client: Option<Client>,
    /// The column names that appear in its filters and join conditions.
    pub filter_names: Vec<String>,
}

/// How much of a statement's lineage is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum LineagePrecision {
    /// Every table and every flow into a column.
    Columns,
    /// Every table, but not every flow.
    Tables,
    /// It may name further tables.
    Unknown,
}

impl LineagePrecision {
    /// Its name in a query log's metadata.
    pub fn label(self) -> &'static str {
        match self {
            Self::Columns => "columns",
            Self::Tables => "tables",
            Self::Unknown => "unknown",
        }
    }
}

/// The less common facts about one run of a query.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct QueryDetails {
    /// `DML`, `DDL` or `UTILITY`.
    pub statement_type: Option<String>,
    /// How long each phase took.
    pub timings: Timings,
    /// Set where Athena bills by DPU.
    pub dpu_count: Option<f64>,
    /// Why it failed.
    pub error: Option<QueryError>,
    /// Whether an earlier result was returned.
    pub is_reused: bool,
    /// Whether the agent started it.
    pub is_own: bool,
    /// Whether DuckDB ran it.
    pub is_duckdb: bool,
    /// Equal for runs of the very same text, literals included. It depends on a secret of the store,
    /// and must never be sent or shown: with that secret, literals could be guessed from it.
    pub exact_hash: Option<i64>,
}

/// Why a query failed, without Athena's message, which may quote data.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueryError {
    /// The engine's name for the error, such as `COLUMN_NOT_FOUND`.
    pub name: Option<String>,
    /// 1 for the system, 2 for the user, 3 for others.
    pub category: Option<i32>,
    /// Athena's number for the error.
    pub number: Option<i32>,
}
