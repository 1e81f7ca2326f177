//! Runs one connection's cycles when they are asked for, and never two of a kind at once.
//!
//! A cycle is a collection into the store, and a delivery from it to each destination. These are
//! separate workers, so that a destination that is down delays neither the collector nor another
//! destination. A run is reported once all of them have had their turn.

mod collectors;
mod deliverer;
mod pipeline;
mod report;
mod reporter;
mod trigger;

use std::collections::BTreeMap;
use std::sync::Arc;

use athena_agent_model::{DatabaseName, Metrics, Scope, TableName, Time};
use athena_agent_store::{CollectionTimes, Cycle, Store};
use futures::future::join_all;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::task::JoinSet;

use collectors::{PartialListing, TableCollector, collect_history};
use deliverer::Deliverer;
use pipeline::{Pipeline, Sink};
pub use report::{DeliveryReport, Observer, Report};
use reporter::Reporter;
use trigger::Trigger;

use crate::collection::Collection;
use crate::metrics::TableLocks;
use crate::{Connection, Counters, Error, catalog, metrics};

/// How long a [`Runner`] is meant to live.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// For one run of each cycle. Nothing is tried again, and nothing is left to gather.
    Once,
    /// Until it is stopped. It first delivers what is pending, and tries again whatever fails.
    Daemon,
}

/// Runs one connection's cycles. Dropping it stops them, which loses nothing.
pub struct Runner {
    connection: Arc<Connection>,
    pipelines: BTreeMap<Cycle, Arc<Pipeline>>,
    locks: Arc<TableLocks>,
    partial_listings: mpsc::Sender<PartialListing>,
    is_listing_idle: watch::Sender<bool>,
    requesting: Arc<Mutex<()>>,
    workers: Mutex<JoinSet<()>>,
}

impl Runner {
    /// Starts the workers, which wait to be asked. In a daemon, the cycles in `scheduled` also deliver
    /// what is pending, and a failed collection of theirs is tried again.
    pub fn start(
        connection: Arc<Connection>,
        mode: Mode,
        scheduled: &[Cycle],
        observer: Arc<dyn Observer>,
    ) -> Self {
        let mut workers = JoinSet::new();
        let mut start_pipeline = |cycle: Cycle| {
            let sink = |destination| Sink {
                destination,
                trigger: Trigger::default(),
                has_news: Notify::new(),
                repeats: Mutex::default(),
                error: Mutex::new(None),
            };
            let (events, inbox) = mpsc::unbounded_channel();
            let pipeline = Arc::new(Pipeline {
                cycle,
                connection: connection.clone(),
                mode,
                observer: observer.clone(),
                span: tracing::error_span!(parent: None, "cycle", connection = connection.settings.id, cycle = cycle.name()),
                trigger: Trigger::default(),
                sinks: connection
                    .destinations
                    .iter()
                    .cloned()
                    .map(sink)
                    .map(Arc::new)
                    .collect(),
                collected_at: Mutex::new(None),
                has_failed: watch::Sender::new(false),
                delivered: Mutex::default(),
                events,
            });
            let is_automatic = mode == Mode::Daemon && scheduled.contains(&cycle);
            for sink in &pipeline.sinks {
                let deliverer = Deliverer {
                    pipeline: pipeline.clone(),
                    sink: sink.clone(),
                    has_tried_refused: false,
                };
                workers.spawn(deliverer.run(is_automatic));
            }
            workers.spawn(
                Reporter {
                    pipeline: pipeline.clone(),
                }
                .run(inbox),
            );
            if is_automatic {
                workers.spawn(pipeline.clone().retry_failed_collections());
            }
            (cycle, pipeline)
        };
        let pipelines = BTreeMap::from(Cycle::ALL.map(&mut start_pipeline));
        let locks = Arc::<TableLocks>::default();
        let (partial_listings, inbox) = mpsc::channel(1);
        let is_listing_idle = watch::Sender::new(true);
        let requesting = Arc::<Mutex<()>>::default();
        let tables = TableCollector {
            requesting: requesting.clone(),
            catalog: pipelines[&Cycle::Catalog].clone(),
            metrics: pipelines[&Cycle::Metrics].clone(),
            locks: locks.clone(),
            partial_listings: inbox,
            is_idle: is_listing_idle.clone(),
        };
        workers.spawn(tables.run());
        workers.spawn(collect_history(
            pipelines[&Cycle::QueryLogs].clone(),
            is_listing_idle.clone(),
        ));
        Self {
            connection,
            pipelines,
            locks,
            partial_listings,
            is_listing_idle,
            requesting,
            workers: Mutex::new(workers),
        }
    }

    /// The connection that it runs.
    pub fn connection(&self) -> &Arc<Connection> {
        &self.connection
    }

    /// Asks for a run of each cycle that begins no earlier than now. Await the result for their
    /// reports, or drop it. The catalog and metrics cycles share a listing when they are asked for together.
    pub fn run(&self, cycles: &[Cycle]) -> impl Future<Output = Vec<(Cycle, Report)>> + use<> {
        self.request(cycles, None)
    }

    /// Runs a metrics cycle that sends every table's numbers to destinations of this kind, changed or not.
    pub async fn resend_metrics(&self, kind: &'static str) -> Report {
        let reports = self.request(&[Cycle::Metrics], Some(kind)).await;
        reports
            .into_iter()
            .next()
            .map(|(_, report)| report)
            .unwrap_or_default()
    }

