//! Finds the store that answers a question, and brings it up to date unless an agent is doing so.
//!
//! | situation | store |
//! | --- | --- |
//! | an agent runs this config | its store, read as it is |
//! | an agent has run it, and is stopped | its store, after a collection if the credentials are the agent's |
//! | no config, or no agent's store fits the question | one in the user's cache folder, after a collection |
//!
//! A collection always reads new queries. It reads tables only if their cycle is due by its schedule.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use athena_agent_engine::{Counters, Cycle, Mode, Runner};
use athena_agent_model::{HISTORY_KEPT, Time};
use athena_agent_store::{
    Checkpoint, CollectionTimes, ConnectionFolder, Settings, StateLock, Store,
};
use chrono::{TimeDelta, Utc};

use super::progress::with_progress;
use crate::config::{self, Loaded, Schedule, Span};
use crate::connection::{Connection, ConnectionBuilder};
use crate::process::Process;
use crate::source::Reader;

/// How long a collection stays fresh where its cycle has no schedule.
const UNSCHEDULED_LIFETIME: TimeDelta = TimeDelta::hours(1);

pub struct StoreOpener<'a> {
    pub loaded: &'a Loaded,
    pub process: &'a Process,
    pub id: &'a str,
    pub config: &'a config::Connection,
    pub is_configured: bool,
    /// Whether to read AWS even where the store is fresh.
    pub refresh: bool,
    /// Gets what could not be read.
    pub counters: &'a Counters,
    pub shows_progress: bool,
}

/// A store that is ready for questions.
pub struct OpenStore {
    pub store: Arc<Store>,
    /// The start of the period that was asked for.
    pub since: Time,
    /// Whether some tables were not read again, as the store was fresh.
    was_fresh: bool,
}

impl OpenStore {
    /// A sentence to end an answer with, after a space, or nothing.
    pub fn refresh_hint(&self) -> &'static str {
        match self.was_fresh {
            true => " `--refresh` reads the tables again.",
            false => "",
        }
    }
}

