//! Sends records to SYNQ over gRPC, and serves its tasks. No protobuf type appears in the API.
//!
//! [`Synq`] is the destination. Its rules for each topic are in `catalog`, `records` and `lineage`.
//! Below those, `batch` finds the records that the backend refuses, `transport` retries a request,
//! and `backend` makes one try. `wire` turns the model into protobuf.

mod backend;
mod batch;
mod catalog;
mod destination;
mod dry_run;
mod error;
mod lineage;
mod messages;
mod network;
mod records;
mod request;
mod settings;
mod sign_in;
mod tasks;
#[cfg(test)]
mod tests;
mod transport;
mod wire;

pub use destination::Synq;
pub use error::Error;
pub use messages::{AvailableConnection, Hello, LogLine};
pub use request::MAX_MESSAGE_BYTES;
pub use settings::{ClientSecret, Endpoint, Settings, SettingsError};
pub use tasks::{Backlog, Ending, table_stats_output};
