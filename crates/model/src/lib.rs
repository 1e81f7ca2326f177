//! The vocabulary that the other crates share: names, column types, scope and records. No I/O.

mod change;
mod client;
mod data_type;
mod execution;
mod lineage;
mod metrics;
mod name;
mod network;
mod policy;
mod prices;
mod query;
mod reader_state;
mod scope;
mod short_lived;
mod table;
mod task;
mod type_parser;

pub use change::{Affected, Change, ChangeKind};
pub use client::{Client, ClientName, Dbt};
pub use data_type::{DataType, Field, backquoted};
pub use execution::{Execution, Failure, PreparedStatement, Timings, Workgroup};
pub use lineage::{ColumnFlow, Lineage, LineageSource, Upstream};
pub use metrics::{Absences, Metrics, Reason, StorageHealth};
pub use name::{DEFAULT_CATALOG, DatabaseName, TableName, lowercase};
pub use network::is_confidential;
pub use policy::{Identity, Policy};
pub use prices::Prices;
pub use query::{
    LineagePrecision, Principal, Query, QueryDetails, QueryError, QueryStatus, StatementSummary,
};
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

/// How long Athena keeps query history.
pub const HISTORY_KEPT: chrono::TimeDelta = chrono::TimeDelta::days(45);