impl StoreOpener<'_> {
    /// `cycles` are those whose results the question needs, and `since` is how much history it asks for.
    pub async fn open(&self, cycles: &[Cycle], since: Option<Span>) -> Result<OpenStore> {
        self.open_with(cycles, &[], since).await
    }

    /// As [`Self::open`]. The `background` cycles only refine the answer, as sizes do that of costs. So
    /// a run of theirs that could not read everything will do, and their faults are only warnings.
    pub async fn open_with(
        &self,
        cycles: &[Cycle],
        background: &[Cycle],
        since: Option<Span>,
    ) -> Result<OpenStore> {
        let mut config = self.config.clone();
        let period = since.unwrap_or(config.query_logs.lookback);
        if since.is_some_and(|since| since.delta() > HISTORY_KEPT) {
            tracing::warn!(
                "the question reaches past the 45 days that Athena keeps history for: older queries are shown only if they were stored in time"
            );
        }
        // The store keeps queries for the longer of the two, so a short question must not cut that.
        let lookback = &mut config.query_logs.lookback;
        if period.0 > lookback.0 || lookback.0 <= self.loaded.config.state.retention.0 {
            *lookback = period;
        }
        let builder = Connection::builder(self.loaded, self.process, self.id, &config)?;
        let (connection, lock) = match self.find(builder, cycles).await? {
            Found::Writable(connection, lock) => (*connection, lock),
            Found::Agents(store) => {
                return Ok(OpenStore {
                    store,
                    since: Utc::now() - period.delta(),
                    was_fresh: false,
                });
            }
        };
        let store = connection.engine.store().await?;
        let since = connection.scraper.now() - period.delta();
        let collected: CollectionTimes = store.read(|store| store.singleton()).await?;
        let mut complete = collected.began.clone();
        complete.retain(|cycle, _| collected.complete.contains(cycle));
        let now = connection.scraper.now();
        let needed = self.due(cycles, &complete, now);
        let background = self.due(background, &collected.began, now);
        let collection = self.collect(&connection, &needed, &background);
        if self.shows_progress {
            with_progress(&store, collection).await?;
        } else {
            collection.await?;
        }
        let store = if store.is_intact() {
            store
        } else {
            connection.engine.store().await?
        };
        // Reading needs no lock, and a pager must not keep an agent from starting.
        drop(lock);
        Ok(OpenStore {
            store,
            since,
            was_fresh: needed.len() < cycles.len(),
        })
    }

    /// Those of `cycles` that must run, given when each last did.
    fn due(&self, cycles: &[Cycle], last_runs: &BTreeMap<Cycle, Time>, now: Time) -> Vec<Cycle> {
        let is_fresh = |cycle: Cycle| {
            last_runs.get(&cycle).is_some_and(|last| {
                let next = self.config.schedule.of(cycle).after(*last);
                now < next.unwrap_or(*last + UNSCHEDULED_LIFETIME)
            })
        };
        let is_due =
            |cycle: &Cycle| self.refresh || *cycle == Cycle::QueryLogs || !is_fresh(*cycle);
        cycles.iter().copied().filter(is_due).collect()
    }

    /// The store of the agent that has this config, if it has one and applies the same policy.
    pub async fn agents_store(&self) -> Option<Arc<Store>> {
        let folder = ConnectionFolder::new(&self.loaded.state_dir().ok()?, self.id);
        let open_files = self.process.limits.open_files.clone();
        let policy = self.loaded.engine_settings(self.id, self.config).policy;
        let region = format!(".{}", self.config.athena.region.to_lowercase());
        let open = move || {
            let store = Store::open_read_only(&folder, &open_files).ok()??;
            let settings: Settings = store.blocking_read(|store| store.singleton()).ok()?;
            (settings.policy? == policy && settings.instance?.ends_with(&region)).then_some(store)
        };
        self.is_configured.then_some(())?;
        tokio::task::spawn_blocking(open).await.ok()?
    }

    async fn find(&self, mut builder: ConnectionBuilder<'_>, cycles: &[Cycle]) -> Result<Found> {
        if self.is_configured {
            let state_dir = self.loaded.state_dir()?;
            if self.is_ours(&state_dir)
                && let Ok(lock) = self.process.lock_for_command(&state_dir).await
                && self.has_agents_credentials(&builder, &state_dir).await?
            {
                let checkpoint = builder.saved_checkpoint().await?;
                let connection = builder.with_store_in(&state_dir, &checkpoint).await;
                return Ok(Found::Writable(Box::new(connection), Some(lock)));
            }
            let is_scheduled = |cycle: &Cycle| *self.config.schedule.of(*cycle) != Schedule::Off;
            if cycles.iter().all(is_scheduled)
                && let Some(store) = self.agents_store().await
            {
                return Ok(Found::Agents(store));
            }
        }
        // Nothing of this store is sent, so Athena's own DDL would be a query for each table in vain.
        builder.scraper_settings.show_create_table = false;
        builder.scraper_settings.show_create_view = false;
        let instance = builder.scraper().await.instance().await?;
        if let Some(cache_dir) = cache_dir(&instance)
            && let Ok(lock) = self.process.lock_for_command(&cache_dir).await
        {
            let connection = builder
                .with_store_in(&cache_dir, &Checkpoint::default())
                .await;
            return Ok(Found::Writable(Box::new(connection), Some(lock)));
        }
        Ok(Found::Writable(
            Box::new(builder.without_state().await?),
            None,
        ))
    }

    async fn has_agents_credentials(
        &self,
        builder: &ConnectionBuilder<'_>,
        state_dir: &Path,
    ) -> Result<bool> {
        let folder = ConnectionFolder::new(state_dir, self.id);
        let Ok(Some(store)) = Store::open_read_only(&folder, &self.process.limits.open_files)
        else {
            return Ok(false);
        };
        let ours = Reader::of(builder.scraper().await.principal().await?);
        Ok(store
            .read(|store| store.singleton::<Reader>())
            .await
            .is_ok_and(|agents| agents == ours))
    }

    /// Files that another user made there, as under `sudo`, would lock the agent out of its own state.
    fn is_ours(&self, state_dir: &Path) -> bool {
        let owner = |path: &Path| path.metadata().ok().map(|found| found.uid());
        let own_folder = self.process.temporary_folder(Some(state_dir)).ok();
        state_dir.exists() && owner(state_dir) == own_folder.as_deref().and_then(owner)
    }

    async fn collect(
        &self,
        connection: &Connection,
        needed: &[Cycle],
        background: &[Cycle],
    ) -> Result<()> {
        let cycles = [background, needed].concat();
        let runner = Runner::start(connection.engine.clone(), Mode::Once, &cycles, Arc::new(()));
        let reports = runner.run(&cycles).await;
        runner.stop().await;
        for (cycle, report) in reports {
            if needed.contains(&cycle) {
                self.counters.add(report.counts);
                report.error.map_or(Ok(()), |error| Err(anyhow!(error)))?;
            } else if let Some(error) = report.error {
                tracing::warn!("{error}; so views and sizes may be out of date");
            }
        }
        Ok(())
    }
}

enum Found {
    /// No agent writes it, so the command does.
    Writable(Box<Connection>, Option<Arc<StateLock>>),
    Agents(Arc<Store>),
}

fn cache_dir(instance: &str) -> Option<PathBuf> {
    Some(
        dirs::cache_dir()?
            .join("athena-agent")
            .join(ConnectionFolder::name(instance)),
    )
}
