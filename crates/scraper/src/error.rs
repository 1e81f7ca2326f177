//! One error type, with a small kind to branch on.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

/// Why something could not be read. Its text quotes neither data nor SQL, so it is safe to log.
#[derive(Clone, thiserror::Error)]
#[error("{object}: {cause}")]
pub struct Error {
    kind: ErrorKind,
    object: String,
    cause: String,
    private_detail: Option<String>,
    is_requester_pays: bool,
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
            is_requester_pays: false,
        }
    }

    pub(crate) fn with_private_detail(mut self, detail: Option<&str>) -> Self {
        self.private_detail = detail.map(str::to_owned);
        self
    }

    pub(crate) fn with_requester_pays(mut self, is_requester_pays: bool) -> Self {
        self.is_requester_pays = is_requester_pays;
        self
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
        self.is_requester_pays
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

/// Leaves the private detail out.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}({self})", self.kind)
    }
}
