//! The one place that decides what an AWS error means.

use std::error::Error as StdError;
use std::iter::successors;

use aws_credential_types::provider::error::CredentialsError;
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::result::SdkError;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;
use itertools::Itertools;

use super::Operation;
use super::session::PlainHttpRefused;
use crate::error::Denial;
use crate::{Error, ErrorKind};

const CREDENTIALS_FIX: &str =
    "check the role, `aws_profile` or access keys that this connection uses";

/// The source of an error that AWS answered with: what AWS Support asks for. The SDK's own error is
/// not kept, as it holds the reply's body.
#[derive(Debug, thiserror::Error)]
#[error("AWS answered request {request_id} with HTTP {status}")]
struct FailedRequest {
    request_id: String,
    status: u16,
}

pub(super) fn classify<E>(
    operation: Operation,
    object: &str,
    error: SdkError<E, HttpResponse>,
) -> Error
where
    E: ProvideErrorMetadata + StdError + Send + Sync + 'static,
{
    let SdkError::ServiceError(service) = &error else {
        return without_reply(operation, object, error);
    };
    let reply = service.raw();
    let classified = of_reply(operation, object, reply, service.err());
    let request_id = ["x-amzn-requestid", "x-amz-request-id"]
        .into_iter()
        .find_map(|name| reply.headers().get(name));
    match request_id {
        Some(request_id) => classified.with_source(FailedRequest {
            request_id: request_id.to_owned(),
            status: reply.status().as_u16(),
        }),
        None => classified,
    }
}

fn of_reply(
    operation: Operation,
    object: &str,
    reply: &HttpResponse,
    failure: &dyn ProvideErrorMetadata,
) -> Error {
    let name = operation.name();
    let status = reply.status().as_u16();
    if status < 300 {
        let cause = format_args!("{name} sent a broken reply");
        return Error::new(ErrorKind::Unavailable, object, cause);
    }
    let mut code = failure
        .code()
        .map_or_else(|| format!("HTTP {status}"), str::to_owned);
    let message = failure.message().unwrap_or_default();
    let is_federated = code == "FederationSourceException";
    let kind = match is_federated.then(|| federation_code(reply)).flatten() {
        Some(inner) => {
            code = format!("{code} with {inner}");
            kind_of_federation_code(&inner)
        }
        None => kind_of(status, &code, message),
    };
    let said = match message {
        "" => code,
        _ if operation.has_private_errors() => code,
        _ => format!("{code}: {message}"),
    };
    let cause = match kind {
        ErrorKind::Denied if message.contains("Lake Formation") => {
            format!("denied by Lake Formation: grant the agent's role DESCRIBE on it ({said})")
        }
        _ if is_federated && !kind.is_transient() => format!(
            "its federated source refused {name}: repair the share or connection, or exclude it ({said})"
        ),
        ErrorKind::Denied => format!("denied: grant `{}` ({said})", operation.action()),
        ErrorKind::Credentials => {
            format!("AWS refused the credentials: {CREDENTIALS_FIX} ({said})")
        }
        ErrorKind::Malformed => format!("a file is archived: restore it to have it read ({said})"),
        _ => format!("{name} failed ({said})"),
    };
    Error::new(kind, object, cause)
        .with_denial((kind == ErrorKind::Denied).then(|| denial_of(message)))
        .with_private_detail(operation.has_private_errors().then_some(message))
}

fn kind_of(status: u16, code: &str, message: &str) -> ErrorKind {
    match code {
        "ThrottlingException"
        | "Throttling"
        | "TooManyRequestsException"
        | "SlowDown"
        | "RequestLimitExceeded" => ErrorKind::Throttled,
        "AccessDeniedException" | "AccessDenied" | "AllAccessDisabled" => ErrorKind::Denied,
        "EntityNotFoundException" | "ResourceNotFoundException" | "NoSuchKey" | "NoSuchBucket" => {
            ErrorKind::NotFound
        }
        "InvalidObjectState" => ErrorKind::Malformed,
        // The next try may carry renewed credentials, or reach a bucket's own region.
        "ExpiredToken"
        | "ExpiredTokenException"
        | "PermanentRedirect"
        | "AuthorizationHeaderMalformed"
        // Another write was under way. The next try learns how it ended.
        | "ConditionalRequestConflict"
        | "OperationTimeoutException"
        | "RequestTimeout"
        | "FederationSourceRetryableException"
        | "InternalServiceException"
        | "InternalServerException" => ErrorKind::Unavailable,
        "UnrecognizedClientException"
        | "InvalidClientTokenId"
        | "InvalidAccessKeyId"
        | "InvalidSignatureException"
        | "SignatureDoesNotMatch"
        | "InvalidToken"
        | "RequestTimeTooSkewed" => ErrorKind::Credentials,
        "MetadataException" | "FederationSourceException" => kind_of_wrapped(message),
        _ => match status {
            429 | 503 => ErrorKind::Throttled,
            403 => ErrorKind::Denied,
            409 | 412 => ErrorKind::Conflict,
            301 | 307 | 408 | 500.. => ErrorKind::Unavailable,
            _ => ErrorKind::Invalid,
        },
    }
}

