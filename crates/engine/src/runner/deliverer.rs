//! The worker that delivers one cycle's records to one destination, at that destination's own pace.

use std::sync::Arc;
use std::time::Duration;

use athena_agent_model::Time;
use athena_agent_store::checkpoint::Topic;
use tokio::time::Instant;

use super::pipeline::{Event, Pipeline, Sink, retry_delays, sleep_until};
use super::{DeliveryReport, Mode};
use crate::delivery::{Delivery, Remainder};
use crate::{Counters, Error, error_chain};

/// In the middle of a collection, records gather for this long, so that batches are not tiny.
const GATHER_TIME: Duration = Duration::from_millis(500);

pub(super) struct Deliverer {
    pub pipeline: Arc<Pipeline>,
    pub sink: Arc<Sink>,
    /// Whether a delivery of this process has tried every refused record.
    pub has_tried_refused: bool,
}

impl Deliverer {
    /// With `starts_at_once`, it first sends what an earlier process left behind.
    pub async fn run(mut self, starts_at_once: bool) {
        let sink = self.sink.clone();
        let likes_small_batches = sink.destination.info().gather_time.is_zero();
        let mut delays = retry_delays();
        let mut next_at = (starts_at_once && !self.must_collect_first().await).then(Instant::now);
        loop {
            let was_failing = sink.error.lock().is_some();
            let news = async {
                sink.has_news.notified().await;
                tokio::time::sleep(GATHER_TIME).await;
            };
            let has_news = tokio::select! {
                () = sink.trigger.requested() => false,
                () = sleep_until(next_at) => false,
                () = news, if likes_small_batches && !was_failing => true,
            };
            let request = sink.trigger.take();
            // The collection could not even open the store, and has reported why.
            if request.is_some() && self.pipeline.connection.opened_store().await.is_none() {
                request.into_iter().for_each(|request| request.finish(()));
                continue;
            }
            let resend = request
                .as_ref()
                .is_some_and(|request| request.resend_to == Some(sink.destination.info().kind));
            let outcome = self.deliver(resend, has_news && request.is_none()).await;
            self.has_tried_refused |= matches!(outcome, Ok(_) | Err(Error::TooManyRefusals(_)));
            next_at = match &outcome {
                _ if self.pipeline.mode == Mode::Once => None,
                Ok(remainder) => {
                    delays = retry_delays();
                    let wait = |due_at: Time| {
                        (due_at - self.pipeline.connection.source.now())
                            .to_std()
                            .unwrap_or_default()
                    };
                    remainder.due_at.map(|due_at| Instant::now() + wait(due_at))
                }
                Err(_) => delays.next().map(|delay| Instant::now() + delay),
            };
            match request {
                Some(request) => request.finish(()),
                // A single run has one report, which follows its last delivery.
                None if self.pipeline.mode == Mode::Once => {}
                None if outcome.is_err() || was_failing => {
                    drop(self.pipeline.events.send(Event::Delivered))
                }
                None => {}
            }
        }
    }

    /// A restored store would overwrite newer numbers and edges. Its cycles are due at once.
    async fn must_collect_first(&self) -> bool {
        let connection = &self.pipeline.connection;
        let is_behind = connection.is_store_behind(&*self.sink.destination, self.pipeline.cycle);
        // The delivery reports any failure.
        is_behind.await.unwrap_or_default()
    }

    async fn deliver(&self, resend: bool, is_interim: bool) -> Result<Remainder, Error> {
        let pipeline = self.pipeline.clone();
        let destination = self.sink.destination.clone();
        let counters = Arc::<Counters>::default();
        let is_first_since_start = !self.has_tried_refused;
        let repeats = std::mem::take(&mut *self.sink.repeats.lock());
        let work = {
            let counters = counters.clone();
            async move {
                let connection = &pipeline.connection;
                let store = connection.store().await?;
                let gate = connection
                    .limits
                    .deliveries(&destination.info().key(), pipeline.cycle);
                let source = connection.source.clone();
                let delivery = Delivery {
                    destination,
                    origin: connection.origin().await?,
                    store,
                    checkpoints: connection.checkpoints.clone(),
                    counters,
                    collected_at: pipeline.collected_at.lock().unwrap_or_else(|| source.now()),
                    clock: Arc::new(move || source.now()),
                    is_first_since_start,
                    flush: pipeline.mode == Mode::Once,
                    is_interim,
                };
                if resend {
                    delivery.rewind(Topic::Metrics).await?;
                }
                if !repeats.is_empty() {
                    delivery.repeat_metrics(&repeats).await?;
                }
                gate.run(delivery.run(pipeline.cycle)).await
            }
        };
        let outcome = self.pipeline.guard(Instant::now(), work).await;
        let report = DeliveryReport {
            destination: self.sink.destination.info().name.clone(),
            counts: counters.counts(),
            waiting: match &outcome {
                Ok(remainder) => Some(remainder.refused),
                Err(Error::TooManyRefusals(count)) => Some(*count),
                Err(_) => None,
            },
            error: outcome.as_ref().err().map(|error| error_chain(error)),
        };
        *self.pipeline.delivered.lock() += report.counts;
        self.sink.error.lock().clone_from(&report.error);
        self.pipeline
            .observer
            .delivered(self.pipeline.cycle, &report);
        outcome
    }
}
