//! Why a collection or a delivery failed.

use std::iter::successors;
use std::time::Duration;

use itertools::Itertools;

/// An error from outside the engine. Neither it nor its sources may quote data or a secret.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a collection or a delivery failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// AWS could not be read.
    #[error(transparent)]
    Source(#[from] SourceError),
    /// The store or the checkpoint could not be used.
    #[error(transparent)]
    Store(#[from] athena_agent_store::Error),
    /// A destination, or the place where the checkpoint is kept, failed.
    #[error(transparent)]
    External(BoxError),
    /// The checkpoint belongs to another account or region.
    #[error(
        "{place}: the checkpoint is of {stored}, but the connection now reads {current}: correct the region or credentials, or delete the checkpoint"
    )]
    OtherInstance {
        /// The checkpoint's path or URL.
        place: String,
        /// The `ACCOUNT.REGION` that it describes.
        stored: String,
        /// The one that the credentials lead to.
        current: String,
    },
    /// Every try at changing the checkpoint lost to another writer.
    #[error("{0}: other agents keep changing the checkpoint: run one agent for each connection")]
    CheckpointContended(String),
    /// Another agent moved this destination's position during the delivery.
    #[error("another agent is delivering the same records")]
    Overtaken,
    /// The list of refused records is full.
    #[error(
        "{0} refused records wait to be tried again, so newer ones are held back until some are accepted or given up: see the warnings"
    )]
    TooManyRefusals(usize),
    /// Glue failed for every database.
    #[error("Glue answered for no database: see the warnings")]
    GlueOutage,
    /// A request for single tables matched too many.
    #[error("more than {0} tables match, too many for one reply: narrow the filter")]
    TooManyTables(usize),
    /// A request for single tables got no number at all.
    #[error("no matching table could be read: see the agent's warnings")]
    NoTableRead,
    /// The work ran past `schedule.deadline`.
    #[error("not done in {}s: look for throttling, or raise `schedule.deadline`", .0.as_secs())]
    Deadline(Duration),
    /// The connection has been closed, for a reload or a shutdown.
    #[error("the agent is stopping")]
    Closed,
    /// The work panicked, or was stopped.
    #[error("an internal error")]
    Internal,
}

impl Error {
    /// Wraps an error of a destination.
    pub fn external(error: impl Into<BoxError>) -> Self {
        Self::External(error.into())
    }
}

/// Why something in AWS could not be read. Its text quotes neither data nor SQL.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct SourceError {
    /// What can be done about it.
    pub kind: SourceErrorKind,
    /// What could not be read. For a fault of S3 it is the bucket.
    pub object: String,
    /// The object, the cause and the fix.
    pub message: String,
}

/// What can be done about a [`SourceError`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SourceErrorKind {
    /// IAM or Lake Formation forbids it.
    Denied,
    /// It does not exist.
    NotFound,
    /// It says nothing about the object, and will probably pass.
    Transient,
    /// The request or the object is at fault.
    Invalid,
}

impl SourceError {
    /// Whether what was last known of the object still stands.
    pub fn is_transient(&self) -> bool {
        self.kind == SourceErrorKind::Transient
    }

    /// Whether AWS says that the object does not exist.
    pub fn is_not_found(&self) -> bool {
        self.kind == SourceErrorKind::NotFound
    }
}

/// An error's text, followed by that of each of its sources.
pub fn error_chain(error: &(dyn std::error::Error + 'static)) -> String {
    successors(Some(error), |error| error.source()).join(": ")
}
