//! Turns a query's failure into an error that is safe to log.

use crate::{Error, ErrorKind, Failure};

/// How Athena's messages report a missing grant where the error's name does not.
const DENIAL_PHRASES: [&str; 5] = [
    "Access Denied",
    "AccessDenied",
    "not authorized",
    "Insufficient permissions",
    "Insufficient Lake Formation",
];

/// Athena's message may quote data, so it goes only into the error's private detail.
pub(super) fn to_error(object: &str, failure: &Failure) -> Error {
    let kind = match failure {
        _ if is_denial(failure) => ErrorKind::Denied,
        _ if failure.is_retryable => ErrorKind::Unavailable,
        _ => ErrorKind::Invalid,
    };
    let fix = match kind {
        ErrorKind::Denied => {
            "grant the agent's role access to the tables, their files and the result location"
        }
        _ => "Athena's console has the message under this id",
    };
    let name = failure.name.as_deref().unwrap_or("an error");
    let number = failure
        .number
        .map(|number| format!(" ({number})"))
        .unwrap_or_default();
    let cause = format!("it failed with {name}{number}: {fix}");
    Error::new(kind, object, cause).with_private_detail(Some(&failure.private_message))
}

fn is_denial(failure: &Failure) -> bool {
    match failure.name.as_deref() {
        Some("PERMISSION_DENIED") => true,
        // Athena adds "or requester is not authorized" to every unknown column.
        Some("COLUMN_NOT_FOUND") => false,
        _ => DENIAL_PHRASES
            .iter()
            .any(|phrase| failure.private_message.contains(phrase)),
    }
}
