//! From an HTTP request to the service that answers it, through the hook.

use std::{ops::Index, sync::Arc};

use axum::{
    extract::State,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::{Method, StatusCode, request::Parts};
use serde_json::{Value, json};

use super::{
    AwsFault, Call, Member, Shared, athena, cloudtrail,
    error::{Error, JSON, Result, XML},
    glue, organizations, s3,
};
use crate::{lake::text, server::cut_connection};

pub(super) const CONTAINER_PATH: &str = "/_container/credentials";
const MAX_BODY_BYTES: usize = 256 << 20;

/// A call with all that came with it. Indexing gives its parameters.
pub(super) struct Request {
    pub call: Call,
    pub head: Parts,
    pub body: Bytes,
    /// The region that it was signed for.
    pub region: String,
    pub fault: Option<AwsFault>,
    /// The most entries in a page of its reply.
    pub page_size: usize,
}

impl Index<&str> for Request {
    type Output = Value;

    fn index(&self, parameter: &str) -> &Value {
        &self.call.request[parameter]
    }
}

impl Request {
    fn parse(head: Parts, body: Bytes, page_size: usize) -> Self {
        // `Credential=KEY/DATE/REGION/SERVICE/aws4_request`
        let credential =
            header(&head, "authorization").and_then(|value| value.split_once("Credential="));
        let scope: Vec<&str> = credential
            .map_or("", |(_, scope)| scope)
            .split('/')
            .collect();
        let [access_key, region, signed_for] =
            [0, 2, 3].map(|n| scope.get(n).map_or("", |part| part));
        let json = || serde_json::from_slice(&body).unwrap_or_default();
        let target = header(&head, "x-amz-target").and_then(|target| target.rsplit_once('.'));
        let path = head.uri.path();
        let (service, operation, request) = match (target, signed_for) {
            (Some(("AWSGlue", operation)), _) => ("glue", operation.into(), json()),
            (Some(("AmazonAthena", operation)), _) => ("athena", operation.into(), json()),
            (Some((_, operation)), "cloudtrail") => ("cloudtrail", operation.into(), json()),
            (Some((_, operation)), "organizations") => ("organizations", operation.into(), json()),
            (Some((_, operation)), _) => ("unknown", operation.into(), json()),
            (None, "lakeformation") => ("lakeformation", path.trim_matches('/').into(), json()),
            (None, "s3") => {
                let (operation, request) = s3::parse(&head);
                ("s3", operation.into(), request)
            }
            (None, "sts" | "") if head.method == Method::POST && path == "/" => {
                let form = Value::from_iter(url::form_urlencoded::parse(&body));
                ("sts", text(&form["Action"]).into(), form)
            }
            _ if path == CONTAINER_PATH => {
                ("container", "GetContainerCredentials".into(), json!({}))
            }
            (None, "") if head.method == Method::GET => {
                let (operation, request) = s3::parse(&head);
                ("s3", operation.into(), request)
            }
            _ => ("unknown", "Unknown".into(), json!({})),
        };
        let call = Call {
            service,
            operation,
            request,
            access_key: access_key.into(),
        };
        Self {
            call,
            region: region.into(),
            head,
            body,
            fault: None,
            page_size,
        }
    }

    /// A string parameter, or nothing.
    pub fn text(&self, parameter: &str) -> &str {
        text(&self[parameter])
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        header(&self.head, name)
    }
}

fn header<'a>(head: &'a Parts, name: &str) -> Option<&'a str> {
    head.headers.get(name)?.to_str().ok()
}

pub(super) async fn serve(
    State(shared): State<Arc<Shared>>,
    request: axum::extract::Request,
) -> Response {
    let (head, body) = request.into_parts();
    let Ok(body) = axum::body::to_bytes(body, MAX_BODY_BYTES).await else {
        return StatusCode::BAD_REQUEST.into_response();
    };
    let mut request = Request::parse(head, body, *shared.page_size.lock());
    let operation = request.call.operation.clone();
    *shared.calls.lock().entry(operation).or_default() += 1;
    request.fault = shared
        .hook
        .lock()
        .as_mut()
        .and_then(|hook| hook(&request.call));
    let latency = *shared.latency.lock();
    // Even an empty sleep waits for the timer's next millisecond.
    if !latency.is_zero() {
        tokio::time::sleep(latency).await;
    }
    let response = match request.fault {
        Some(AwsFault::Hang) => std::future::pending().await,
        Some(AwsFault::Reset) => Response::default(),
        _ => answer(&shared, &request).unwrap_or_else(|error| error.response(request.call.service)),
    };
    if matches!(request.fault, Some(AwsFault::Reset | AwsFault::ResetAfter)) {
        cut_connection(&request.head.extensions);
    }
    response
}

/// The member account that a call is made in, or whose role it assumes.
fn member_for(shared: &Shared, request: &Request) -> Result<Option<Member>> {
    let assumed = request["RoleArn"].as_str().map(str::to_owned);
    let acting = || shared.sessions.lock().arn(&request.call.access_key);
    let arn = assumed.clone().or_else(acting).unwrap_or_default();
    let account = arn.split(':').nth(4).unwrap_or_default();
    match shared.members.lock().get(account) {
        Some(member) if assumed.is_some() && !member.trusts(request) => {
            Err(Error::denied(&request.call))
        }
        member => Ok(member.cloned()),
    }
}

fn answer(shared: &Arc<Shared>, request: &Request) -> Result<Response> {
    let call = &request.call;
    let expired = shared.sessions.lock().is_expired(&call.access_key);
    let mut faults = expired
        .then_some(AwsFault::ExpiredToken)
        .into_iter()
        .chain(request.fault);
    if let Some(error) = faults.find_map(|fault| Error::of_fault(fault, call)) {
        return Err(error);
    }
    // S3 has its own answers for a request without a key.
    let needs_no_key =
        matches!(call.service, "container" | "s3") || call.operation == "AssumeRoleWithWebIdentity";
    if call.access_key.is_empty() && !needs_no_key {
        return Err(Error::denied(call));
    }
    let member = member_for(shared, request)?;
    let account = member.as_ref().map_or(shared, |member| &member.shared);
    let (content_type, body) = match call.service {
        "s3" => return s3::serve(&mut account.lake.lock(), request),
        "glue" | "lakeformation" => (JSON, glue::serve(&account.lake.lock(), request)?),
        "athena" => (JSON, athena::serve(account, request)?),
        "cloudtrail" => (JSON, cloudtrail::serve(&account.lake.lock(), request)?),
        "organizations" => (JSON, organizations::serve(shared, account, request)?),
        "sts" | "container" => {
            let account = account.lake.lock().account_id.clone();
            let mut sessions = shared.sessions.lock();
            match call.service {
                "sts" => (XML, sessions.serve(&account, request)?),
                _ => (JSON, sessions.container_credentials(&account)),
            }
        }
        _ => return Err(Error::denied(call)),
    };
    Ok(([content_type], body).into_response())
}
