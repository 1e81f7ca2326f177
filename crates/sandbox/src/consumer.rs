//! A simulated OpenLineage consumer, which speaks the standard HTTP transport.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::Bytes;
use http::{HeaderMap, StatusCode, Uri, header};
use parking_lot::Mutex;
use serde_json::Value;

use crate::server::Server;

/// One event that was posted.
#[derive(Debug, Clone)]
pub struct ConsumerCall {
    /// The event.
    pub event: Value,
    /// The `Authorization` header.
    pub authorization: Option<String>,
    /// The URL's query.
    pub query: Option<String>,
}

/// How to fail a call.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ConsumerFault {
    /// Answer with this HTTP status.
    Status(u16),
    /// Answer 429, with this `Retry-After` header.
    RetryAfter(String),
}

type Hook = Box<dyn FnMut(&ConsumerCall) -> Option<ConsumerFault> + Send>;

#[derive(Default)]
struct Shared {
    events: Vec<Value>,
    hook: Option<Hook>,
}

/// Takes events at `api/v1/lineage` until it is dropped.
pub struct Consumer {
    server: Server,
    shared: Arc<Mutex<Shared>>,
}

impl Consumer {
    /// Listens on a free loopback port.
    pub async fn start() -> io::Result<Self> {
        let shared = Arc::<Mutex<Shared>>::default();
        let router = Router::new()
            .route("/api/v1/lineage", post(receive))
            .layer(DefaultBodyLimit::disable())
            .with_state(shared.clone());
        let server = Server::start(router, None).await?;
        Ok(Self { server, shared })
    }

    /// The value for a destination's `url`.
    pub fn url(&self) -> String {
        format!("http://{}", self.server.address)
    }

    /// The events that it accepted, in order of arrival.
    pub fn events(&self) -> Vec<Value> {
        self.shared.lock().events.clone()
    }

    /// Each column flow in those events, as `DATASET.COLUMN` of its source and of its target.
    pub fn column_flows(&self) -> BTreeSet<(String, String)> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let shared = self.shared.lock();
        let events = shared.events.iter();
        let mut flows = BTreeSet::new();
        for output in events
            .filter_map(|event| event["outputs"].as_array())
            .flatten()
        {
            let fields = output["facets"]["columnLineage"]["fields"].as_object();
            for (column, entry) in fields.into_iter().flatten() {
                for input in entry["inputFields"].as_array().into_iter().flatten() {
                    let source = format!("{}.{}", text(&input["name"]), text(&input["field"]));
                    flows.insert((source, format!("{}.{column}", text(&output["name"]))));
                }
            }
        }
        flows
    }

    /// Shows each call to `hook`, which may fail it. It replaces the last hook.
    pub fn on_call(
        &self,
        hook: impl FnMut(&ConsumerCall) -> Option<ConsumerFault> + Send + 'static,
    ) {
        self.shared.lock().hook = Some(Box::new(hook));
    }
}

async fn receive(
    State(shared): State<Arc<Mutex<Shared>>>,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let header_text = |name| Some(headers.get(name)?.to_str().ok()?.to_owned());
    if header_text(header::CONTENT_TYPE).as_deref() != Some("application/json") {
        return StatusCode::UNSUPPORTED_MEDIA_TYPE.into_response();
    }
    let event: Value = serde_json::from_slice(&body).unwrap_or_default();
    let required = ["eventTime", "producer", "schemaURL"];
    if !required.iter().all(|key| event[key].is_string()) {
        return StatusCode::BAD_REQUEST.into_response();
    }
    let call = ConsumerCall {
        event,
        authorization: header_text(header::AUTHORIZATION),
        query: uri.query().map(str::to_owned),
    };
    let mut shared = shared.lock();
    match shared.hook.as_mut().and_then(|hook| hook(&call)) {
        Some(ConsumerFault::Status(status)) => StatusCode::from_u16(status)
            .unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
            .into_response(),
        Some(ConsumerFault::RetryAfter(value)) => (
            StatusCode::TOO_MANY_REQUESTS,
            [(header::RETRY_AFTER, value)],
        )
            .into_response(),
        None => {
            shared.events.push(call.event);
            StatusCode::CREATED.into_response()
        }
    }
}
