//! Collects what AWS knows into the store, and delivers it from there to each destination.

mod checkpoints;
mod counters;
pub mod delivery;
mod error;

pub use checkpoints::{CheckpointStorage, Checkpoints, MemoryCheckpoint};
pub use counters::{Counters, Counts};
pub use error::{BoxError, Error, SourceError, SourceErrorKind, error_chain};
