//! The ingestion backend: sign-in, the ingest service and the task stream, on one port.

mod contract;
mod counting;
mod grpc;
mod received;

use std::{
    collections::{HashMap, HashSet},
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use athena_agent_proto::agent::AgentTask;
use axum::{
    Form, Json, Router,
    extract::{Request, State},
    middleware::{self, Next},
    response::Response,
    routing::post,
};
use chrono::{DateTime, TimeDelta, Utc};
use http::{HeaderValue, StatusCode, header};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tonic::{Status, transport::Identity};
use uuid::Uuid;

pub use self::received::{Held, Received, Upload, dotted};
use crate::server::Server;

/// A gRPC call, as a hook sees it before the token is checked.
#[derive(Debug)]
pub struct BackendCall {
    /// The method without its service, such as `IngestSchemas` or `Connect`.
    pub method: &'static str,
    /// The request as protobuf. Empty for `Connect`.
    pub encoded: Vec<u8>,
}

/// What goes wrong with a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackendFault {
    /// It fails with this code.
    Refuse(tonic::Code),
    /// It is neither accepted nor answered.
    Stall,
    /// It is accepted, and then its connection drops.
    DropReply,
}

type Hook = Box<dyn FnMut(&BackendCall) -> Option<BackendFault> + Send>;

struct Shared {
    settings: Mutex<Settings>,
    hook: Mutex<Option<Hook>>,
    received: Mutex<Received>,
    tasks: tokio::sync::Mutex<mpsc::UnboundedReceiver<AgentTask>>,
}

#[derive(Default)]
struct Settings {
    client_secret: String,
    tokens: HashMap<String, Instant>,
    clock_offset: TimeDelta,
    max_request_bytes: Option<usize>,
    refuses_gzip: bool,
    lacks_task_service: bool,
    only_counts: bool,
    seen_batches: HashSet<(&'static str, String)>,
    open_streams: CancellationToken,
}

impl Settings {
    fn now(&self) -> DateTime<Utc> {
        Utc::now() + self.clock_offset
    }
}

/// A running backend. It stops when dropped.
pub struct Backend {
    shared: Arc<Shared>,
    tasks: mpsc::UnboundedSender<AgentTask>,
    server: Server,
    is_tls: bool,
}

impl Backend {
    /// The only client that can sign in.
    pub const CLIENT_ID: &str = "sandbox-client";
    /// Its secret, until [`Self::set_client_secret`].
    pub const CLIENT_SECRET: &str = "sandbox-secret-7d2e";

    /// Starts without TLS.
    pub async fn start() -> io::Result<Self> {
        Self::serve(None).await
    }

    /// Starts with TLS, under a certificate for `localhost`.
    pub async fn start_tls(
        cert_pem: impl AsRef<[u8]>,
        key_pem: impl AsRef<[u8]>,
    ) -> io::Result<Self> {
        Self::serve(Some(Identity::from_pem(cert_pem, key_pem))).await
    }

    async fn serve(tls: Option<Identity>) -> io::Result<Self> {
        let (tasks, queue) = mpsc::unbounded_channel();
        let shared = Arc::new(Shared {
            settings: Mutex::new(Settings {
                client_secret: Self::CLIENT_SECRET.into(),
                ..Settings::default()
            }),
            hook: Mutex::default(),
            received: Mutex::default(),
            tasks: queue.into(),
        });
        Ok(Self {
            is_tls: tls.is_some(),
            server: Server::start(router(&shared), tls).await?,
            shared,
            tasks,
        })
    }

    /// The endpoint of both gRPC services.
    pub fn url(&self) -> String {
        match self.is_tls {
            true => format!("https://localhost:{}", self.server.address.port()),
            false => format!("http://{}", self.server.address),
        }
    }

    /// The token endpoint. Under TLS it negotiates only HTTP/2.
    pub fn oauth_url(&self) -> String {
        format!("{}/oauth2/token", self.url())
    }

    /// What has arrived. Calls wait while the guard lives, so do not hold it across an `await`.
    pub fn received(&self) -> MutexGuard<'_, Received> {
        self.shared.received.lock()
    }

    /// From now on, counts what is ingested and keeps none of it. A catalog's records are not even checked.
    pub fn keep_only_counts(&self) {
        self.settings().only_counts = true;
    }

