//! The workers that collect: one for tables, whose listing two cycles share, and one for history.

use std::sync::Arc;

use athena_agent_model::{Scope, Time};
use athena_agent_store::{CollectionTimes, Cycle};
use futures::future::{Fuse, FusedFuture, FutureExt};
use tokio::sync::{mpsc, oneshot, watch};

use super::Report;
use super::pipeline::{Attempt, Pipeline};
use crate::collection::Collection;
use crate::metrics::TableLocks;
use crate::{Counters, Error, catalog, error_chain, history, metrics, retention, versions};

/// Asks for the tables within a filter to be read now.
pub(super) struct PartialListing {
    pub within: Scope,
    pub counters: Arc<Counters>,
    pub reply: oneshot::Sender<Result<Collection, Error>>,
}

/// Runs one listing at a time, so that an older definition never replaces a newer one.
pub(super) struct TableCollector {
    pub catalog: Arc<Pipeline>,
    pub metrics: Arc<Pipeline>,
    pub locks: Arc<TableLocks>,
    pub partial_listings: mpsc::Receiver<PartialListing>,
    /// Held while cycles are asked for together.
    pub requesting: Arc<parking_lot::Mutex<()>>,
    /// False from when history is asked for together with a listing, until a listing has ended.
    pub is_idle: watch::Sender<bool>,
}

impl TableCollector {
    pub async fn run(mut self) {
        let mut measuring = Fuse::terminated();
        loop {
            tokio::select! {
                () = &mut measuring => {}
                () = self.catalog.trigger.requested() => {}
                () = self.metrics.trigger.requested(), if measuring.is_terminated() => {}
                Some(partial) = self.partial_listings.recv() => self.list_some(partial).await,
            }
            let (catalog, metrics) = {
                let _together = self.requesting.lock();
                (
                    self.catalog.begin(),
                    measuring
                        .is_terminated()
                        .then(|| self.metrics.begin())
                        .flatten(),
                )
            };
            let listed = match (&catalog, &metrics) {
                (Some(attempt), _) => list(&self.catalog, attempt, true).await,
                (None, Some(attempt)) => list(&self.metrics, attempt, false).await,
                (None, None) => continue,
            };
            self.is_idle.send_replace(true);
            if let Some(attempt) = metrics {
                let mut report = listed.report.clone();
                // The listing's problems are those of both cycles.
                report.counts.unreadable = catalog
                    .as_ref()
                    .map_or(0, |attempt| attempt.counters.counts().unreadable);
                let work = measure(
                    self.metrics.clone(),
                    attempt,
                    listed.collection,
                    report,
                    self.locks.clone(),
                );
                measuring = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(work))
                    .map(drop)
                    .fuse();
            }
            if let Some(attempt) = catalog {
                *self.catalog.collected_at.lock() = Some(listed.report.began);
                self.catalog.finish(attempt, listed.report);
            }
        }
    }

    async fn list_some(&self, partial: PartialListing) {
        let PartialListing {
            within,
            counters,
            mut reply,
        } = partial;
        let connection = self.metrics.connection.clone();
        let work = async move {
            let collection = Collection::begin(&connection, &counters).await?;
            catalog::list_some(&collection, within).await?;
            Ok(collection)
        };
        tokio::select! {
            listed = self.metrics.guard(tokio::time::Instant::now(), work) => drop(reply.send(listed)),
            () = reply.closed() => {}
        }
    }
}

struct Listed {
    /// `None` if the listing failed.
    collection: Option<Collection>,
    report: Report,
}

async fn list(pipeline: &Arc<Pipeline>, attempt: &Attempt, is_for_catalog: bool) -> Listed {
    let source = pipeline.connection.source.clone();
    let databases = async move { source.databases().await }.boxed().shared();
    let meanwhile = databases.clone().map(drop);
    let work = move |collection: Collection| {
        let databases = databases.clone();
        async move {
            catalog::list_all(&collection, databases.await?).await?;
            if is_for_catalog {
                catalog::publish(&collection).await?;
                record_collected(&collection, Cycle::Catalog).await?;
                collection.store.start_folding();
            }
            Ok(())
        }
    };
    let outcome = collect(pipeline, attempt, meanwhile, work).await;
    Listed {
        report: report_of(pipeline, attempt, &outcome),
        collection: outcome.ok(),
    }
}

