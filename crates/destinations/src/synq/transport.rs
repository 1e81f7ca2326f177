//! The policy around every ingestion request: concurrency, retries and deadlines.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use athena_agent_engine::error_chain;
use athena_agent_model::Time;
use backon::{BackoffBuilder, ExponentialBuilder};
use chrono::{DateTime, TimeDelta, Utc};
use prost_types::Timestamp;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, Sleep, sleep, timeout};
use tower::util::BoxCloneSyncService;
use tower::{ServiceBuilder, ServiceExt};

use super::backend::Backend;
use super::dry_run::Printer;
use super::error::{Error, Kind};
use super::request::{Method, Request, run_blocking};
use super::wire;

/// The most requests in flight, and the most deliveries that hold a page of records.
const CONCURRENCY: usize = 8;
/// A try gets its time once more for each so many bytes of its request.
const BYTES_PER_TRY_TIMEOUT: usize = 8 << 20;
/// Jitter makes each delay up to twice as long.
pub(crate) const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(5))
    .with_jitter()
    .without_max_times();
/// After this many failures in a row, the failure is logged as a warning.
pub(crate) const FAILURES_WORTH_A_WARNING: usize = 4;
/// How far `state_at` is set back, as the backend's servers need not agree on the time.
const STATE_MARGIN: TimeDelta = TimeDelta::seconds(5);
/// 2022-01-02. The backend refuses a `state_at` before that year.
const EARLIEST_STATE: Time = DateTime::from_timestamp(1_641_081_600, 0).expect("in range");

/// The waits that tests shorten.
#[derive(Clone, Copy)]
pub(crate) struct Timing {
    pub try_timeout: Duration,
    /// No further try is planned after this.
    pub retry_timeout: Duration,
    pub hello_interval: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            try_timeout: Duration::from_secs(30),
            retry_timeout: Duration::from_secs(110),
            hello_interval: Duration::from_secs(120),
        }
    }
}

enum Target {
    Live {
        backend: Arc<Backend>,
        /// The backend, within the limit on concurrency and the retries.
        service: BoxCloneSyncService<Request, (), Error>,
    },
    DryRun(Arc<Printer>),
}

pub(crate) struct Transport {
    pub timing: Timing,
    /// Asks the task stream to send `Hello` again now.
    pub hello_is_stale: tokio::sync::Notify,
    target: Target,
    pages_in_memory: Semaphore,
    bytes_sent: AtomicU64,
}

impl Transport {
    pub fn live(backend: Backend, timing: Timing) -> Self {
        let backend = Arc::new(backend);
        let shared = backend.clone();
        let service = ServiceBuilder::new()
            // Outermost, so that a request that backs off keeps its place and slows the others.
            .concurrency_limit(CONCURRENCY)
            .retry(Retries::new(timing))
            .service_fn(move |request: Request| {
                let backend = shared.clone();
                async move { try_once(&backend, &request, timing).await }
            });
        let service = BoxCloneSyncService::new(service);
        Self::new(Target::Live { backend, service }, timing)
    }

    pub fn dry_run(out: impl Write + Send + 'static) -> Self {
        Self::new(Target::DryRun(Printer::new(out).into()), Timing::default())
    }

    fn new(target: Target, timing: Timing) -> Self {
        Self {
            timing,
            hello_is_stale: tokio::sync::Notify::new(),
            target,
            pages_in_memory: Semaphore::new(CONCURRENCY),
            bytes_sent: AtomicU64::new(0),
        }
    }

    /// `None` in a dry run.
    pub fn backend(&self) -> Option<&Backend> {
        match &self.target {
            Target::Live { backend, .. } => Some(backend),
            Target::DryRun(_) => None,
        }
    }