    /// Shows each gRPC call to `hook`, in place of any earlier one.
    pub fn on_call(&self, hook: impl FnMut(&BackendCall) -> Option<BackendFault> + Send + 'static) {
        *self.shared.hook.lock() = Some(Box::new(hook));
    }

    /// Forgets every token handed out so far.
    pub fn revoke_tokens(&self) {
        self.settings().tokens.clear();
    }

    /// Rotates the client's secret. Tokens stay valid.
    pub fn set_client_secret(&self, secret: &str) {
        self.settings().client_secret = secret.into();
    }

    /// Moves the clock behind `state_at` validation and the `Date` header. With a negative offset,
    /// the client's clock runs fast.
    pub fn set_clock_offset(&self, offset: TimeDelta) {
        self.settings().clock_offset = offset;
    }

    /// Refuses larger requests, in place of those past 4 MiB. It never takes more than 64 MiB.
    pub fn set_max_request_bytes(&self, bytes: usize) {
        self.settings().max_request_bytes = Some(bytes);
    }

    /// Answers compressed requests with `UNIMPLEMENTED`.
    pub fn refuse_gzip(&self) {
        self.settings().refuses_gzip = true;
    }

    /// Answers `Connect` with `UNIMPLEMENTED`.
    pub fn without_task_service(&self) {
        self.settings().lacks_task_service = true;
    }

    /// Sends a task down an open stream, or the next to open.
    pub fn send_task(&self, task: AgentTask) {
        // `self.shared` keeps the receiver alive.
        let _ = self.tasks.send(task);
    }

    /// Ends the open streams with `UNAVAILABLE`.
    pub fn drop_streams(&self) {
        std::mem::take(&mut self.settings().open_streams).cancel();
    }

    fn settings(&self) -> MutexGuard<'_, Settings> {
        self.shared.settings.lock()
    }
}

fn router(shared: &Arc<Shared>) -> Router {
    grpc::router(shared)
        .route("/oauth2/token", post(sign_in).with_state(shared.clone()))
        .layer(middleware::from_fn_with_state(shared.clone(), front))
}

/// What happens before a message is decoded, and the `Date` header.
async fn front(State(shared): State<Arc<Shared>>, request: Request, next: Next) -> Response {
    let encoding = request.headers().get("grpc-encoding");
    let compressed = encoding.is_some_and(|encoding| encoding == "gzip");
    let counted = counting::method_of(&request).filter(|_| shared.settings.lock().only_counts);
    let mut response = if compressed && shared.settings.lock().refuses_gzip {
        Status::unimplemented("grpc: Decompressor is not installed for grpc-encoding \"gzip\"")
            .into_http()
    } else if let Some(method) = counted {
        counting::serve(shared.clone(), method, request).await
    } else {
        next.run(request).await
    };
    let now = crate::server::http_date(shared.settings.lock().now());
    if let Ok(now) = HeaderValue::try_from(now) {
        response.headers_mut().insert(header::DATE, now);
    }
    response
}

async fn sign_in(
    State(shared): State<Arc<Shared>>,
    Form(form): Form<HashMap<String, String>>,
) -> (StatusCode, Json<Value>) {
    let mut settings = shared.settings.lock();
    let has = |key, value: &str| form.get(key).is_some_and(|sent| sent == value);
    if !has("grant_type", "client_credentials") {
        let error = json!({"error": "unsupported_grant_type"});
        return (StatusCode::BAD_REQUEST, Json(error));
    }
    if !has("client_id", Backend::CLIENT_ID) || !has("client_secret", &settings.client_secret) {
        let error = json!({"error": "invalid_client"});
        return (StatusCode::UNAUTHORIZED, Json(error));
    }
    // Like the sandbox's other secrets, it starts with words that a test can search for.
    let token = format!("sandbox-secret-token-{}", Uuid::new_v4().simple());
    let lifetime = Duration::from_hours(1);
    let reply =
        json!({"access_token": token, "token_type": "Bearer", "expires_in": lifetime.as_secs()});
    settings.tokens.insert(token, Instant::now() + lifetime);
    drop(settings);
    shared.received.lock().sign_ins += 1;
    (StatusCode::OK, Json(reply))
}
