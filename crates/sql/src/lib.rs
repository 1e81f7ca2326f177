//! Redaction, the read-only guard and lineage for Athena SQL. No I/O.
//!
//! ```
//! use athena_agent_sql::redact;
//!
//! let redacted = redact("SELECT status, count(*) FROM orders WHERE total > 100 GROUP BY 1");
//! assert_eq!(redacted.text, "SELECT status, count(*) FROM orders WHERE total > ? GROUP BY 1");
//! ```
//!
//! One lexer feeds all three. The leading words of a statement are read by hand, because Hive's DDL
//! has many forms and only its names matter. The query inside goes to `sqlparser`, and is then
//! walked for its tables and, if it fills a table, for its columns.
//!
//! Every function takes any text, and is safe on a thread with a 2 MiB stack.

mod aliases;
mod analysis;
mod analyzer;
mod change;
mod client;
mod columns;
mod filters;
mod functions;
mod guard;
mod head;
mod keywords;
mod kind;
mod lexer;
mod names;
mod normalize;
mod parse;
mod quote;
mod redact;
mod statement;
mod tables;
mod trace;
mod words;

use std::sync::Arc;

use athena_agent_model::{Column, DatabaseName, TableName};
use serde::{Deserialize, Serialize};

pub use analysis::{Analysis, Precision, Prepared};
pub use analyzer::Analyzer;
pub use change::TableChange;
pub use client::{client_of, comment_user};
pub use columns::certain_columns;
pub use guard::{ReadOnlySql, Refusal, guard};
pub use kind::StatementKind;
pub use lexer::first_word;
pub use names::possible_names;
pub use quote::{quote_hive_identifier, quote_identifier, quote_literal};
pub use redact::{
    Redacted, has_shape_of_name, redact, redact_failed, redact_query, redact_statement, redact_view,
};
pub use statement::{Source, Statement};

/// The longest statement that is read, which is also the longest that Athena runs.
pub const MAX_SQL_BYTES: usize = 262_144;

/// The engine of the workgroup that ran a query, which decides how its text is lexed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dialect {
    /// Athena's own engine: Trino for queries, and Hive for most DDL.
    Athena,
    /// DuckDB.
    DuckDb,
}

/// The engine that wrote the SQL of a view.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ViewEngine {
    /// Athena, Trino or Presto, where double quotes hold a name.
    Trino,
    /// Hive or Spark, where double quotes hold a string. Choose it when in doubt, as it hides more.
    Hive,
}

/// What the catalog knows. A large statement calls it from a thread of its own.
pub trait Schemas: Sync {
    /// Columns in `SELECT *` order, or `None` if they are unknown.
    ///
    /// It may block. It is asked again for each statement, so it should remember its answers.
    fn columns(&self, table: &TableName) -> Option<Arc<[Column]>>;

    /// Whether the database exists.
    fn has_database(&self, database: &DatabaseName) -> bool;
}

/// Knows no table and no database.
pub struct NoSchemas;

impl Schemas for NoSchemas {
    fn columns(&self, _: &TableName) -> Option<Arc<[Column]>> {
        None
    }

    fn has_database(&self, _: &DatabaseName) -> bool {
        false
    }
}
