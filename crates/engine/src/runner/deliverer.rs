//! The worker that delivers one cycle's records to one destination, at that destination's own pace.

use std::sync::Arc;
use std::time::Duration;

use athena_agent_model::Time;
use athena_agent_store::checkpoint::Topic;
use tokio::time::Instant;

use super::lane::{Event, Lane, Outlet, retry_delays, sleep_until};
use super::{DeliveryReport, Mode};
use crate::delivery::{Delivery, Remainder};
use crate::{Counters, Error, error_chain};

/// In the middle of a collection, records gather for this long, so that batches are not tiny.
const GATHER_TIME: Duration = Duration::from_millis(500);

pub(super) struct Deliverer {
    pub lane: Arc<Lane>,
    pub outlet: Arc<Outlet>,
    pub started_at: Time,
}

impl Deliverer {
    /// With `starts_at_once`, it first sends what an earlier process left behind.
    pub async fn run(self, starts_at_once: bool) {
        let outlet = &*self.outlet;
        let likes_small_batches = outlet.destination.info().gather_time.is_zero();
        let mut delays = retry_delays();
        let mut next_at = starts_at_once.then(Instant::now);
        loop {
            let was_failing = outlet.error.lock().is_some();
            let news = async {
                outlet.has_news.notified().await;
                tokio::time::sleep(GATHER_TIME).await;
            };
            tokio::select! {
                () = outlet.trigger.requested() => {}
                () = sleep_until(next_at) => {}
                () = news, if likes_small_batches && !was_failing => {}
            }
            let request = outlet.trigger.take();
            // The collection could not even open the store, and has reported why.
            if request.is_some() && self.lane.connection.opened_store().await.is_none() {
                request.into_iter().for_each(|request| request.finish(()));
                continue;
            }
            let resend = request
                .as_ref()
                .is_some_and(|request| request.resend_to == Some(outlet.destination.info().kind));
            let outcome = self.deliver(resend).await;
            next_at = match &outcome {
                _ if self.lane.mode == Mode::Once => None,
                Ok(remainder) => {
                    delays = retry_delays();
                    let wait = |due_at: Time| {
                        (due_at - self.lane.connection.source.now())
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
                None if self.lane.mode == Mode::Once => {}
                None if outcome.is_err() || was_failing => {
                    drop(self.lane.events.send(Event::Delivered))
                }
                None => {}
            }
        }
    }

    async fn deliver(&self, resend: bool) -> Result<Remainder, Error> {
        let lane = self.lane.clone();
        let destination = self.outlet.destination.clone();
        let counters = Arc::<Counters>::default();
        let started_at = self.started_at;
        let repeats = std::mem::take(&mut *self.outlet.repeats.lock());
        let work = {
            let counters = counters.clone();
            async move {
                let connection = &lane.connection;
                let store = connection.store().await?;
                let gate = connection
                    .limits
                    .deliveries(&destination.info().key(), lane.cycle);
                let source = connection.source.clone();
                let delivery = Delivery {
                    destination,
                    origin: connection.origin().await?,
                    store,
                    checkpoints: connection.checkpoints.clone(),
                    counters,
                    collected_at: lane.collected_at.lock().unwrap_or_else(|| source.now()),
                    clock: Arc::new(move || source.now()),
                    started_at,
                    flush: lane.mode == Mode::Once,
                };
                if resend {
                    delivery.rewind(Topic::Metrics).await?;
                }
                if !repeats.is_empty() {
                    delivery.repeat_metrics(&repeats).await?;
                }
                gate.run(delivery.run(lane.cycle)).await
            }
        };
        let outcome = self.lane.guard(Instant::now(), work).await;
        let report = DeliveryReport {
            destination: self.outlet.destination.info().name.clone(),
            counts: counters.counts(),
            waiting: outcome.as_ref().map_or(0, |remainder| remainder.refused),
            error: outcome.as_ref().err().map(|error| error_chain(error)),
        };
        *self.lane.delivered.lock() += report.counts;
        self.outlet.error.lock().clone_from(&report.error);
        self.lane.observer.delivered(self.lane.cycle, &report);
        outcome
    }
}
