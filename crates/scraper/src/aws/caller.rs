//! Makes one AWS call: within the limits, counted, and retried while that can help.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::result::SdkError;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;
use backon::{BackoffBuilder, ExponentialBuilder};
use governor::DefaultDirectRateLimiter;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::breaker::CircuitBreaker;
use super::classify::classify;
use super::limit::AdaptiveLimit;
use super::network::with_reply_length;
use super::page_budget::{PageBudget, PageReservation};
use super::throttling::{Outcomes, ThrottledCall};
use super::{Meter, Operation};
use crate::{Error, ErrorKind, S3Url, Shared};

const FIRST_DELAY: Duration = Duration::from_millis(50);
const LONGEST_DELAY: Duration = Duration::from_secs(10);
/// Throttles are not counted here: see [`ThrottledCall`].
const RETRIES_OF_FAULTS: u32 = 7;

/// One attempt at a call, as the SDK's `send` gives it. It must not borrow, since it runs as a task.
pub(crate) trait Attempt:
    Future<Output = Result<Self::Reply, SdkError<Self::Failure, HttpResponse>>> + Send + 'static
{
    type Reply: Send + 'static;
    type Failure: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static;
}

impl<F, T, E> Attempt for F
where
    F: Future<Output = Result<T, SdkError<E, HttpResponse>>> + Send + 'static,
    T: Send + 'static,
    E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
{
    type Reply = T;
    type Failure = E;
}

/// Makes the calls of one connection. Clones share their limits.
#[derive(Clone)]
pub(crate) struct Caller(Arc<Inner>);

struct Inner {
    concurrency: usize,
    services: BTreeMap<&'static str, Arc<AdaptiveLimit>>,
    buckets: Mutex<HashMap<String, Arc<Bucket>>>,
    outcomes: Mutex<BTreeMap<Operation, Outcomes>>,
    process_slots: Arc<Semaphore>,
    pages: Arc<PageBudget>,
    meter: Arc<Meter>,
}

/// S3 throttles and fails by bucket, so one bucket's trouble must not hold back the others.
struct Bucket {
    limit: AdaptiveLimit,
    breaker: CircuitBreaker,
}

/// What a call is about. All its attempts share it.
struct Call {
    operation: Operation,
    object: String,
    service: Arc<AdaptiveLimit>,
    /// For S3: the bucket, and the key or prefix.
    place: Option<(Arc<Bucket>, String)>,
    /// Whether its reply counts against the [`PageBudget`].
    is_page: bool,
}

enum Failure {
    Answered(Error),
    /// Nothing was sent, and trying again is of no use.
    Refused(Error),
}

impl Caller {
    pub fn new(concurrency: usize, shared: &Shared) -> Self {
        let limit = || Arc::new(AdaptiveLimit::new(concurrency));
        let services = Operation::ALL
            .iter()
            .map(|operation| (operation.service(), limit()));
        Self(Arc::new(Inner {
            concurrency,
            services: services.collect(),
            buckets: Mutex::default(),
            outcomes: Mutex::default(),
            process_slots: shared.network.call_slots(concurrency),
            pages: shared.network.pages.clone(),
            meter: shared.meter.clone(),
        }))
    }

    /// Sends what `send` builds. `object` names the thing read, for errors.
    pub async fn call<A: Attempt>(
        &self,
        operation: Operation,
        object: &(dyn Display + Sync),
        send: impl Fn() -> A,
    ) -> Result<A::Reply, Error> {
        let call = self.describe(operation, object);
        Ok(self.retry(call, None, send).await?.0)
    }

    /// As [`Self::call`], for a page of tables. Keep the reservation for as long as the page is in use.
    pub async fn call_for_page<A: Attempt>(
        &self,
        operation: Operation,
        object: &(dyn Display + Sync),
        send: impl Fn() -> A,
    ) -> Result<(A::Reply, PageReservation), Error> {
        let mut call = self.describe(operation, object);
        call.is_page = true;
        self.retry(call, None, send).await
    }

    /// As [`Self::call`], with each attempt held to a rate. It waits for that without a slot.
    pub async fn call_at_rate<A: Attempt>(
        &self,
        operation: Operation,
        object: &(dyn Display + Sync),
        rate: &DefaultDirectRateLimiter,
        send: impl Fn() -> A,
    ) -> Result<A::Reply, Error> {
        let call = self.describe(operation, object);
        Ok(self.retry(call, Some(rate), send).await?.0)
    }

    /// As [`Self::call`], for a key or prefix in S3.
    pub async fn call_bucket<A: Attempt>(
        &self,
        operation: Operation,
        url: &S3Url,
        send: impl Fn() -> A,
    ) -> Result<A::Reply, Error> {
        let mut call = self.describe(operation, &url.bucket_url());
        call.place = Some((self.bucket(&url.bucket), url.key.clone()));
        Ok(self.retry(call, None, send).await?.0)
    }

    fn describe(&self, operation: Operation, object: &dyn Display) -> Call {
        Call {
            operation,
            object: object.to_string(),
            service: self.0.services[operation.service()].clone(),
            place: None,
            is_page: false,
        }
    }

