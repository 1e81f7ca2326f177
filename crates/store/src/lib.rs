//! What the agent remembers of each connection: a SQLite [`Store`] and a small JSON [`Checkpoint`].
//!
//! The store holds the current tables, numbers and edges, and their history. Every record that a
//! destination can read has a [`Revision`], which rises with each write. The checkpoint says how far
//! each destination has read, and outlives the store on a host without a lasting disk.
//!
//! ```
//! use athena_agent_model::TableName;
//! use athena_agent_store::{OpenFiles, Store};
//!
//! # fn main() -> Result<(), athena_agent_store::Error> {
//! let store = Store::temporary(&OpenFiles::default())?;
//! let orders = TableName::new("AwsDataCatalog", "shop", "orders");
//! assert!(store.blocking_read(|store| store.table(&orders))?.is_none());
//! # Ok(())
//! # }
//! ```

mod all_records;
mod changes;
pub mod checkpoint;
mod compression;
mod databases;
mod destination_notes;
mod digest_index;
mod encoding;
mod epochs;
mod error;
mod folder;
mod known_tables;
mod lineage;
mod measurements;
mod missing_tables;
mod queries;
mod query_totals;
mod questions;
mod queue;
mod reader_state;
mod retention;
mod singletons;
mod spool;
mod sqlite;
mod store;
mod table_parts;
mod tables;
mod transaction;
mod versions;
mod workgroups;
mod writes;

pub use checkpoint::{Checkpoint, Cycle};
pub use databases::DatabaseState;
pub use encoding::digest;
pub use error::Error;
pub use folder::{ConnectionFolder, StateLock};
pub use known_tables::{KnownTable, Lookup, TableShape};
pub use lineage::LineageRecord;
pub use measurements::{Measurement, MeasurementRecord, UnmeasuredTable};
pub use queries::{QueryCost, QueryFilter, QueryRunner, StatementId};
pub use query_totals::{QueryTotal, QueryTotals};
pub use questions::MetricsPeriod;
pub use reader_state::SqliteReaderState;
pub use retention::Delivered;
pub use singletons::{
    CatalogStatus, CollectionTimes, HistoryStatus, Settings, Singleton, UnknownPart,
};
pub use spool::Spool;
pub use sqlite::OpenFiles;
pub use store::{Revision, Store};
pub use table_parts::TablePart;
pub use tables::{
    CatalogSizes, EncodedTable, ListedTable, ListingState, TableId, TableRecord, ViewSource,
};
pub use transaction::{Page, Transaction};
pub use versions::{UnfinishedCount, VersionCount, VersionCounts, VersionQuota};
pub use workgroups::{HistoryCursor, HistoryProgress, HistoryWindow};
pub use writes::{Resolution, Write, WriteEffect, WriteId, WriteTrace};
