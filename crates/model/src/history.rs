//! A finished query, as it may leave the account.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{DatabaseName, TableName, Time};

/// One finished query, after redaction and scope have been applied.
#[derive(Debug, Clone, PartialEq)]
pub struct QueryLog {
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
    /// The statement's kind, such as `SELECT` or `CREATE_TABLE_AS_SELECT`.
    pub kind: String,
    /// The text. Empty where scope withholds it.
    pub sql: String,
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
    /// The tables written.
    pub outputs: Vec<TableName>,
    /// Whether `inputs` and `outputs` are certain to be all.
    pub has_complete_lineage: bool,
    /// Timings, bytes scanned, cost and error codes.
    pub details: BTreeMap<&'static str, Detail>,
}

/// How a query ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, serde::Deserialize)]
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

/// A value in a query log's metadata.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Detail {
    /// Yes or no.
    Flag(bool),
    /// A count, duration or price.
    Number(f64),
    /// A name or code.
    Text(String),
}
