//! What the workers of one cycle share.

use std::sync::Arc;
use std::time::Duration;

use athena_agent_model::{TableName, Time};
use athena_agent_store::Cycle;
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span};

use super::trigger::{Request, Ticket, Trigger};
use super::{Mode, Observer, Report};
use crate::delivery::Destination;
use crate::{Connection, Counters, Counts, Error};

/// One cycle of one connection: a collector, a delivery for each destination, and a reporter.
pub(super) struct Pipeline {
    pub cycle: Cycle,
    pub connection: Arc<Connection>,
    pub mode: Mode,
    pub observer: Arc<dyn Observer>,
    pub span: Span,
    pub trigger: Trigger<Report>,
    pub sinks: Vec<Arc<Sink>>,
    /// When the latest collection began.
    pub collected_at: Mutex<Option<Time>>,
    /// Whether the latest collection failed. It is sent each time that one ends.
    pub has_failed: watch::Sender<bool>,
    /// What the deliveries have done since the last report.
    pub delivered: Mutex<Counts>,
    pub events: mpsc::UnboundedSender<Event>,
}

/// One destination's part of a [`Pipeline`].
pub(super) struct Sink {
    pub destination: Arc<dyn Destination>,
    /// Asks for the delivery that ends a run.
    pub trigger: Trigger<()>,
    /// Tells of new records in the middle of a collection.
    pub has_news: Notify,
    /// The tables whose numbers the next delivery sends, changed or not.
    pub repeats: Mutex<Vec<TableName>>,
    /// Why the last delivery failed.
    pub error: Mutex<Option<String>>,
}

/// What the reporter is told.
pub(super) enum Event {
    /// A collection has ended, and each destination has been asked to deliver it.
    Collected {
        request: Request<Report>,
        started: Instant,
        report: Report,
        deliveries: Vec<Ticket<()>>,
    },
    /// A delivery that was not part of a run has failed, or has mended a failure.
    Delivered,
}

/// A collection that has begun.
pub(super) struct Attempt {
    pub request: Request<Report>,
    pub started: Instant,
    pub counters: Arc<Counters>,
}

impl Pipeline {
    /// Begins the run that was asked for, if one was.
    pub fn begin(&self) -> Option<Attempt> {
        let request = self.trigger.take()?;
        self.observer.collecting(self.cycle);
        Some(Attempt {
            request,
            started: Instant::now(),
            counters: Arc::default(),
        })
    }

    /// Lets each destination deliver what has been stored so far.
    pub fn announce_news(&self) {
        self.sinks
            .iter()
            .for_each(|sink| sink.has_news.notify_one());
    }

    /// Ends a collection. Whatever it stored is delivered, even if it failed.
    pub fn finish(&self, attempt: Attempt, mut report: Report) {
        self.observer.collected(self.cycle, report.error.as_deref());
        self.has_failed.send_replace(report.error.is_some());
        report.counts += attempt.counters.counts();
        let deliveries = self
            .sinks
            .iter()
            .map(|sink| sink.trigger.request(attempt.request.resend_to))
            .collect();
        _ = self.events.send(Event::Collected {
            request: attempt.request,
            started: attempt.started,
            report,
            deliveries,
        });
    }

    /// Asks for another run after each collection that fails, with growing waits, until one works.
    pub async fn retry_failed_collections(self: Arc<Self>) {
        let mut has_failed = self.has_failed.subscribe();
        has_failed.mark_changed();
        let mut delays = retry_delays();
        let mut retry_at = None;
        loop {
            tokio::select! {
                Ok(()) = has_failed.changed() => {
                    retry_at = None;
                    if *has_failed.borrow() {
                        retry_at = delays.next().map(|delay| Instant::now() + delay);
                    } else {
                        delays = retry_delays();
                    }
                }
                () = sleep_until(retry_at) => {
                    retry_at = None;
                    self.trigger.request(None);
                }
            }
        }
    }

    /// Runs `work` until the deadline, in a task of its own, so that even a panic costs only this run.
    pub async fn guard<T: Send + 'static>(
        &self,
        started: Instant,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let deadline = self.connection.settings.deadline;
        let task =
            AbortOnDropHandle::new(tokio::spawn(Box::pin(work).instrument(self.span.clone())));
        match tokio::time::timeout_at(started + deadline, task).await {
            Ok(done) => done.unwrap_or(Err(Error::Internal)),
            Err(_) => Err(Error::Deadline(deadline)),
        }
    }
}

/// The waits between the tries of a collection or delivery that keeps failing, whatever its schedule.
pub(super) fn retry_delays() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_secs(30))
        .with_max_delay(Duration::from_mins(30))
        .with_jitter()
        .without_max_times()
        .build()
}

/// Waits until `time`, or for ever if there is none.
pub(super) async fn sleep_until(time: Option<Instant>) {
    match time {
        Some(time) => tokio::time::sleep_until(time).await,
        None => std::future::pending().await,
    }
}