/// Read from the body, because each operation has its own error type and not all of them model it.
fn federation_code(reply: &HttpResponse) -> Option<String> {
    let body: serde_json::Value = serde_json::from_slice(reply.body().bytes()?).ok()?;
    Some(body["FederationSourceErrorCode"].as_str()?.to_owned())
}

fn kind_of_federation_code(code: &str) -> ErrorKind {
    match code {
        "ThrottlingException" => ErrorKind::Throttled,
        "InternalServiceException" | "OperationTimeoutException" => ErrorKind::Unavailable,
        "AccessDeniedException" => ErrorKind::Denied,
        "EntityNotFoundException" => ErrorKind::NotFound,
        // `InvalidCredentialsException` too: those are the source's, and no renewal mends them.
        _ => ErrorKind::Invalid,
    }
}

/// For an error that names another service's only in its message. It lasts unless it says otherwise.
fn kind_of_wrapped(message: &str) -> ErrorKind {
    let says = |words: &[&str]| words.iter().any(|word| message.contains(word));
    if says(&[
        "Throttling",
        "Rate exceeded",
        "Rate Exceeded",
        "TooManyRequests",
    ]) {
        ErrorKind::Throttled
    } else if says(&["AccessDenied", "not authorized", "Insufficient"]) {
        ErrorKind::Denied
    } else if says(&["EntityNotFound"]) {
        ErrorKind::NotFound
    } else if says(&[
        "InternalServ",
        "ServiceUnavailable",
        "OperationTimeout",
        "Retryable",
        "timed out",
    ]) {
        ErrorKind::Unavailable
    } else {
        ErrorKind::Invalid
    }
}

fn denial_of(message: &str) -> Denial {
    match message {
        "Access Denied" => Denial::Plain,
        _ if message.contains("Requester Pays") => Denial::RequesterPays,
        _ if message.contains("not authorized") => Denial::ByPolicy,
        _ => Denial::Other,
    }
}

fn without_reply<E: StdError + Send + Sync + 'static>(
    operation: Operation,
    object: &str,
    error: SdkError<E, HttpResponse>,
) -> Error {
    let failed = |kind, cause: &str| {
        Error::new(
            kind,
            object,
            format_args!("{} failed: {cause}", operation.name()),
        )
    };
    let chain = || successors(error.source(), |&cause| cause.source());
    let mut causes: Vec<String> = chain().map(ToString::to_string).dedup().collect();
    // The SDK's metadata prints as a Rust struct, and repeats the code and message of the cause before it.
    causes.retain(|cause| !cause.starts_with("Error {"));
    let text = causes.join(": ");
    if chain().any(|cause| cause.is::<PlainHttpRefused>()) {
        return failed(ErrorKind::Invalid, &PlainHttpRefused.to_string());
    }
    if let Some(failure) = chain().find_map(|cause| cause.downcast_ref::<CredentialsError>()) {
        let is_lasting = matches!(
            failure,
            CredentialsError::CredentialsNotLoaded(_) | CredentialsError::InvalidConfiguration(_)
        ) || text.contains("AccessDenied")
            || text.contains("InvalidClientTokenId");
        if !is_lasting {
            return failed(ErrorKind::Unavailable, &text);
        }
        let cause = format!("no AWS credentials: {CREDENTIALS_FIX} ({text})");
        return failed(ErrorKind::Credentials, &cause);
    }
    match error {
        SdkError::ConstructionFailure(_) => failed(ErrorKind::Invalid, &text),
        SdkError::DispatchFailure(_) => {
            // The outer causes only name layers of the HTTP client.
            let innermost = causes[causes.len().saturating_sub(2)..].join(": ");
            failed(ErrorKind::Unavailable, &innermost).with_source(error)
        }
        _ => failed(ErrorKind::Unavailable, &text),
    }
}
