//! Glue, Athena, S3, STS, Lake Formation, CloudTrail and Organizations on one port.

mod athena;
mod athena_metadata;
mod athena_queries;
mod cloudtrail;
mod error;
mod expression;
mod glue;
mod organizations;
mod paging;
mod route;
mod s3;
mod sts;
mod trino;

use std::{
    collections::{BTreeMap, HashSet},
    io,
    sync::Arc,
    time::Duration,
};

use axum::Router;
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tonic::transport::Identity;

use self::athena_queries::Engine;
pub use self::organizations::Member;
use crate::{Lake, server::Server};

/// A request, as a hook sees it.
#[derive(Clone, Debug)]
pub struct Call {
    /// `glue`, `athena`, `s3`, `sts`, `lakeformation`, `cloudtrail`, `organizations`,
    /// `container` (credentials) or `unknown`.
    pub service: &'static str,
    /// Such as `GetTables`.
    pub operation: String,
    /// Its parameters, under the API's names. For S3: `Bucket`, `Key`, `Prefix`, `StartAfter`, `Range`,
    /// `IfMatch`, `RequestPayer`…
    pub request: Value,
    /// The key that signed it, or empty. Signatures are not verified.
    pub access_key: String,
}

/// What goes wrong with a call. Errors take the shape and code of the call's own service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AwsFault {
    /// It is throttled.
    Throttle,
    /// It is not permitted.
    Denied,
    /// The service fails with 500.
    Internal,
    /// Its credentials are called expired.
    ExpiredToken,
    /// Its connection drops before it has any effect.
    Reset,
    /// It takes effect, and then its connection drops.
    ResetAfter,
    /// It is never answered.
    Hang,
    /// A listing gives no items, and a new token that resumes at the same place. A batch of query
    /// executions leaves every id unprocessed.
    EmptyPage,
    /// A listing gives its items, and the request's own token if it had one.
    RepeatedPage,
    /// It fails in this way.
    Error {
        /// The HTTP status.
        status: u16,
        /// Such as `OperationTimeoutException`.
        code: &'static str,
    },
}

/// The outcome of a query.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// It succeeds. The header row is added where Athena has one.
    Rows {
        /// Names and types. `decimal(12,2)` is reported as `decimal`, with its precision and scale.
        columns: Vec<(String, String)>,
        /// Values as Athena spells them.
        rows: Vec<Vec<Option<String>>>,
        /// Bytes scanned.
        scanned: u64,
    },
    /// It fails with this message.
    Fail(String),
    /// It runs until it is stopped.
    Hang {
        /// Bytes scanned so far.
        scanned: u64,
    },
}

type Hook = Box<dyn FnMut(&Call) -> Option<AwsFault> + Send>;

/// Where two locks are held, `lake` is taken last.
struct Shared {
    lake: Mutex<Lake>,
    hook: Mutex<Option<Hook>>,
    calls: Mutex<BTreeMap<String, u64>>,
    latency: Mutex<Duration>,
    page_size: Mutex<usize>,
    sessions: Mutex<sts::Sessions>,
    engine: Mutex<Engine>,
    runs: Mutex<athena_queries::Runs>,
    unprocessed: Mutex<HashSet<String>>,
    /// The organization's other accounts, by id.
    members: Mutex<BTreeMap<String, Member>>,
}

impl Shared {
    fn new(lake: Lake) -> Arc<Self> {
        Arc::new(Self {
            lake: Mutex::new(lake),
            hook: Mutex::default(),
            calls: Mutex::default(),
            latency: Mutex::default(),
            page_size: Mutex::new(usize::MAX),
            sessions: Mutex::default(),
            engine: Mutex::new(Engine::Function(Arc::new(athena_queries::trivia))),
            runs: Mutex::default(),
            unprocessed: Mutex::default(),
            members: Mutex::default(),
        })
    }
}

/// A running account. It stops when dropped.
pub struct Aws {
    shared: Arc<Shared>,
    server: Server,
    tls: Option<Server>,
}