    /// Hold this while records are in memory. It keeps a slow backend from piling up a page for each
    /// topic of each connection.
    pub async fn reserve_memory(&self) -> SemaphorePermit<'_> {
        self.pages_in_memory
            .acquire()
            .await
            .expect("it is never closed")
    }

    pub fn bytes_sent(&self) -> u64 {
        self.bytes_sent.load(Ordering::Relaxed)
    }

    pub async fn send(&self, request: Request) -> Result<(), Error> {
        let size = request.size;
        match &self.target {
            Target::Live { service, .. } => service.clone().oneshot(request).await?,
            Target::DryRun(printer) => {
                let printer = printer.clone();
                let message = request.message().await?;
                run_blocking(move || printer.print_request(request.method, &message)).await??;
            }
        }
        self.bytes_sent.fetch_add(size as u64, Ordering::Relaxed);
        Ok(())
    }

    /// As [`Self::send`]. The inner error is a refusal that a request with fewer records might escape.
    pub async fn offer(&self, request: Request) -> Result<Result<(), Error>, Error> {
        let has_records = request.records > 0;
        let is_worth_splitting = request.is_worth_splitting();
        let Err(error) = self.send(request).await else {
            return Ok(Ok(()));
        };
        match error.kind {
            Kind::Invalid | Kind::TooLarge if has_records => Ok(Err(error)),
            // It may be a quota, so it is never held against a single record.
            Kind::Exhausted if is_worth_splitting => Ok(Err(error)),
            _ => Err(self.after_envelope_failure(error)),
        }
    }

    /// Sends a request without records.
    pub async fn send_empty(&self, method: Method, envelope: Vec<u8>) -> Result<(), Error> {
        self.offer(Request::new(method, envelope, Vec::new()).await?)
            .await?
    }

    fn after_envelope_failure(&self, error: Error) -> Error {
        // A likely cause is `state_at`, and the next sign-in reads the backend's clock anew.
        if let (Kind::Invalid, Some(backend)) = (error.kind, self.backend()) {
            backend.sign_in.forget();
        }
        error
    }

    /// Prints an encoded message of the task stream, if this is a dry run.
    pub async fn print_stream_message(&self, message: Vec<u8>) -> Result<(), Error> {
        let Target::DryRun(printer) = &self.target else {
            return Ok(());
        };
        let printer = printer.clone();
        run_blocking(move || printer.print_stream_message(&message)).await?
    }

    /// Sends an empty batch of query logs for a made-up connection. The backend checks the token
    /// first, so a refusal of that connection also shows that the token is good.
    pub async fn check(&self) -> Result<(), Error> {
        let Some(backend) = self.backend() else {
            return Ok(());
        };
        let envelope = wire::query::envelope("athena-agent-check");
        let request = Request::new(Method::QueryLogs, envelope, Vec::new()).await?;
        match try_once(backend, &request, self.timing).await {
            Err(error) if matches!(error.kind, Kind::Invalid | Kind::NotFound) => Ok(()),
            outcome => outcome,
        }
    }

    /// A little before `time`, and within what the backend accepts whatever this host's clock says.
    pub async fn state_at(&self, time: Time) -> Result<Timestamp, Error> {
        let now = self.now().await?;
        let is_plausible = (EARLIEST_STATE..now).contains(&time);
        let time = if is_plausible { time } else { now };
        Ok(wire::timestamp(time - STATE_MARGIN))
    }

    async fn now(&self) -> Result<Time, Error> {
        let Some(backend) = self.backend() else {
            return Ok(Utc::now());
        };
        let mut retries = Retries::new(self.timing);
        retries.start();
        loop {
            match backend.sign_in.session().await {
                Ok(session) => return Ok(session.now()),
                Err(error) => retries.pause_after(&error).ok_or(error)?.await,
            }
        }
    }
}

async fn try_once(backend: &Backend, request: &Request, timing: Timing) -> Result<(), Error> {
    let allowed = timing.try_timeout * (1 + request.size / BYTES_PER_TRY_TIMEOUT) as u32;
    timeout(allowed, backend.send(request))
        .await
        .unwrap_or_else(|_| {
            let message = format!("the backend gave no answer within {allowed:?}");
            Err(Error::new(Kind::Outage, message))
        })
}

/// Decides what is retried. Each request gets its own copy.
#[derive(Clone)]
struct Retries {
    budget: Duration,
    started: Option<Instant>,
    failures: usize,
}

impl Retries {
    fn new(timing: Timing) -> Self {
        Self {
            budget: timing.retry_timeout,
            started: None,
            failures: 0,
        }
    }

    fn start(&mut self) {
        self.started.get_or_insert_with(Instant::now);
    }

    fn pause_after(&mut self, error: &Error) -> Option<Sleep> {
        if !error.is_transient() || self.started?.elapsed() >= self.budget {
            return None;
        }
        let delay = BACKOFF.build().nth(self.failures)?;
        self.failures += 1;
        if self.failures == FAILURES_WORTH_A_WARNING {
            tracing::warn!(
                error = error_chain(error),
                "a request keeps failing; still trying"
            );
        } else {
            tracing::debug!(error = error_chain(error), ?delay, "retrying a request");
        }
        Some(sleep(delay))
    }
}

impl tower::retry::Policy<Request, (), Error> for Retries {
    type Future = Sleep;

    fn retry(&mut self, request: &mut Request, outcome: &mut Result<(), Error>) -> Option<Sleep> {
        let error = outcome.as_ref().err()?;
        // Waiting does not help if the cause is its size, so the caller splits it instead.
        if error.kind == Kind::Exhausted && self.failures > 0 && request.is_worth_splitting() {
            return None;
        }
        self.pause_after(error)
    }

    fn clone_request(&mut self, request: &Request) -> Option<Request> {
        self.start();
        Some(request.clone())
    }
}
