//! Collects what AWS knows into the store, and delivers it from there to each destination.
//!
//! ```text
//! Source → catalog, metrics, history → privacy, lineage → store → delivery → Destination
//! ```
//!
//! The engine sees AWS through [`Source`] and each destination through [`delivery::Destination`], so
//! its tests run on fakes and a paused clock. A [`Runner`] runs the cycles of one [`Connection`]:
//!
//! ```no_run
//! # use std::sync::Arc;
//! # use athena_agent_engine::{Connection, Cycle, Mode, Runner};
//! # async fn example(connection: Arc<Connection>) {
//! let runner = Runner::start(connection, Mode::Once, &Cycle::ALL, Arc::new(()));
//! for (cycle, report) in runner.run(&Cycle::ALL).await {
//!     println!("{}: {} records", cycle.name(), report.counts.records);
//! }
//! # }
//! ```

mod catalog;
mod checkpoints;
mod collection;
mod connection;
mod counters;
pub mod delivery;
mod error;
mod history;
mod limits;
mod lineage;
mod lookups;
mod metrics;
mod privacy;
mod reconfigure;
mod retention;
mod runner;
mod schemas;
pub mod source;
mod versions;

pub use athena_agent_store::Cycle;
pub use checkpoints::{CheckpointStorage, Checkpoints, MemoryCheckpoint};
pub use connection::{Connection, Settings};
pub use counters::{Counters, Counts};
pub use error::{BoxError, Error, SourceError, SourceErrorKind, error_chain};
pub use history::{WantedWorkgroups, wanted_workgroups};
pub use limits::Limits;
pub use lineage::downstream_of;
pub use lookups::{first_out_of_scope, redact_unrun};
pub use runner::{DeliveryReport, Mode, Observer, Report, Runner};
pub use source::Source;
