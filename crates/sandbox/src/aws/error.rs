//! Failures, in each service's own shape.

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::json;

use super::{AwsFault, Call};

pub(super) const JSON: (&str, &str) = ("content-type", "application/x-amz-json-1.1");
pub(super) const XML: (&str, &str) = ("content-type", "text/xml");

pub(super) type Result<T> = std::result::Result<T, Error>;

#[derive(Debug)]
pub(super) struct Error {
    status: u16,
    pub code: &'static str,
    pub message: String,
    athena_code: Option<&'static str>,
}

impl Error {
    pub fn new(status: u16, code: &'static str, message: impl Into<String>) -> Self {
        Self {
            status,
            code,
            message: message.into(),
            athena_code: None,
        }
    }

    /// Athena's catch-all.
    pub fn invalid_request(athena_code: &'static str, message: impl Into<String>) -> Self {
        Self {
            athena_code: Some(athena_code),
            ..Self::new(400, "InvalidRequestException", message)
        }
    }

    /// A parameter that the service does not accept.
    pub fn invalid(service: &str, message: impl Into<String>) -> Self {
        match service {
            "athena" => Self::invalid_request("INVALID_INPUT", message),
            "s3" => Self::new(400, "InvalidArgument", message),
            "sts" => Self::new(400, "ValidationError", message),
            _ => Self::new(400, "InvalidInputException", message),
        }
    }

    pub fn denied(call: &Call) -> Self {
        let service = call.service;
        let operation = &call.operation;
        let message = format!("User is not authorized to perform: {service}:{operation}");
        match service {
            "s3" | "sts" => Self::new(403, "AccessDenied", message),
            "glue" | "athena" | "cloudtrail" | "organizations" => {
                Self::new(400, "AccessDeniedException", message)
            }
            _ => Self::new(403, "AccessDeniedException", message),
        }
    }

    /// The error that a fault stands for, if it is one.
    pub fn of_fault(fault: AwsFault, call: &Call) -> Option<Self> {
        let (status, code) = match (fault, call.service) {
            (AwsFault::Denied, _) => return Some(Self::denied(call)),
            (AwsFault::Throttle, "s3") => (503, "SlowDown"),
            (AwsFault::Throttle, "sts") => (400, "Throttling"),
            (AwsFault::Throttle, "organizations") => (400, "TooManyRequestsException"),
            (AwsFault::Throttle, _) => (400, "ThrottlingException"),
            (AwsFault::Internal, "s3") => (500, "InternalError"),
            (AwsFault::Internal, "sts") => (500, "InternalFailure"),
            (AwsFault::Internal, "athena") => (500, "InternalServerException"),
            (AwsFault::Internal, _) => (500, "InternalServiceException"),
            (AwsFault::ExpiredToken, "s3") => (400, "ExpiredToken"),
            (AwsFault::ExpiredToken, "sts") => (403, "ExpiredToken"),
            (AwsFault::ExpiredToken, _) => (400, "ExpiredTokenException"),
            (AwsFault::Error { status, code }, _) => (status, code),
            _ => return None,
        };
        let message = match fault {
            AwsFault::Throttle => "Rate exceeded",
            AwsFault::ExpiredToken => "The security token included in the request is expired",
            _ => "The service could not complete the request",
        };
        Some(Self::new(status, code, message))
    }

    pub fn response(self, service: &str) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::BAD_REQUEST);
        let fields = element("Code", self.code) + &element("Message", &self.message);
        match service {
            "s3" => (status, [XML], format!("<Error>{fields}</Error>")).into_response(),
            "sts" => {
                let body = format!("<ErrorResponse><Error>{fields}</Error></ErrorResponse>");
                (status, [XML], body).into_response()
            }
            _ => {
                let mut body = json!({"__type": self.code, "Message": self.message});
                if let Some(code) = self.athena_code {
                    body["AthenaErrorCode"] = json!(code);
                }
                let headers = [JSON, ("x-amzn-errortype", self.code)];
                (status, headers, body.to_string()).into_response()
            }
        }
    }
}

/// An XML element that holds text.
pub(super) fn element(name: &str, text: &str) -> String {
    let text = text
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    format!("<{name}>{text}</{name}>")
}
