//! The policy around every ingestion request: concurrency, retries and deadlines.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use athena_agent_model::Time;
use backon::{BackoffBuilder, ExponentialBuilder};
use chrono::{DateTime, TimeDelta, Utc};
use prost::bytes::Bytes;
use prost_types::Timestamp;
use tokio::time::{Instant, Sleep, sleep, timeout};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use crate::synq::backend::Backend;
use crate::synq::dry_run::Printer;
use crate::synq::error::{Error, Kind};
use crate::synq::wire::{self, Method};

/// gRPC's usual limit, which counts the uncompressed message.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;
pub(crate) const CONCURRENCY: usize = 8;
/// Jitter makes each delay up to twice as long.
pub(crate) const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(5))
    .with_jitter()
    .without_max_times();
/// After this many failures in a row, it is more than a hiccup.
pub(crate) const FAILURES_WORTH_A_WARNING: usize = 4;
/// How far `state_at` is set back, as the backend's servers need not agree on the time.
const STATE_MARGIN: TimeDelta = TimeDelta::seconds(5);
/// 2022-01-02. The backend refuses a `state_at` before that year.
const EARLIEST_STATE: Time = DateTime::from_timestamp(1_641_081_600, 0).expect("in range");

/// One encoded request.
#[derive(Clone)]
pub(crate) struct Call {
    pub method: Method,
    pub body: Bytes,
    pub records: usize,
}

impl Call {
    /// Whether to halve it if it is refused as "exhausted", in case the cause is its size.
    ///
    /// A small object list waits instead: a crash between its halves would leave half a list.
    pub fn is_worth_splitting(&self) -> bool {
        self.records > 1 && (self.method != Method::Objects || self.body.len() > 256 << 10)
    }
}

/// How long a request may take.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    pub per_try: Duration,
    /// No further try is planned after this.
    pub in_all: Duration,
}

impl Default for Patience {
    fn default() -> Self {
        Self {
            per_try: Duration::from_secs(30),
            in_all: Duration::from_secs(110),
        }
    }
}

pub(crate) struct Transport {
    stack: BoxCloneSyncService<Call, (), Error>,
    /// None in a dry run.
    backend: Option<Arc<Backend>>,
    patience: Patience,
    bytes_sent: AtomicU64,
}

impl Transport {
    pub fn live(backend: Backend, patience: Patience) -> Self {
        let backend = Arc::new(backend);
        let target = backend.clone();
        let stack = ServiceBuilder::new()
            // Outermost, so that a request that backs off keeps its place and slows the others.
            .concurrency_limit(CONCURRENCY)
            .retry(Retries::new(patience))
            .map_err(move |error: BoxError| match error.downcast() {
                Ok(error) => *error,
                Err(_elapsed) => patience.exceeded(),
            })
            // Inside the retries, so that each try has its own deadline.
            .timeout(patience.per_try)
            .service_fn(move |call: Call| {
                let backend = target.clone();
                async move { backend.send(&call).await }
            });
        Self {
            stack: BoxCloneSyncService::new(stack),
            backend: Some(backend),
            patience,
            bytes_sent: AtomicU64::new(0),
        }
    }

    pub fn dry_run(out: impl Write + Send + 'static) -> Self {
        let printer = Arc::new(Printer::new(out));
        let print = move |call: Call| std::future::ready(printer.print(&call));
        Self {
            stack: BoxCloneSyncService::new(tower::service_fn(print)),
            backend: None,
            patience: Patience::default(),
            bytes_sent: AtomicU64::new(0),
        }
    }

    pub fn backend(&self) -> Option<&Backend> {
        self.backend.as_deref()
    }

    pub fn bytes_sent(&self) -> u64 {
        self.bytes_sent.load(Ordering::Relaxed)
    }

    pub async fn send(&self, call: Call) -> Result<(), Error> {
        let size = call.body.len();
        if size > MAX_MESSAGE_BYTES {
            let message = format!("{size} bytes are more than the backend's 4 MiB");
            return Err(Error::new(Kind::TooLarge, message));
        }
        self.stack.clone().oneshot(call).await?;
        self.bytes_sent.fetch_add(size as u64, Ordering::Relaxed);
        Ok(())
    }

    /// Sends no query logs for a made-up connection. Even a refusal of that comes after the token's check.
    pub async fn check(&self) -> Result<(), Error> {
        let Some(backend) = self.backend() else {
            return Ok(());
        };
        let call = Call {
            method: Method::QueryLogs,
            body: wire::history::envelope("athena-agent-check").into(),
            records: 0,
        };
        match timeout(self.patience.per_try, backend.send(&call)).await {
            Ok(Err(error)) if matches!(error.kind, Kind::Invalid | Kind::NotFound) => Ok(()),
            Ok(outcome) => outcome,
            Err(_elapsed) => Err(self.patience.exceeded()),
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
        let mut retries = Retries::new(self.patience);
        retries.start();
        loop {
            match backend.sign_in.session().await {
                Ok(session) => return Ok(session.now()),
                Err(error) => retries.pause_after(&error).ok_or(error)?.await,
            }
        }
    }
}

impl Patience {
    fn exceeded(self) -> Error {
        let message = format!("the backend gave no answer within {:?}", self.per_try);
        Error::new(Kind::Outage, message)
    }
}

/// Decides what is retried. Each request gets its own copy.
#[derive(Clone)]
struct Retries {
    budget: Duration,
    started: Option<Instant>,
    failures: usize,
}

impl Retries {
    fn new(patience: Patience) -> Self {
        Self {
            budget: patience.in_all,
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
            tracing::warn!(%error, "a request keeps failing; still trying");
        } else {
            tracing::debug!(%error, ?delay, "retrying a request");
        }
        Some(sleep(delay))
    }
}

impl tower::retry::Policy<Call, (), Error> for Retries {
    type Future = Sleep;

    fn retry(&mut self, call: &mut Call, outcome: &mut Result<(), Error>) -> Option<Sleep> {
        let error = outcome.as_ref().err()?;
        // If the cause is its size, no wait helps a batch. The caller splits it.
        if error.kind == Kind::Exhausted && self.failures > 0 && call.is_worth_splitting() {
            return None;
        }
        self.pause_after(error)
    }

    fn clone_request(&mut self, call: &Call) -> Option<Call> {
        self.start();
        Some(call.clone())
    }
}