fn router(shared: &Arc<Shared>) -> Router {
    Router::new()
        .fallback(route::serve)
        .with_state(shared.clone())
}

impl Aws {
    /// Serves `lake` on a free loopback port.
    pub async fn start(lake: Lake) -> io::Result<Self> {
        let shared = Shared::new(lake);
        let server = Server::start(router(&shared), None).await?;
        let tls = None;
        Ok(Self {
            shared,
            server,
            tls,
        })
    }

    /// Serves the account over TLS as well, and gives that port.
    pub async fn serve_tls(&mut self, cert_pem: &str, key_pem: &str) -> io::Result<u16> {
        let identity = Identity::from_pem(cert_pem, key_pem);
        let server = Server::start(router(&self.shared), Some(identity)).await?;
        Ok(self.tls.insert(server).address.port())
    }

    /// The endpoint of every service.
    pub fn url(&self) -> String {
        format!("http://{}", self.server.address)
    }

    /// The value for `AWS_CONTAINER_CREDENTIALS_FULL_URI`.
    pub fn container_credentials_url(&self) -> String {
        format!("{}{}", self.url(), route::CONTAINER_PATH)
    }

    /// The variables that point an AWS SDK here and nowhere else.
    pub fn env(&self) -> Vec<(&'static str, String)> {
        vec![
            ("AWS_ENDPOINT_URL", self.url()),
            ("AWS_ACCESS_KEY_ID", "sandbox".into()),
            ("AWS_SECRET_ACCESS_KEY", "sandbox-secret-key".into()),
            ("AWS_REGION", self.lake().region.clone()),
            ("AWS_EC2_METADATA_DISABLED", "true".into()),
        ]
    }

    /// The account's contents. Calls wait while the guard lives, so do not hold it across an `await`.
    pub fn lake(&self) -> MutexGuard<'_, Lake> {
        self.shared.lake.lock()
    }

    /// Delays every call.
    pub fn set_latency(&self, latency: Duration) {
        *self.shared.latency.lock() = latency;
    }

    /// Cuts every listing into pages of at most this many entries, whatever the client asks for.
    pub fn set_page_size(&self, entries: usize) {
        *self.shared.page_size.lock() = entries;
    }

    /// How often each operation was called, failures included.
    pub fn calls(&self) -> BTreeMap<String, u64> {
        self.shared.calls.lock().clone()
    }

    /// How often one operation was called.
    pub fn count(&self, operation: &str) -> u64 {
        self.shared.calls.lock().get(operation).map_or(0, |n| *n)
    }

    /// Starts the counts again.
    pub fn reset_calls(&self) {
        self.shared.calls.lock().clear();
    }

    /// Shows each call to `hook` as it arrives, in place of any earlier one. The lake is not locked
    /// meanwhile.
    pub fn on_call(&self, hook: impl FnMut(&Call) -> Option<AwsFault> + Send + 'static) {
        *self.shared.hook.lock() = Some(Box::new(hook));
    }

    /// Answers each query from its SQL.
    pub fn answer_with(&self, answer: impl Fn(&str) -> Answer + Send + Sync + 'static) {
        *self.shared.engine.lock() = Engine::Function(Arc::new(answer));
    }

    /// Runs each query on the Trino server at `url`, whose catalog `awsdatacatalog` is the default.
    pub fn forward_to_trino(&self, url: &str) {
        *self.shared.engine.lock() = Engine::Trino(url.trim_end_matches('/').into());
    }

    /// Makes the next `BatchGetQueryExecution` that asks for this id leave it unprocessed.
    pub fn leave_unprocessed(&self, id: &str) {
        self.shared.unprocessed.lock().insert(id.into());
    }

    /// Sets how long new temporary credentials last. The default is an hour.
    pub fn set_credential_lifetime(&self, lifetime: Duration) {
        self.shared.sessions.lock().lifetime = lifetime;
    }

    /// Expires all temporary credentials handed out so far.
    pub fn expire_credentials(&self) {
        self.shared.sessions.lock().expire_all();
    }
}
