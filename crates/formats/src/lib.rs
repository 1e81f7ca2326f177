//! Facts from Iceberg and Delta metadata: columns, layout, row count, size and freshness.
//!
//! The readers are synchronous, reach files only through a [`Storage`], and open no data file.
//! Each number is right or absent. A damaged or oversized file is an [`Error`] for its table alone.

use std::collections::BTreeMap;

use athena_agent_model::{Column, PartitionField, SortField};
use serde::{Deserialize, Serialize};

pub mod delta;
mod error;
pub mod footer;
pub mod iceberg;
mod limits;
mod schema;
mod storage;

pub use error::Error;
pub use schema::spark_columns;
pub use storage::{Storage, StoredFile};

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