    fn request(
        &self,
        cycles: &[Cycle],
        resend_to: Option<&'static str>,
    ) -> impl Future<Output = Vec<(Cycle, Report)>> + use<> {
        // The collector takes no request while this is held, so it sees both or neither.
        let _together = self.requesting.lock();
        if cycles.contains(&Cycle::QueryLogs)
            && cycles.iter().any(|cycle| *cycle != Cycle::QueryLogs)
        {
            self.is_listing_idle.send_replace(false);
        }
        let request = |&cycle: &Cycle| {
            let ticket = self.pipelines[&cycle].trigger.request(resend_to);
            async move {
                let stopped = || Report {
                    error: Some("the agent is stopping".to_owned()),
                    ..Report::default()
                };
                (cycle, ticket.outcome().await.unwrap_or_else(stopped))
            }
        };
        join_all(cycles.iter().map(request).collect::<Vec<_>>())
    }

    /// When each cycle last began a run that ended well, and whose results the store still has.
    pub async fn last_runs(&self) -> Result<BTreeMap<Cycle, Time>, Error> {
        let store = self.connection.store().await?;
        let collected = store
            .read(|store| store.singleton::<CollectionTimes>())
            .await?
            .began;
        let checkpoints = &self.connection.checkpoints;
        let mut delivered = checkpoints
            .read(|checkpoint| checkpoint.last_runs.clone())
            .await?;
        for (cycle, destination) in Cycle::ALL
            .into_iter()
            .cartesian_product(&self.connection.destinations)
        {
            if self
                .connection
                .is_store_behind(&**destination, cycle)
                .await?
            {
                delivered.remove(&cycle);
            }
        }
        let earlier = |(cycle, at): (Cycle, Time)| Some((cycle, at.min(*delivered.get(&cycle)?)));
        Ok(collected.into_iter().filter_map(earlier).collect())
    }

    /// The databases in scope that lie `within` a filter.
    pub async fn databases(
        &self,
        within: &Scope,
        counters: &Arc<Counters>,
    ) -> Result<Vec<DatabaseName>, Error> {
        let collection = Collection::begin(&self.connection, counters).await?;
        Ok(catalog::discover(&collection, within)
            .await?
            .databases
            .into_keys()
            .collect())
    }

    /// Reads the tables that lie `within` a filter into the store, and drops none.
    pub async fn read_tables(
        &self,
        within: &Scope,
        counters: &Arc<Counters>,
    ) -> Result<Arc<Store>, Error> {
        Ok(self.list_some(within, counters).await?.store)
    }

    /// As [`Self::read_tables`], and measures them too.
    pub async fn measure_tables(
        &self,
        within: &Scope,
        counters: &Arc<Counters>,
    ) -> Result<Arc<Store>, Error> {
        let collection = self.list_some(within, counters).await?;
        metrics::measure(&collection, within, &self.locks, &|| {}).await?;
        Ok(collection.store)
    }

    /// Measures the tables that lie `within` a filter, sends their numbers to destinations of this kind,
    /// and gives them.
    pub async fn table_stats(
        &self,
        within: &Scope,
        limit: usize,
        kind: &str,
    ) -> Result<Vec<(TableName, Metrics)>, Error> {
        let counters = Arc::default();
        let store = self.measure_tables(within, &counters).await?;
        let within = within.clone();
        let read = move |store: &athena_agent_store::Transaction<'_>| {
            store
                .all_measurements()
                .filter_ok(|record| within.contains(&record.table))
                .map_ok(|record| (record.table, record.measurement.metrics))
                .take(limit + 1)
                .collect()
        };
        let stats: Vec<_> = store.read(read).await?;
        if stats.len() > limit {
            return Err(Error::TooManyTables(limit));
        }
        if counters.counts().unreadable > 0
            && stats
                .iter()
                .all(|(_, metrics)| *metrics == Metrics::default())
        {
            return Err(Error::NoTableRead);
        }
        let pipeline = &self.pipelines[&Cycle::Metrics];
        let sinks = pipeline.sinks.iter();
        for sink in sinks.filter(|sink| sink.destination.info().kind == kind) {
            sink.repeats
                .lock()
                .extend(stats.iter().map(|(name, _)| name.clone()));
            sink.trigger
                .request(None)
                .outcome()
                .await
                .ok_or(Error::Closed)?;
            if let Some(error) = sink.error.lock().clone() {
                return Err(Error::external(error));
            }
        }
        pipeline.announce_news();
        Ok(stats)
    }

    /// Stops the workers, and waits until they have gone.
    pub async fn stop(&self) {
        let mut workers = std::mem::take(&mut *self.workers.lock());
        workers.shutdown().await;
    }

    async fn list_some(
        &self,
        within: &Scope,
        counters: &Arc<Counters>,
    ) -> Result<Collection, Error> {
        let (reply, listed) = oneshot::channel();
        let request = PartialListing {
            within: within.clone(),
            counters: counters.clone(),
            reply,
        };
        self.partial_listings
            .send(request)
            .await
            .map_err(|_| Error::Internal)?;
        listed.await.unwrap_or(Err(Error::Internal))
    }
}
