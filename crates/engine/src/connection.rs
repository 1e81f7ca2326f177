//! One connection: what it reads, where it keeps it, and where it sends it.

use std::sync::Arc;
use std::time::Duration;

use athena_agent_model::{HISTORY_KEPT, Pattern, Policy, Prices, Time};
use athena_agent_store::checkpoint::Topic;
use athena_agent_store::{Checkpoint, ConnectionFolder, Cycle, Store};
use chrono::TimeDelta;
use itertools::Itertools;
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::delivery::{Destination, Origin};
use crate::history::SeenPrepares;
use crate::privacy::apply_policy;
use crate::reconfigure::{assign_positions, forget_out_of_scope};
use crate::{Checkpoints, Error, Limits, Source};

/// What shapes one connection's cycles.
#[derive(Debug, Clone, PartialEq)]
pub struct Settings {
    /// The connection's id.
    pub id: String,
    /// What may be stored.
    pub policy: Policy,
    /// The workgroup whose history is read if workgroups cannot be listed.
    pub own_workgroup: String,
    /// How far back history is wanted.
    pub lookback: TimeDelta,
    /// An edge that no query has shown for this long is withdrawn.
    pub lineage_expiry: TimeDelta,
    /// How long history is kept.
    pub retention: TimeDelta,
    /// A collection or a delivery that has run this long fails.
    pub deadline: Duration,
    /// The most databases, or tables of one, that are read at once.
    pub concurrency: usize,
    /// What Athena charges.
    pub prices: Prices,
}

impl Settings {
    /// The time from which queries are wanted, as far as Athena has them.
    pub(crate) fn history_start(&self, now: Time) -> Time {
        now - self.lookback.min(HISTORY_KEPT)
    }
}

/// One account and region, with its store and its destinations.
pub struct Connection {
    /// What shapes its cycles.
    pub settings: Settings,
    /// Reads AWS.
    pub source: Arc<dyn Source>,
    /// Its checkpoint.
    pub checkpoints: Arc<Checkpoints>,
    /// Where its records go.
    pub destinations: Vec<Arc<dyn Destination>>,
    pub(crate) limits: Limits,
    pub(crate) seen_prepares: SeenPrepares,
    folder: ConnectionFolder,
    opened: Arc<Mutex<Option<Arc<Store>>>>,
}

impl Connection {
    /// Nothing is called, read or written yet. The store is kept in `folder`, whose lock the caller holds.
    pub fn new(
        settings: Settings,
        source: Arc<dyn Source>,
        checkpoints: Checkpoints,
        folder: ConnectionFolder,
        destinations: Vec<Arc<dyn Destination>>,
        limits: Limits,
    ) -> Self {
        Self {
            settings,
            source,
            checkpoints: Arc::new(checkpoints),
            destinations,
            limits,
            seen_prepares: SeenPrepares::default(),
            folder,
            opened: Arc::default(),
        }
    }

    /// The connection, account and region that its records come from.
    pub async fn origin(&self) -> Result<Origin, Error> {
        Ok(Origin {
            connection_id: self.settings.id.clone(),
            instance: self.source.instance().await?,
            catalogs: self.catalog_names(),
        })
    }

    /// The configured catalogs that are named in full, as they were spelled.
    pub fn catalog_names(&self) -> Vec<String> {
        self.settings
            .policy
            .catalogs
            .iter()
            .filter_map(Pattern::exact)
            .map(str::to_owned)
            .collect()
    }

    /// The store, with the policy applied to all that it holds. A lost or damaged one is replaced.
    ///
    /// It fails if the credentials lead to another account than the checkpoint's.
    pub async fn store(&self) -> Result<Arc<Store>, Error> {
        let instance = self.source.instance().await?;
        let opened = self.opened.clone().lock_owned().await;
        self.checkpoints.ensure_open()?;
        if let Some(store) = opened.as_ref().filter(|store| store.is_intact()) {
            return Ok(store.clone());
        }
        self.limits
            .opening
            .run(Box::pin(self.open(opened, instance)))
            .await
    }

