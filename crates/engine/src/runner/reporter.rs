//! The worker that sums a run up once every destination has had its turn.
//!
//! It waits for the destinations so that the collector need not.

use std::sync::Arc;

use athena_agent_store::CollectionTimes;
use futures::future::join_all;
use itertools::Itertools;
use tokio::sync::mpsc;

use super::pipeline::{Event, Pipeline};
use super::trigger::Ticket;
use super::{Mode, Report};
use crate::{Counts, Error, error_chain};

pub(super) struct Reporter {
    pub pipeline: Arc<Pipeline>,
}

impl Reporter {
    pub async fn run(self, mut events: mpsc::UnboundedReceiver<Event>) {
        let mut last_collection = None;
        while let Some(event) = events.recv().await {
            let Event::Collected {
                request,
                started,
                report,
                deliveries,
            } = event
            else {
                if let Some(report) = self.without_collection(last_collection.clone()).await {
                    self.finish(report).await;
                }
                continue;
            };
            last_collection = Some(report.clone());
            join_all(deliveries.into_iter().map(Ticket::outcome)).await;
            let duration = started.elapsed();
            request.finish(self.finish(Report { duration, ..report }).await);
        }
    }

    /// The last collection, as the base of a report on deliveries alone. `None` if the next run will tell.
    async fn without_collection(&self, last: Option<Report>) -> Option<Report> {
        if let Some(last) = last {
            let counts = Counts {
                unreadable: last.counts.unreadable,
                ..Counts::default()
            };
            return last.error.is_none().then_some(Report { counts, ..last });
        }
        // An earlier process collected it.
        let times = self
            .pipeline
            .connection
            .opened_store()
            .await?
            .read(|store| store.singleton::<CollectionTimes>())
            .await
            .ok()?;
        let began = *times.began.get(&self.pipeline.cycle)?;
        Some(Report {
            began,
            ..Report::default()
        })
    }

    async fn finish(&self, mut report: Report) -> Report {
        let pipeline = &*self.pipeline;
        report.counts += std::mem::take(&mut *pipeline.delivered.lock());
        let failures = pipeline.sinks.iter().filter_map(|sink| {
            let error = sink
                .error
                .lock()
                .clone()
                .filter(|error| Some(error) != report.error.as_ref())?;
            Some(format!("{}: {error}", sink.destination.info().name))
        });
        report.error = Some(report.error.iter().cloned().chain(failures).join("; "))
            .filter(|errors| !errors.is_empty());
        if report.error.is_none() {
            let saved = pipeline
                .connection
                .checkpoints
                .update(|checkpoint| checkpoint.finish(pipeline.cycle, report.began))
                .await;
            report.error = saved.err().map(|error| error_chain(&error));
        }
        if let Err(error) = self.tidy().await {
            tracing::debug!("{}", error_chain(&error));
        }
        pipeline.span.in_scope(|| report.log());
        pipeline.observer.finished(pipeline.cycle, &report);
        report
    }

    /// A daemon gives back its descriptors and memory between cycles.
    async fn tidy(&self) -> Result<(), Error> {
        let connection = &self.pipeline.connection;
        let Some(store) = connection.opened_store().await else {
            return Ok(());
        };
        let source = connection.source.clone();
        let is_daemon = self.pipeline.mode == Mode::Daemon;
        let tidy = move |store: &athena_agent_store::Store| {
            source.tidy(store)?;
            if is_daemon {
                store.close();
            }
            Ok(())
        };
        Ok(store.run(tidy).await?)
    }
}
