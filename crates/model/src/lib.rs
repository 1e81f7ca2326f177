//! The vocabulary that the other crates share: names, column types, scope and records. No I/O.

mod client;
mod data_type;
mod dbt;
mod execution;
mod history;
mod lineage;
mod metrics;
mod name;
mod network;
mod prices;
mod reader_state;
mod scope;
mod table;
mod task;
mod type_parser;

pub use client::{Client, ClientName, Dbt};
pub use data_type::{DataType, Field, backquoted};
pub use dbt::fold_dbt_name;
pub use execution::{Execution, Failure, Timings};
pub use history::{Detail, QueryLog, QueryStatus};
pub use lineage::{ColumnFlow, Lineage, LineageSource, Upstream};
pub use metrics::{Absences, Metrics, Reason, StorageHealth};
pub use name::{DEFAULT_CATALOG, DatabaseName, TableName};
pub use network::is_confidential;
pub use prices::Prices;
pub use reader_state::{MemoryReaderState, ReaderState, StateChange, StateEntry};
pub use scope::{Pattern, PatternTooLong, Rule, Scope};
pub use table::{
    Column, Constraint, ConstraintKind, Object, ObjectKind, PartitionField, SortField, Table, Tag,
    Transform,
};
pub use task::{Command, MetricRow, MetricValue, QueryRows, Segment, SqlQuery, Task, TaskOutput};
pub use type_parser::MAX_TYPE_DEPTH;

/// A moment in UTC.
pub type Time = chrono::DateTime<chrono::Utc>;