    fn bucket(&self, name: &str) -> Arc<Bucket> {
        let new = || {
            Arc::new(Bucket {
                limit: AdaptiveLimit::new(self.0.concurrency),
                breaker: CircuitBreaker::default(),
            })
        };
        self.0
            .buckets
            .lock()
            .entry(name.to_owned())
            .or_insert_with(new)
            .clone()
    }

    async fn retry<A: Attempt>(
        &self,
        call: Call,
        rate: Option<&DefaultDirectRateLimiter>,
        send: impl Fn() -> A,
    ) -> Result<(A::Reply, PageReservation), Error> {
        let call = Arc::new(call);
        let mut delays = ExponentialBuilder::new()
            .with_min_delay(FIRST_DELAY)
            .with_max_delay(LONGEST_DELAY)
            .with_jitter()
            .without_max_times()
            .build();
        let operation = call.operation.name();
        let began = Instant::now();
        let mut faults = 0;
        let mut throttled: Option<ThrottledCall> = None;
        let mut has_warned = false;
        loop {
            call.check_breaker()?;
            if let Some(rate) = rate {
                rate.until_ready().await;
            }
            let error = match self.spawn(&call, throttled, &send).await {
                Ok(reply) => return Ok(reply),
                Err(Failure::Refused(error)) => return Err(error),
                Err(Failure::Answered(error)) => error,
            };
            match error.kind() {
                ErrorKind::Unavailable if faults < RETRIES_OF_FAULTS => faults += 1,
                ErrorKind::Throttled => {
                    let mut outcomes = self.0.outcomes.lock();
                    let outcomes = outcomes.entry(call.operation).or_default();
                    let so_far = outcomes.record_throttle(began, throttled);
                    if so_far.should_give_up(outcomes) {
                        return Err(
                            error.with_note("AWS keeps throttling it while other calls succeed")
                        );
                    }
                    throttled = Some(so_far);
                }
                _ => return Err(error),
            }
            call.check_breaker()?;
            let delay = delays.next().unwrap_or(LONGEST_DELAY);
            // Not the error's text: its object may be named by a failed query, and be a mistyped literal.
            tracing::debug!(operation, cause = ?error.kind(), ?delay, "trying again");
            if delay >= LONGEST_DELAY && !has_warned {
                has_warned = true;
                tracing::warn!("AWS keeps throttling {operation}, and the agent keeps waiting");
            }
            tokio::time::sleep(delay).await;
        }
    }

    /// Runs an attempt as a task of its own. Otherwise a caller that stops polling, as a stream's
    /// slow consumer does, would keep slots that every other connection needs.
    async fn spawn<A: Attempt>(
        &self,
        call: &Arc<Call>,
        throttled: Option<ThrottledCall>,
        send: impl Fn() -> A,
    ) -> Result<(A::Reply, PageReservation), Failure> {
        // The SDK's futures are large: keep them out of their callers'.
        let attempt = self
            .clone()
            .attempt(call.clone(), throttled, Box::pin(send()));
        let task = AbortOnDropHandle::new(tokio::spawn(attempt.in_current_span()));
        task.await.unwrap_or_else(|_| {
            let cause = format_args!("{} was interrupted", call.operation.name());
            Err(Failure::Refused(Error::new(
                ErrorKind::Unavailable,
                &call.object,
                cause,
            )))
        })
    }

    async fn attempt<A: Attempt>(
        self,
        call: Arc<Call>,
        throttled: Option<ThrottledCall>,
        request: A,
    ) -> Result<(A::Reply, PageReservation), Failure> {
        // Before any slot, since the holders of pages need slots to finish with them.
        let page = match call.is_page {
            true => self.0.pages.reserve().await,
            false => PageReservation::default(),
        };
        // The narrowest limit comes first, so that a wait for it takes nothing from other calls.
        let (adaptive_slot, _service_slot) = match &call.place {
            Some((bucket, _)) => (
                bucket.limit.acquire().await,
                Some(call.service.acquire().await),
            ),
            None => (call.service.acquire().await, None),
        };
        let _process_slot = self.0.process_slots.acquire().await;
        call.check_breaker().map_err(Failure::Refused)?;

        let started = Instant::now();
        self.0.meter.called(call.operation);
        let (reply, length) = with_reply_length(request).await;
        let reply = reply.map_err(|error| classify(call.operation, &call.object, error));
        if let Some((bucket, key)) = &call.place {
            bucket.breaker.record(key, started, reply.as_ref().err());
        }

        let mut outcomes = self.0.outcomes.lock();
        let outcomes = outcomes.entry(call.operation).or_default();
        match &reply {
            Ok(_) => {
                adaptive_slot.succeeded();
                page.correct(length);
                outcomes.record_success(started, throttled.is_some());
            }
            Err(error) if error.kind() == ErrorKind::Throttled => {
                self.0.meter.throttled(call.operation);
                if !throttled.is_some_and(|throttled| throttled.is_alone(outcomes)) {
                    adaptive_slot.throttled();
                }
            }
            Err(_) => {}
        }
        Ok((reply.map_err(Failure::Answered)?, page))
    }
}

impl Call {
    fn check_breaker(&self) -> Result<(), Error> {
        match &self.place {
            Some((bucket, key)) => bucket.breaker.check(key),
            None => Ok(()),
        }
    }
}
