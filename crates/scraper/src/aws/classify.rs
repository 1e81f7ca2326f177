//! The one place that decides what an AWS error means.

use std::fmt::Display;
use std::iter::successors;

use aws_credential_types::provider::error::CredentialsError;
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::result::SdkError;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;
use itertools::Itertools;

use super::Operation;
use super::session::PlainHttpRefused;
use crate::{Error, ErrorKind};

const CREDENTIALS_FIX: &str =
    "check the role, `aws_profile` or access keys that this connection uses";

pub(super) fn classify<E>(
    operation: Operation,
    object: &dyn Display,
    error: &SdkError<E, HttpResponse>,
) -> Error
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    let name = operation.name();
    let SdkError::ServiceError(service) = error else {
        let (kind, cause) = without_reply(error);
        return Error::new(kind, object, format_args!("{name} failed: {cause}"));
    };
    let status = service.raw().status().as_u16();
    if status < 300 {
        return Error::new(
            ErrorKind::Unavailable,
            object,
            format_args!("{name} sent a broken reply"),
        );
    }
    let code = (service.err().code()).map_or_else(|| format!("HTTP {status}"), str::to_owned);
    let message = service.err().message().unwrap_or_default();
    let kind = kind_of(status, &code, message);
    let said = match message {
        "" => code,
        _ if operation.has_private_errors() => code,
        _ => format!("{code}: {message}"),
    };
    let is_requester_pays = kind == ErrorKind::Denied && message.contains("Requester Pays");
    let cause = match kind {
        ErrorKind::Denied if is_requester_pays => {
            "it is a Requester Pays bucket: set `metrics.requester_pays` to pay for reading it"
                .to_owned()
        }
        ErrorKind::Malformed => format!("a file is archived: restore it to have it read ({said})"),
        ErrorKind::Denied if message.contains("Lake Formation") => {
            format!("denied by Lake Formation: grant the agent's role DESCRIBE on it ({said})")
        }
        ErrorKind::Denied => format!("denied: grant `{}` ({said})", operation.action()),
        ErrorKind::Credentials => {
            format!("AWS refused the credentials: {CREDENTIALS_FIX} ({said})")
        }
        _ => format!("{name} failed ({said})"),
    };
    Error::new(kind, object, cause)
        .with_requester_pays(is_requester_pays)
        .with_private_detail(operation.has_private_errors().then_some(message))
}

fn kind_of(status: u16, code: &str, message: &str) -> ErrorKind {
    let says = |words: &[&str]| words.iter().any(|word| message.contains(word));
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
        // These wrap another service's error, and name it only in the message.
        "MetadataException" | "FederationSourceException" => {
            if says(&["Throttl", "Rate exceeded"]) {
                ErrorKind::Throttled
            } else if says(&["AccessDenied", "not authorized", "Insufficient"]) {
                ErrorKind::Denied
            } else if says(&["EntityNotFound"]) {
                ErrorKind::NotFound
            } else {
                ErrorKind::Unavailable
            }
        }
        _ => match status {
            429 | 503 => ErrorKind::Throttled,
            403 => ErrorKind::Denied,
            409 | 412 => ErrorKind::Conflict,
            301 | 307 | 408 | 500.. => ErrorKind::Unavailable,
            _ => ErrorKind::Invalid,
        },
    }
}

fn without_reply<E: std::error::Error + 'static>(
    error: &SdkError<E, HttpResponse>,
) -> (ErrorKind, String) {
    let chain = || successors(std::error::Error::source(error), |cause| cause.source());
    let text = chain().map(ToString::to_string).dedup().join(": ");
    let credentials = chain().find_map(|cause| cause.downcast_ref::<CredentialsError>());
    let is_lasting = |failure: &CredentialsError| match failure {
        CredentialsError::CredentialsNotLoaded(_) | CredentialsError::InvalidConfiguration(_) => {
            true
        }
        _ => ["AccessDenied", "InvalidClientTokenId"]
            .iter()
            .any(|code| text.contains(code)),
    };
    if chain().any(|cause| cause.is::<PlainHttpRefused>()) {
        (ErrorKind::Invalid, PlainHttpRefused.to_string())
    } else if credentials.is_some_and(is_lasting) {
        (
            ErrorKind::Credentials,
            format!("no AWS credentials: {CREDENTIALS_FIX} ({text})"),
        )
    } else if matches!(error, SdkError::ConstructionFailure(_)) {
        (ErrorKind::Invalid, text)
    } else {
        (ErrorKind::Unavailable, text)
    }
}
