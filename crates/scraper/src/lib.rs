//! Reads what Athena and Glue know about a data lake, without the daemon and without a query.
//!
//! ```no_run
#![doc = include_str!("../examples/row_counts.rs")]
//! ```
//!
//! [`Scraper::history`] reads past queries, and [`Scraper::run`] and its relatives run read-only SQL.
//! A call waits out the throttling of an account for as long as it lasts, so give it a deadline. Dropping
//! a future cancels it, and stops its Athena query.

mod aws;
mod catalog;
mod cloudtrail;
mod document;
mod error;
mod execution;
mod history;
mod memory;
mod metadata_files;
mod metrics;
mod organizations;
mod probe;
mod query;
mod s3;
mod scraper;
mod settings;
mod shared;
mod workgroups;

pub use athena_agent_model::{Execution, Failure, Prices, Timings};
pub use aws::{Meter, Operation};
pub use catalog::{
    Catalog, Database, Description, Discovery, Entry, TableMetadata, TablePage, VersionPage,
    ViewBody,
};
pub use cloudtrail::{QueryStart, QueryStarts};
pub use document::{Document, Version};
pub use error::{Error, ErrorKind};
pub use history::{Batch, History, IdPage, Quotas};
pub use memory::{MemoryBudget, Reservation};
pub use metrics::{Measurement, MeasurementCache};
pub use organizations::Account;
pub use query::{
    Capabilities, DIALECT, Encryption, Outcome, QuerySettings, ResultColumn, Results, Statement,
    Value, WorkgroupResults,
};
pub use s3::S3Url;
pub use scraper::Scraper;
pub use settings::{Access, Settings, StaticKeys, usual_region};
pub use shared::Shared;
