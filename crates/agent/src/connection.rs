//! Puts one connection together: its scraper, its state and its destinations.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use athena_agent_engine::{self as engine, Checkpoints, MemoryCheckpoint};
use athena_agent_scraper::{Scraper, Settings};
use athena_agent_store::{Checkpoint, ConnectionFolder};

use crate::checkpoints;
use crate::config::{self, Invalid, Loaded};
use crate::destinations::Destinations;
use crate::organizations::Discovery;
use crate::process::Process;
use crate::source::AwsSource;

/// One account and region, ready to run.
#[derive(Clone)]
pub struct Connection {
    pub config: config::Connection,
    pub scraper: Scraper,
    pub engine: Arc<engine::Connection>,
}

/// A connection whose config has passed its checks. Nothing has been called or written.
pub struct ConnectionBuilder<'a> {
    loaded: &'a Loaded,
    process: &'a Process,
    id: String,
    config: config::Connection,
    /// A command may change these before it builds.
    pub scraper_settings: Settings,
    destinations: Destinations,
}

impl Connection {
    pub fn builder<'a>(
        loaded: &'a Loaded,
        process: &'a Process,
        id: &str,
        config: &config::Connection,
    ) -> Result<ConnectionBuilder<'a>, Invalid> {
        Ok(ConnectionBuilder {
            scraper_settings: loaded.scraper_settings(id, config)?,
            loaded,
            process,
            id: id.to_owned(),
            config: config.clone(),
            destinations: Destinations::default(),
        })
    }

    /// Every enabled and discovered connection, with the state that the config names. Hold the state
    /// folder's lock to run them.
    pub async fn all(
        loaded: &Loaded,
        process: &Process,
        destinations: &Destinations,
        discoveries: &[Discovery],
    ) -> Result<Vec<Self>, Invalid> {
        let mut connections = Vec::new();
        for builder in Self::builders(loaded, process, discoveries)? {
            let builder = builder.sending_to(destinations);
            connections.push(builder.with_configured_state().await?);
        }
        Ok(connections)
    }

    /// One for every enabled and discovered connection.
    pub fn builders<'a>(
        loaded: &'a Loaded,
        process: &'a Process,
        discoveries: &[Discovery],
    ) -> Result<Vec<ConnectionBuilder<'a>>, Invalid> {
        loaded.require_a_connection()?;
        let configured = loaded.enabled();
        let configured = configured.map(|(id, config)| (id.clone(), config.clone()));
        let discovered = discoveries.iter().flat_map(|it| it.connections(loaded));
        configured
            .chain(discovered)
            .map(|(id, config)| Self::builder(loaded, process, &id, &config))
            .collect()
    }

    pub fn id(&self) -> &str {
        &self.engine.settings.id
    }
}

impl ConnectionBuilder<'_> {
    pub fn sending_to(mut self, destinations: &Destinations) -> Self {
        self.destinations = destinations.clone();
        self
    }

    /// With the store and the checkpoint that the config names.
    pub async fn with_configured_state(self) -> Result<Connection, Invalid> {
        let folder = ConnectionFolder::new(&self.loaded.state_dir()?, &self.id);
        let mut source = self.source(&folder).await;
        source.is_agents = true;
        let checkpoints = checkpoints::configured(self.loaded, &self.id, source.scraper())?;
        Ok(self.build(source, folder, checkpoints))
    }

    /// With a store that ends with the process, and no checkpoint.
    pub async fn without_state(self) -> Result<Connection> {
        self.with_temporary_store(&Checkpoint::default()).await
    }

    /// With a store that ends with the process. Changes to `checkpoint` are not saved.
    pub async fn with_temporary_store(self, checkpoint: &Checkpoint) -> Result<Connection> {
        let state_dir = self.loaded.state_dir().ok();
        let folder = self.process.temporary_folder(state_dir.as_deref());
        let folder = folder.context("cannot make a temporary folder: set `TMPDIR`")?;
        Ok(self.with_store_in(&folder, checkpoint).await)
    }

    /// With a store under `state_dir`. Changes to `checkpoint` are not saved.
    pub async fn with_store_in(self, state_dir: &Path, checkpoint: &Checkpoint) -> Connection {
        let folder = ConnectionFolder::new(state_dir, &self.id);
        let source = self.source(&folder).await;
        let checkpoints = Checkpoints::new(MemoryCheckpoint::holding(checkpoint.to_json()));
        self.build(source, folder, checkpoints)
    }

    /// The checkpoint that the config names, as it is now.
    pub async fn saved_checkpoint(&self) -> Result<Checkpoint> {
        let scraper = self.scraper().await;
        let checkpoints = checkpoints::configured(self.loaded, &self.id, &scraper)?;
        Ok(checkpoints.read(Checkpoint::clone).await?)
    }

    /// A scraper alone, which keeps no state.
    pub async fn scraper(&self) -> Scraper {
        Scraper::new(self.scraper_settings.clone(), self.process.shared.clone()).await
    }

    async fn source(&self, folder: &ConnectionFolder) -> AwsSource {
        AwsSource::new(self.scraper_settings.clone(), self.process, folder).await
    }

    fn build(
        self,
        source: AwsSource,
        folder: ConnectionFolder,
        checkpoints: Checkpoints,
    ) -> Connection {
        let scraper = source.scraper().clone();
        let engine = engine::Connection::new(
            self.loaded.engine_settings(&self.id, &self.config),
            Arc::new(source),
            checkpoints,
            folder,
            self.destinations.all,
            self.process.limits.clone(),
        );
        Connection {
            config: self.config,
            scraper,
            engine: Arc::new(engine),
        }
    }
}
