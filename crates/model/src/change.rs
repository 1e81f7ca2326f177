//! A change to a table, and what it affects.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{TableName, Time};

/// One change to one table or view.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// When it happened, or else when it was first seen.
    pub at: Time,
    /// What changed.
    pub table: TableName,
    /// How it changed.
    pub kind: ChangeKind,
    /// The column, for a change to one.
    pub column: Option<String>,
    /// The type, layout, location, SQL or row count before.
    pub before: Option<String>,
    /// The same, after.
    pub after: Option<String>,
    /// What lies downstream, by the lineage that held before the change.
    pub affects: Vec<Affected>,
}

/// A table or view downstream of a change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Affected {
    /// Its name.
    pub table: TableName,
    /// Its columns that the change reaches. Empty where that is not known to the column.
    pub columns: Vec<String>,
}

/// The kinds of change. The store holds a kind's position, so a new one goes at the end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ChangeKind {
    /// A table or view appeared.
    TableCreated,
    /// Glue confirmed that it is gone.
    TableDropped,
    /// It gained a column.
    ColumnAdded,
    /// It lost a column.
    ColumnDropped,
    /// A column has another type.
    ColumnRetyped,
    /// A view has other SQL.
    ViewChanged,
    /// It is partitioned differently.
    PartitioningChanged,
    /// Its data lies elsewhere.
    LocationChanged,
    /// It has fewer rows.
    RowsFell,
}

impl ChangeKind {
    /// Its name in output and in logs.
    pub fn label(self) -> &'static str {
        match self {
            Self::TableCreated => "table_created",
            Self::TableDropped => "table_dropped",
            Self::ColumnAdded => "column_added",
            Self::ColumnDropped => "column_dropped",
            Self::ColumnRetyped => "column_retyped",
            Self::ViewChanged => "view_changed",
            Self::PartitioningChanged => "partitioning_changed",
            Self::LocationChanged => "location_changed",
            Self::RowsFell => "rows_fell",
        }
    }
}

impl Change {
    /// The change in a few words, such as `total: integer → bigint`.
    pub fn detail(&self) -> String {
        let values = match (self.before.as_deref(), self.after.as_deref()) {
            (Some(before), Some(after)) if before == after => "only its literals differ".to_owned(),
            (Some(before), Some(after)) => format!("{before} → {after}"),
            (Some(value), None) | (None, Some(value)) => value.to_owned(),
            (None, None) => String::new(),
        };
        match &self.column {
            Some(column) => format!("{column}: {values}"),
            None => values,
        }
    }
}

/// Shows as `mart.revenue (amount, tax)`.
impl fmt::Display for Affected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.table)?;
        if !self.columns.is_empty() {
            write!(f, " ({})", self.columns.join(", "))?;
        }
        Ok(())
    }
}