    async fn open(
        &self,
        mut opened: OwnedMutexGuard<Option<Arc<Store>>>,
        instance: String,
    ) -> Result<Arc<Store>, Error> {
        self.checkpoints.ensure_instance(&instance).await?;
        let now = self.source.now();
        self.checkpoints
            .update(|checkpoint| self.prepare_checkpoint(checkpoint, &instance, now))
            .await?;

        let folder = self.folder.clone();
        let limits = self.limits.clone();
        let policy = self.settings.policy.clone();
        // The thread keeps the lock, so that a caller that gives up cannot leave two stores open.
        let open = move || {
            opened
                .take()
                .map_or(Ok(()), |lost| lost.retire("is damaged"))?;
            let store = open_store(&folder, &limits, &instance)?;
            match store
                .blocking_write(|store| apply_policy(store, &policy, &limits.analyzer(), now))
            {
                Ok(true) => store.close(),
                Ok(false) => {}
                Err(error) if store.is_intact() => return Err(error),
                Err(error) => return store.retire("is damaged").and(Err(error)),
            }
            Ok(opened.insert(store).clone())
        };
        let span = tracing::Span::current();
        let store = tokio::task::spawn_blocking(move || span.in_scope(open)).await;
        Ok(store.map_err(|_| Error::Internal)??)
    }

    /// Whether a destination has had records of this cycle that the store knows nothing of, as after a
    /// restore. What the store holds is then older than what the destination holds.
    pub(crate) async fn is_store_behind(
        &self,
        destination: &dyn Destination,
        cycle: Cycle,
    ) -> Result<bool, Error> {
        let store = self.store().await?;
        let key = destination.info().key();
        let find = |checkpoint: &Checkpoint| checkpoint.destinations.get(&key).cloned();
        let mut positions = self.checkpoints.read(find).await?.unwrap_or_default();
        positions.retain(|topic, position| {
            Topic::of(cycle).contains(topic) && !position.epoch.is_empty()
        });
        let is_behind = store.read(move |store| {
            (positions.values())
                .map(|position| store.has_revision(&position.epoch, position.revision))
                .process_results(|mut known| known.contains(&false))
        });
        Ok(is_behind.await?)
    }

    /// Waits for the writes that have begun, and refuses all later ones. Call it before another
    /// connection takes over the same state, whose policy an old write must not undo.
    pub async fn close(&self) {
        self.checkpoints.close().await;
        if let Some(store) = self.opened.lock().await.take() {
            _ = tokio::task::spawn_blocking(move || store.shut_down()).await;
        }
    }

    /// The store, if it has been opened.
    pub(crate) async fn opened_store(&self) -> Option<Arc<Store>> {
        self.opened.lock().await.clone()
    }

    /// Claims the checkpoint, and brings it in line with the config.
    fn prepare_checkpoint(&self, checkpoint: &mut Checkpoint, instance: &str, now: Time) {
        checkpoint
            .instance
            .get_or_insert_with(|| instance.to_owned());
        forget_out_of_scope(checkpoint, &self.settings.policy);
        if !self.destinations.is_empty() {
            let infos: Vec<_> = self.destinations.iter().map(|it| it.info()).collect();
            assign_positions(checkpoint, &infos, &self.settings, now);
        }
    }
}

fn open_store(
    folder: &ConnectionFolder,
    limits: &Limits,
    instance: &str,
) -> Result<Arc<Store>, athena_agent_store::Error> {
    loop {
        let store = Store::open(folder, &limits.open_files)?;
        let claim = |settings: &mut athena_agent_store::Settings| {
            settings
                .instance
                .get_or_insert_with(|| instance.to_owned())
                .clone()
        };
        match store.blocking_write(|store| store.update_singleton(claim)) {
            Ok(owner) if owner == instance => return Ok(store),
            Ok(owner) => store.retire(&format!("is of {owner}"))?,
            Err(_) if !store.is_intact() => store.retire("is damaged")?,
            Err(error) => return Err(error),
        }
    }
}
