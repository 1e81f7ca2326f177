//! One connection: what it reads, where it keeps it, and where it sends it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use athena_agent_model::{HISTORY_KEPT, Pattern, Policy, Prices, Time};
use athena_agent_store::checkpoint::{Position, Positions, Topic};
use athena_agent_store::{Checkpoint, ConnectionFolder, Store};
use chrono::TimeDelta;
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::delivery::{Destination, Origin, table_of_id};
use crate::history::SeenPrepares;
use crate::privacy::apply_policy;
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

    /// Claims the checkpoint, and brings its positions in line with the config.
    fn prepare_checkpoint(&self, checkpoint: &mut Checkpoint, instance: &str, now: Time) {
        checkpoint
            .instance
            .get_or_insert_with(|| instance.to_owned());
        let policy = &self.settings.policy;
        for known in &mut checkpoint.databases {
            known
                .tables
                .retain(|table| policy.scope.contains(&known.name.table(table)));
        }
        checkpoint
            .databases
            .retain(|known| policy.reads_database(&known.name));
        for position in checkpoint
            .destinations
            .values_mut()
            .flat_map(Positions::values_mut)
        {
            position
                .refused
                .retain(|id, _| table_of_id(id).is_none_or(|table| policy.scope.contains(&table)));
        }
        if self.destinations.is_empty() {
            return;
        }
        let start = self.settings.history_start(now);
        let mut unconfigured = std::mem::take(&mut checkpoint.destinations);
        let infos = self
            .destinations
            .iter()
            .map(|destination| destination.info());
        let with_positions = infos.map(|info| {
            // A migrated checkpoint knows only the destination's kind.
            let known = unconfigured
                .remove(&info.key())
                .or_else(|| unconfigured.remove(info.kind));
            (info, known)
        });
        for (info, known) in with_positions.collect::<Vec<_>>() {
            let mut positions = known.unwrap_or_default();
            // It is saved before anything is sent, so that an outage cannot slide the look-back forward.
            let queries = positions.entry(Topic::Queries).or_default();
            if queries.since.is_none() {
                queries.since = last_removed(&unconfigured, info.kind)
                    .and_then(|old| self.first_owed(old, start));
            }
            if queries.since.is_none_or(|since| start < since) {
                queries.since = Some(start);
                queries.epoch.clear();
            }
            checkpoint.destinations.insert(info.key(), positions);
        }
        // One that comes back within Athena's 45 days goes on where it stopped.
        let is_recent = |positions: &Positions| {
            positions
                .values()
                .any(|position| position.delivered_at > Some(now - HISTORY_KEPT))
        };
        checkpoint.destinations.extend(
            unconfigured
                .into_iter()
                .filter(|(_, positions)| is_recent(positions)),
        );
    }

    /// Where a changed address starts, so that correcting a wrong one loses nothing. If the `old` one has
    /// been failing since before `start`, the look-back counts from then.
    fn first_owed(&self, old: &Position, start: Time) -> Option<Time> {
        let Some(delivered_at) = old.delivered_at else {
            return old.since;
        };
        let refusals = old.refused.values().map(|refusal| refusal.since);
        let worked_until = refusals.fold(delivered_at, Time::min);
        let owed = old
            .since
            .max(Some(self.settings.history_start(worked_until)));
        owed.filter(|_| worked_until < start)
    }
}

/// The position in the queries of the destination of this kind that was last in use.
fn last_removed<'a>(removed: &'a BTreeMap<String, Positions>, kind: &str) -> Option<&'a Position> {
    removed
        .iter()
        .filter(|(key, _)| key.split(' ').next() == Some(kind))
        .filter_map(|(_, positions)| positions.get(&Topic::Queries))
        .max_by_key(|queries| queries.delivered_at.or(queries.since))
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
