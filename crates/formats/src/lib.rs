//! Reads the metadata of Iceberg, Delta and Hudi tables: columns, layout, row count, size and freshness.
//!
//! ```
//! use athena_agent_formats::{Error, Storage, iceberg};
//!
//! fn row_count(storage: &dyn Storage, metadata_location: &str) -> Result<Option<u64>, Error> {
//!     let table = iceberg::Table::read(storage, metadata_location, None)?;
//!     Ok(table.measure(storage)?.metrics.row_count)
//! }
//! ```
//!
//! The readers are synchronous, reach files only through a [`Storage`], and stay within its
//! [`Allowance`] of memory. Each number is right, or absent with a reason. A damaged or oversized
//! file is an [`Error`] for its table alone.

use std::collections::BTreeMap;

use athena_agent_model::{
    Absences, Column, Metrics, PartitionField, Reason, SortField, StorageHealth,
};
use serde::{Deserialize, Serialize};

mod allowance;
pub mod delta;
mod error;
pub mod footer;
pub mod hudi;
pub mod iceberg;
mod json;
mod limits;
pub mod registry;
mod schema;
mod storage;

pub use allowance::Allowance;
pub use error::Error;
pub use schema::spark_columns;
pub use storage::{RangeReader, Storage, StoredFile};

/// A table's definition, as its own metadata gives it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// In the order of `SELECT *`, partition columns included.
    pub columns: Vec<Column>,
    /// The table's comment.
    pub comment: Option<String>,
    /// How new data is partitioned. Iceberg's `void` fields partition nothing and are left out.
    pub partitioning: Vec<PartitionField>,
    /// Iceberg's default sort order.
    pub sort_order: Vec<SortField>,
    /// Delta's clustering columns, dotted where nested.
    pub clustering: Vec<String>,
    /// The table's root folder.
    pub location: Option<String>,
    /// The table's properties, less the comment. They may hold secrets.
    pub properties: BTreeMap<String, String>,
}

/// A table's numbers, as its own metadata gives them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Numbers {
    /// The numbers that are known.
    pub metrics: Metrics,
    /// The reason for each one that is not.
    pub absences: Absences,
    /// The state of the table's files.
    pub health: StorageHealth,
}

impl Numbers {
    /// Gives a reason to each absent number. `no_row_count` is the reason for the row count.
    pub fn new(metrics: Metrics, health: StorageHealth, no_row_count: Reason) -> Self {
        let no_time = match metrics.size_bytes {
            Some(0) => Reason::NoData,
            _ => Reason::HistoryExpired,
        };
        let absences = Absences {
            row_count: Some(no_row_count),
            size_bytes: None,
            updated_at: Some(no_time),
        };
        Self {
            metrics,
            absences: absences.or(&metrics, Reason::UnreadableMetadata),
            health,
        }
    }

    /// No number at all, for one reason.
    pub fn absent(reason: Reason) -> Self {
        Self {
            absences: Absences::default().or(&Metrics::default(), reason),
            ..Self::default()
        }
    }
}
