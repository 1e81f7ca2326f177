//! One error type, with a small kind to branch on.

use std::fmt::Display;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Why something could not be read. Its text quotes neither data nor SQL, so it is safe to log.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    object: String,
    cause: String,
    private_detail: Option<String>,
    denial: Option<Denial>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// What the message of a denial says about its cause.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Denial {
    /// A policy does not allow it.
    ByPolicy,
    /// The bucket charges its readers.
    RequesterPays,
    /// S3's bare "Access Denied".
    Plain,
    /// No message, or one that is not known.
    Other,
}

/// What a caller can do about an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// IAM or Lake Formation forbids it.
    Denied,
    /// It does not exist.
    NotFound,
    /// AWS asks for fewer calls.
    Throttled,
    /// A fault that will probably pass.
    Unavailable,
    /// There are no credentials, or AWS does not accept them.
    Credentials,
    /// The request or the query is at fault.
    Invalid,
    /// What was read makes no sense, or is past a limit.
    Malformed,
    /// The object is not at the version that a conditional read or write named.
    Conflict,
}

impl ErrorKind {
    /// Whether it says nothing about the object, so that what was last known still stands.
    pub fn is_transient(self) -> bool {
        matches!(
            self,
            Self::Throttled | Self::Unavailable | Self::Credentials
        )
    }
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, object: impl Display, cause: impl Display) -> Self {
        Self {
            kind,
            object: object.to_string(),
            cause: cause.to_string(),
            private_detail: None,
            denial: None,
            source: None,
        }
    }

    pub(crate) fn with_private_detail(mut self, detail: Option<&str>) -> Self {
        self.private_detail = detail.map(str::to_owned);
        self
    }

    /// Only for a source that quotes no data.
    pub(crate) fn with_source(
        mut self,
        source: impl std::error::Error + Send + Sync + 'static,
    ) -> Self {
        self.source = Some(Arc::new(source));
        self
    }

    pub(crate) fn with_note(mut self, note: &str) -> Self {
        self.cause = format!("{}; {note}", self.cause);
        self
    }

    /// Replaces all of the cause but AWS's own words, which end it in brackets.
    pub(crate) fn with_advice(mut self, advice: &str) -> Self {
        let end = self.cause.find(" (").unwrap_or(self.cause.len());
        self.cause.replace_range(..end, advice);
        self
    }

    pub(crate) fn with_denial(mut self, denial: Option<Denial>) -> Self {
        self.denial = denial;
        self
    }

    pub(crate) fn denial(&self) -> Option<Denial> {
        self.denial
    }

    /// What kind of failure it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether a grant would fix it.
    pub fn is_permission_error(&self) -> bool {
        self.kind == ErrorKind::Denied
    }

    /// Whether S3 denied it because the bucket charges its readers, and the settings do not agree to pay.
    pub fn is_requester_pays(&self) -> bool {
        self.denial == Some(Denial::RequesterPays)
    }

    /// What could not be read. For a denial by S3 it is the bucket.
    pub fn object(&self) -> &str {
        &self.object
    }

    /// AWS's own message where that may quote data or SQL. Show it only to the query's author.
    pub fn private_detail(&self) -> Option<&str> {
        self.private_detail.as_deref()
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.object, self.cause)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}

/// Leaves the private detail out.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}({self})", self.kind)
    }
}
