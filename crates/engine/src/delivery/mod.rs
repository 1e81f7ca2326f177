//! Delivers records from the store to one destination, from that destination's own position.

mod destination;
mod feed;
mod record;
mod refusals;
mod span;

use std::sync::Arc;

use athena_agent_model::{TableName, Time};
use athena_agent_store::checkpoint::{Position, Topic};
use athena_agent_store::{CatalogStatus, Cycle, HistoryStatus, Revision, Store, Transaction};

pub use destination::{Destination, DestinationInfo, Origin};
pub use feed::Feed;
pub(crate) use record::table_of_id;
pub use record::{CatalogSnapshot, Record, lineage_source};

use crate::{Checkpoints, Counters, Error};

/// So many queries make about 64 MiB of JSON, which is worth sending before its time.
const MAX_GATHERED_QUERIES: u32 = 60_000;

/// Tells the time.
pub type Clock = Arc<dyn Fn() -> Time + Send + Sync>;

/// One pass over what one destination has not had of one connection.
#[derive(Clone)]
pub struct Delivery {
    /// Where the records go.
    pub destination: Arc<dyn Destination>,
    /// The connection that the records come from.
    pub origin: Origin,
    /// The store that holds them.
    pub store: Arc<Store>,
    /// Where the destination's positions are kept.
    pub checkpoints: Arc<Checkpoints>,
    /// Counts what was accepted and refused.
    pub counters: Arc<Counters>,
    /// Tells the time.
    pub clock: Clock,
    /// Whether it is the first since the agent started, which tries every refused record at once.
    pub is_first_since_start: bool,
    /// When the latest collection began.
    pub collected_at: Time,
    /// Whether to send what has gathered, however little it is.
    pub flush: bool,
    /// Whether the collection is still going on, so that another delivery will follow.
    pub is_interim: bool,
}

/// What a delivery that ended well has left for later.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Remainder {
    /// The refused records that wait to be tried again.
    pub refused: usize,
    /// When the records that are gathering should be sent.
    pub due_at: Option<Time>,
}

impl Delivery {
    /// Delivers each topic of a cycle. A topic that fails does not keep the others back.
    pub async fn run(&self, cycle: Cycle) -> Result<Remainder, Error> {
        let mut remainder = Remainder::default();
        let mut failure = None;
        for &topic in Topic::of(cycle) {
            match self.run_topic(topic).await {
                Ok(left) => {
                    remainder.refused += left.refused;
                    remainder.due_at = left.due_at.into_iter().chain(remainder.due_at).min();
                }
                Err(Error::Overtaken) => tracing::info!("{}", Error::Overtaken),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        failure.map_or(Ok(remainder), Err)
    }

    /// Delivers one topic, if the destination takes it.
    pub async fn run_topic(&self, topic: Topic) -> Result<Remainder, Error> {
        let destination = &*self.destination;
        let info = destination.info();
        if !info.topics.contains(&topic) {
            return Ok(Remainder::default());
        }
        // Both the catalog and the metrics cycle deliver changes, from one position.
        let _turn = self.checkpoints.lock_position(info.key(), topic).await;
        let needs_resolved_writes = info.needs_resolved_writes;
        let last = self
            .store
            .read(move |store| last_ready(store, topic, needs_resolved_writes))
            .await?;
        let Some(through) = last else {
            return Ok(Remainder::default());
        };
        let position = self.position(topic).await?;
        if let Some(due_at) = self.gathers_until(topic, &position, through).await? {
            return Ok(Remainder {
                refused: position.refused.len(),
                due_at: Some(due_at),
            });
        }
        macro_rules! deliver {
            ($method:ident) => {{
                let mut feed = Feed::open(self, topic, position, through).await?;
                destination.$method(&mut feed).await?;
                feed.close().await?
            }};
        }
        let refused = match topic {
            Topic::Catalog => deliver!(catalog),
            Topic::Tables => deliver!(tables),
            Topic::Metrics => deliver!(metrics),
            Topic::Queries => deliver!(queries),
            Topic::ViewLineage | Topic::WriteLineage => deliver!(lineage),
            Topic::Changes => deliver!(changes),
        };
        Ok(Remainder {
            refused,
            due_at: None,
        })
    }

    /// Delivers the numbers that changed, and those of `tables` whether or not they did.
    pub(crate) async fn repeat_metrics(&self, tables: &[TableName]) -> Result<(), Error> {
        let through = self.store.read(|store| store.revision()).await?;
        let position = self.position(Topic::Metrics).await?;
        let mut feed = Feed::open(self, Topic::Metrics, position, through).await?;
        feed.repeat(tables.iter().map(record::table_id));
        self.destination.metrics(&mut feed).await?;
        feed.close().await.map(drop)
    }

    /// Makes the next delivery of a topic start at the store's first record.
    pub async fn rewind(&self, topic: Topic) -> Result<(), Error> {
        let key = self.destination.info().key();
        self.checkpoints
            .update(|checkpoint| {
                let position = checkpoint
                    .destinations
                    .get_mut(&key)
                    .and_then(|positions| positions.get_mut(&topic));
                position
                    .into_iter()
                    .for_each(|position| position.epoch.clear());
            })
            .await
    }

    async fn position(&self, topic: Topic) -> Result<Position, Error> {
        let key = self.destination.info().key();
        let find = |checkpoint: &athena_agent_store::Checkpoint| {
            checkpoint.destinations.get(&key)?.get(&topic).cloned()
        };
        Ok(self.checkpoints.read(find).await?.unwrap_or_default())
    }

    /// When the destination next wants this topic, if it does not want it now.
    async fn gathers_until(
        &self,
        topic: Topic,
        position: &Position,
        through: Revision,
    ) -> Result<Option<Time>, Error> {
        // They are few, and cannot be read from AWS again if the store is lost while they wait.
        if topic == Topic::Changes {
            return Ok(None);
        }
        let now = (self.clock)();
        let last_delivery = position.delivered_at.filter(|at| *at <= now && !self.flush);
        let due_at = last_delivery
            .map(|at| at + self.destination.info().gather_time)
            .filter(|due_at| *due_at > now);
        if due_at.is_none() || topic != Topic::Queries {
            return Ok(due_at);
        }
        let after = position.revision;
        let gathered = self
            .store
            .read(move |store| store.query_count(after, through, MAX_GATHERED_QUERIES))
            .await?;
        Ok(due_at.filter(|_| gathered < MAX_GATHERED_QUERIES))
    }
}

/// The last revision of a topic that may be delivered. `None` while the store lacks some of its current state.
fn last_ready(
    store: &Transaction<'_>,
    topic: Topic,
    needs_resolved_writes: bool,
) -> Result<Option<Revision>, athena_agent_store::Error> {
    let latest = store.revision()?;
    Ok(match topic {
        Topic::Tables => Some(store.singleton::<CatalogStatus>()?.listed_through),
        Topic::ViewLineage => store
            .singleton::<CatalogStatus>()?
            .listed_at
            .map(|_| latest),
        Topic::WriteLineage => store
            .singleton::<HistoryStatus>()?
            .has_been_complete
            .then_some(latest),
        Topic::Queries if needs_resolved_writes => {
            Some(store.singleton::<HistoryStatus>()?.traced_through)
        }
        Topic::Catalog | Topic::Changes | Topic::Metrics | Topic::Queries => Some(latest),
    })
}
