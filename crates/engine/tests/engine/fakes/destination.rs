//! A destination that keeps what it is given, and that can refuse records, fail and hang.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use athena_agent_engine::Error;
use athena_agent_engine::delivery::{CatalogSnapshot, Destination, DestinationInfo, Feed, Record};
use athena_agent_model::{Change, Query, Time};
use athena_agent_store::checkpoint::Topic;
use athena_agent_store::{LineageRecord, MeasurementRecord, TableRecord};
use parking_lot::{Mutex, MutexGuard};

use super::sorted;

const ALL_TOPICS: &[Topic] = &[
    Topic::Catalog,
    Topic::Tables,
    Topic::ViewLineage,
    Topic::Changes,
    Topic::Metrics,
    Topic::Queries,
    Topic::WriteLineage,
];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Health {
    #[default]
    Up,
    Down,
    Hanging,
}

/// Each list is in the order of arrival, repeats included.
#[derive(Debug, Default)]
pub struct Received {
    /// Each with the names of its tables.
    pub catalogs: Vec<(CatalogSnapshot, Vec<String>)>,
    pub tables: Vec<TableRecord>,
    pub metrics: Vec<MeasurementRecord>,
    pub queries: Vec<Query>,
    pub lineage: Vec<LineageRecord>,
    pub changes: Vec<Change>,
    /// When it refused a record.
    pub refusals: Vec<Time>,
}

/// Which feed sets a refused record aside: that of its own topic, that of another, or one after the other.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum RefusingFeeds {
    #[default]
    Own,
    Other,
    Both,
}

pub struct FakeDestination {
    info: DestinationInfo,
    health: Mutex<Health>,
    refused_labels: Mutex<BTreeSet<String>>,
    refusing_feeds: Mutex<RefusingFeeds>,
    received: Mutex<Received>,
}

impl FakeDestination {
    pub fn new(address: &str) -> Arc<Self> {
        Self::with_info(address, |_| {})
    }

    pub fn with_info(address: &str, change: impl FnOnce(&mut DestinationInfo)) -> Arc<Self> {
        let mut info = DestinationInfo {
            name: address.to_owned(),
            kind: "synq",
            address: address.to_owned(),
            topics: ALL_TOPICS,
            needs_resolved_writes: false,
            gather_time: Duration::ZERO,
        };
        change(&mut info);
        Arc::new(Self {
            info,
            health: Mutex::default(),
            refused_labels: Mutex::default(),
            refusing_feeds: Mutex::default(),
            received: Mutex::default(),
        })
    }

    pub fn set_health(&self, health: Health) {
        *self.health.lock() = health;
    }

    /// From now on it refuses the records with these labels, and no others.
    pub fn refuse(&self, labels: &[&str]) {
        *self.refused_labels.lock() = labels.iter().map(ToString::to_string).collect();
    }

    pub fn set_refusing_feeds(&self, feeds: RefusingFeeds) {
        *self.refusing_feeds.lock() = feeds;
    }

    pub fn received(&self) -> MutexGuard<'_, Received> {
        self.received.lock()
    }

    /// Gives all that it has received, and forgets it.
    pub fn take(&self) -> Received {
        std::mem::take(&mut self.received())
    }

    /// The last catalog.
    pub fn snapshot(&self) -> CatalogSnapshot {
        self.received().catalogs.last().unwrap().0.clone()
    }

    /// The tables of the last catalog.
    pub fn table_names(&self) -> Vec<String> {
        self.received().catalogs.last().unwrap().1.clone()
    }

    /// In order, repeats included.
    pub fn query_ids(&self) -> Vec<String> {
        sorted(self.received().queries.iter().map(|query| &query.id))
    }

    /// The latest row count of each table that has one.
    pub fn row_counts(&self) -> BTreeMap<String, u64> {
        let mut counts = BTreeMap::new();
        for record in &self.received().metrics {
            match record.measurement.metrics.row_count {
                Some(rows) => counts.insert(record.table.to_string(), rows),
                None => counts.remove(&record.table.to_string()),
            };
        }
        counts
    }

    /// The latest edges, each as `FROM -> TO: COLUMN>COLUMN …`.
    pub fn edges(&self) -> Vec<String> {
        let received = self.received();
        let latest: BTreeMap<_, _> = (received.lineage.iter())
            .map(|record| ((record.source, &record.lineage.downstream), &record.lineage))
            .collect();
        let mut edges = Vec::new();
        for lineage in latest.into_values() {
            for upstream in &lineage.upstreams {
                let flows: String = (upstream.columns.iter())
                    .map(|flow| format!(" {}>{}", flow.upstream, flow.downstream))
                    .collect();
                edges.push(format!(
                    "{} -> {}:{flows}",
                    upstream.table, lineage.downstream
                ));
            }
        }
        sorted(edges)
    }

    async fn connect(&self) -> Result<(), Error> {
        let health = *self.health.lock();
        match health {
            Health::Up => Ok(()),
            Health::Down => Err(Error::external("it is down")),
            Health::Hanging => std::future::pending().await,
        }
    }

    async fn receive<R: Record>(
        &self,
        feed: &mut Feed<R>,
        list: fn(&mut Received) -> &mut Vec<R>,
    ) -> Result<(), Error> {
        while let Some(page) = feed.next().await? {
            self.connect().await?;
            for record in page {
                if self.refused_labels.lock().contains(&record.label()) {
                    self.received().refusals.push(feed.now());
                    self.set_aside(feed, record).await?;
                } else {
                    list(&mut self.received()).push(record);
                    feed.count_accepted(1);
                }
            }
            feed.commit().await?;
        }
        Ok(())
    }

    async fn set_aside<R: Record>(&self, feed: &mut Feed<R>, record: R) -> Result<(), Error> {
        let feeds = *self.refusing_feeds.lock();
        let refused = [(record, "it is refused")];
        if feeds != RefusingFeeds::Own {
            feed.set_aside_in(feed.topic(), &refused).await?;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        if feeds != RefusingFeeds::Other {
            feed.set_aside(&refused[0].0, &refused[0].1);
        }
        Ok(())
    }
}

#[async_trait]
impl Destination for FakeDestination {
    fn info(&self) -> &DestinationInfo {
        &self.info
    }

    async fn check(&self) -> Result<String, Error> {
        self.connect().await.map(|()| "it is up".to_owned())
    }

    fn bytes_sent(&self) -> u64 {
        0
    }

    async fn catalog(&self, feed: &mut Feed<CatalogSnapshot>) -> Result<(), Error> {
        for snapshot in feed.next().await?.unwrap_or_default() {
            self.connect().await?;
            let objects = feed.store().read(|store| store.objects_by_name(None));
            let names = sorted(objects.await?.into_iter().map(|(name, _)| name));
            self.received().catalogs.push((snapshot, names));
            feed.commit().await?;
        }
        Ok(())
    }

    async fn tables(&self, feed: &mut Feed<TableRecord>) -> Result<(), Error> {
        self.receive(feed, |received| &mut received.tables).await
    }

    async fn metrics(&self, feed: &mut Feed<MeasurementRecord>) -> Result<(), Error> {
        self.receive(feed, |received| &mut received.metrics).await
    }

    async fn queries(&self, feed: &mut Feed<Query>) -> Result<(), Error> {
        self.receive(feed, |received| &mut received.queries).await
    }

    async fn lineage(&self, feed: &mut Feed<LineageRecord>) -> Result<(), Error> {
        self.receive(feed, |received| &mut received.lineage).await
    }

    async fn changes(&self, feed: &mut Feed<Change>) -> Result<(), Error> {
        self.receive(feed, |received| &mut received.changes).await
    }
}