async fn measure(
    pipeline: Arc<Pipeline>,
    attempt: Attempt,
    listed: Option<Collection>,
    mut report: Report,
    locks: Arc<TableLocks>,
) {
    if let Some(listed) = listed {
        let collection = Collection {
            counters: attempt.counters.clone(),
            ..listed
        };
        *pipeline.collected_at.lock() = Some(collection.began);
        let announcer = pipeline.clone();
        let work = async move {
            metrics::measure(&collection, &Scope::default(), &locks, &|| {
                announcer.announce_news()
            })
            .await?;
            versions::count(&collection).await?;
            record_collected(&collection, Cycle::Metrics).await
        };
        if let Err(error) = pipeline.guard(attempt.started, work).await {
            report.error = Some(error_chain(&error));
        }
    }
    pipeline.finish(attempt, report);
}

/// History waits for a listing that was asked for together with it, whose tables save a lookup each.
pub(super) async fn collect_history(pipeline: Arc<Pipeline>, is_listing_idle: watch::Sender<bool>) {
    /// A large catalog must not hold up new queries for long.
    const MAX_WAIT_FOR_LISTING: std::time::Duration = std::time::Duration::from_secs(30);
    loop {
        pipeline.trigger.requested().await;
        _ = tokio::time::timeout(
            MAX_WAIT_FOR_LISTING,
            is_listing_idle.subscribe().wait_for(|is_idle| *is_idle),
        )
        .await;
        is_listing_idle.send_replace(true);
        let Some(attempt) = pipeline.begin() else {
            continue;
        };
        let shared = pipeline.clone();
        let work = move |collection: Collection| {
            let pipeline = shared.clone();
            async move {
                *pipeline.collected_at.lock() = Some(collection.began);
                history::collect(&collection, &|| pipeline.announce_news(), &|| {
                    pipeline.trigger.is_requested()
                })
                .await?;
                record_collected(&collection, Cycle::QueryLogs).await
            }
        };
        let outcome = collect(&pipeline, &attempt, async {}, work).await;
        let report = report_of(&pipeline, &attempt, &outcome);
        pipeline.finish(attempt, report);
    }
}

/// Runs `work`, and once more on a new store if it met a damaged one. `meanwhile` runs while the store opens.
async fn collect<F>(
    pipeline: &Pipeline,
    attempt: &Attempt,
    meanwhile: impl Future<Output = ()> + Send + 'static,
    work: impl Fn(Collection) -> F + Send + 'static,
) -> Result<Collection, Error>
where
    F: Future<Output = Result<(), Error>> + Send,
{
    let connection = pipeline.connection.clone();
    let counters = attempt.counters.clone();
    let run = async move {
        let begin = Collection::begin(&connection, &counters);
        let (mut collection, ()) = tokio::try_join!(begin, meanwhile.map(Ok))?;
        match work(collection.clone()).await {
            Err(_) if !collection.store.is_intact() => {
                collection = Collection::begin(&connection, &counters).await?;
                work(collection.clone()).await?;
            }
            outcome => outcome?,
        }
        Ok(collection)
    };
    let limits = &pipeline.connection.limits;
    let gate = match pipeline.cycle {
        Cycle::Catalog | Cycle::Metrics => &limits.listing,
        Cycle::QueryLogs => &limits.reading_history,
    };
    gate.run(pipeline.guard(attempt.started, run)).await
}

async fn record_collected(collection: &Collection, cycle: Cycle) -> Result<(), Error> {
    retention::prune_if_due(collection).await?;
    collection
        .write(move |collection, store| {
            let is_complete = collection.counters.counts().unreadable == 0;
            store.update_singleton(|times: &mut CollectionTimes| {
                times.began.insert(cycle, collection.began);
                times.complete.remove(&cycle);
                times.complete.extend(is_complete.then_some(cycle));
            })
        })
        .await
}

fn report_of(
    pipeline: &Pipeline,
    attempt: &Attempt,
    outcome: &Result<Collection, Error>,
) -> Report {
    let began = |_| -> Time { pipeline.connection.source.now() - attempt.started.elapsed() };
    Report {
        began: outcome
            .as_ref()
            .map_or_else(began, |collection| collection.began),
        error: outcome.as_ref().err().map(|error| error_chain(error)),
        ..Report::default()
    }
}
