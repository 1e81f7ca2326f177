//! What can go wrong on the way to the backend, in words that are safe to log.

use std::error::Error as StdError;
use std::fmt;
use std::iter::successors;
use std::sync::Arc;

use tonic::{Code, Status};

const MAX_QUOTED_CHARS: usize = 300;

/// A call that failed. Neither it nor its sources hold a record or a secret.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub(crate) kind: Kind,
    message: String,
    source: Option<Arc<dyn StdError + Send + Sync>>,
}

/// What to do about an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Try again.
    Outage,
    /// A quota or a limit of size; the backend did not say which.
    Exhausted,
    /// Send less.
    TooLarge,
    /// A record or the envelope is at fault.
    Invalid,
    /// The backend does not know the connection.
    NotFound,
    /// Sign in again.
    Unauthenticated,
    /// The method, or compression, is not offered.
    Unsupported,
    /// Someone has to change a setting.
    Permanent,
}

impl Error {
    /// Whether the call may succeed later with no change of settings.
    pub fn is_transient(&self) -> bool {
        matches!(self.kind, Kind::Outage | Kind::Exhausted)
    }

    /// Whether the backend does not offer the method at all.
    pub fn is_unsupported(&self) -> bool {
        self.kind == Kind::Unsupported
    }

    pub(crate) fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            source: None,
        }
    }

    /// `source` must quote no record and no secret.
    pub(crate) fn caused_by(mut self, source: impl StdError + Send + Sync + 'static) -> Self {
        self.source = Some(Arc::new(source));
        self
    }

    /// A failure below HTTP. Its causes come from this side, so they quote no record.
    pub(crate) fn network(address: &str, error: impl StdError + Send + Sync + 'static) -> Self {
        let is_untrusted = successors(Some(&error as &dyn StdError), |&error| error.source())
            .any(|cause| cause.to_string().contains("invalid peer certificate"));
        let failure = if is_untrusted {
            let fix = "if a private CA signed its certificate, set `synq.ca_file`";
            Self::new(Kind::Permanent, format!("cannot trust {address} ({fix})"))
        } else {
            Self::new(Kind::Outage, format!("cannot reach {address}"))
        };
        failure.caused_by(error)
    }

    /// The backend's own words could quote a record, so they are kept only if `may_quote`.
    pub(crate) fn status(address: &str, method: &str, status: Status, may_quote: bool) -> Self {
        if status.source().is_some() {
            return Self::network(address, ConnectionFailure(status));
        }
        let kind = Kind::of(&status);
        let mut message = format!("{address} answered {method} with {:?}", status.code());
        // A complaint about the token could quote the token.
        if may_quote && matches!(kind, Kind::Invalid | Kind::NotFound) {
            message += &format!(" ({})", printable(status.message()));
        }
        message += match status.code() {
            Code::Unauthenticated => ": check that `synq.oauth_url` belongs to this endpoint",
            Code::PermissionDenied => ": check that `synq.client_id` may use this connection",
            Code::NotFound => ": check that SYNQ knows the connection's id",
            Code::Unimplemented => ": check `synq.endpoint` and `synq.ingest_endpoint`",
            _ => "",
        };
        Self::new(kind, message)
    }
}

impl From<Error> for athena_agent_engine::Error {
    fn from(error: Error) -> Self {
        Self::external(error)
    }
}

/// A status that tonic made from a failed connection. It shows only that failure.
#[derive(Debug)]
struct ConnectionFailure(Status);

impl fmt::Display for ConnectionFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.source().map_or(Ok(()), |cause| write!(f, "{cause}"))
    }
}

impl StdError for ConnectionFailure {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source()?.source()
    }
}

impl Kind {
    fn of(status: &Status) -> Self {
        match status.code() {
            Code::ResourceExhausted | Code::OutOfRange if blames_size(status) => Self::TooLarge,
            // A proxy in front of the backend has its own limit.
            _ if status.message().contains("HTTP status code 413") => Self::TooLarge,
            Code::ResourceExhausted => Self::Exhausted,
            Code::InvalidArgument | Code::OutOfRange => Self::Invalid,
            Code::NotFound => Self::NotFound,
            Code::Unauthenticated => Self::Unauthenticated,
            Code::Unimplemented => Self::Unsupported,
            Code::PermissionDenied | Code::FailedPrecondition => Self::Permanent,
            _ => Self::Outage,
        }
    }
}

/// gRPC has no code for size alone. These are the words of its Go, C, Java and Rust servers.
fn blames_size(status: &Status) -> bool {
    ["larger than", "maximum size", "too large", "size limit"]
        .iter()
        .any(|words| status.message().contains(words))
}

fn printable(text: &str) -> String {
    let kept = text.chars().filter(|c| !c.is_control());
    kept.take(MAX_QUOTED_CHARS).collect()
}
