//! One connection at run time: its reader, its way to the backend, and its state.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use athena_agent_destinations::synq::{Origin, Uplink};
use athena_agent_model::Scope;
use athena_agent_scraper::{Scraper, Shared};
use athena_agent_state::{Cache, ConnectionFolder};
use parking_lot::Mutex;

use crate::checkpoints::{Checkpoints, Store};
use crate::config::{self, Invalid, Loaded};
use crate::cycles::LastListing;

pub struct Connection {
    pub id: String,
    pub config: config::Connection,
    pub scraper: Scraper,
    pub uplink: Uplink,
    pub checkpoints: Checkpoints,
    /// Held while the cache's tables are listed or uploaded.
    pub listing: tokio::sync::Mutex<LastListing>,
    /// Held while lineage is sent.
    pub lineage: tokio::sync::Mutex<()>,
    /// `None` in a dry run, whose cache must not pass for what the backend holds.
    cache_path: Option<PathBuf>,
    cache: Mutex<Option<Arc<Cache>>>,
}

impl Connection {
    /// Every enabled connection. Nothing is called or written yet.
    pub async fn all(
        loaded: &Loaded,
        uplink: &Uplink,
        shared: &Shared,
        is_dry_run: bool,
    ) -> Result<Vec<Arc<Self>>, Invalid> {
        loaded.require_a_connection()?;
        let mut connections = Vec::new();
        for (id, config) in loaded.enabled() {
            let scraper = Scraper::new(loaded.scraper_settings(id, config)?, shared.clone()).await;
            let folder = ConnectionFolder::new(&loaded.state_dir()?, id);
            connections.push(Arc::new(Self {
                id: id.clone(),
                config: config.clone(),
                checkpoints: Checkpoints::new(checkpoint_store(loaded, id, &scraper)?, is_dry_run),
                scraper,
                uplink: uplink.clone(),
                listing: Default::default(),
                lineage: Default::default(),
                cache_path: (!is_dry_run).then(|| folder.cache_path()),
                cache: Mutex::new(None),
            }));
        }
        Ok(connections)
    }

    pub fn scope(&self) -> &Scope {
        &self.scraper.settings().scope
    }

    /// The cache, rebuilt if need be. A cycle keeps to the one that it got, so it never sees half of two.
    pub fn cache(&self) -> Result<Arc<Cache>> {
        let mut slot = self.cache.lock();
        let cache = match (slot.as_ref(), &self.cache_path) {
            (Some(cache), _) if cache.is_sound() => return Ok(cache.clone()),
            (_, None) => Cache::temporary()?,
            (None, Some(path)) => Cache::open(path)?,
            (Some(_), Some(path)) => Cache::create(path)?,
        };
        Ok(slot.insert(Arc::new(cache)).clone())
    }

    /// The configured catalogs that are named in full, as they were spelled.
    pub fn catalog_names(&self) -> Vec<String> {
        let patterns = self.scraper.settings().catalogs.iter();
        patterns
            .filter_map(|pattern| pattern.exact())
            .map(str::to_owned)
            .collect()
    }

    /// Who the records are from. It fails if the credentials now lead to another account than the checkpoint's.
    pub async fn origin(&self) -> Result<Origin> {
        let instance = self.scraper.instance().await?;
        self.checkpoints.claim(&instance).await?;
        Ok(Origin {
            connection_id: self.id.clone(),
            instance,
            catalogs: self.catalog_names(),
        })
    }

    /// The cache, emptied if it was filled from another account or region.
    pub fn cache_of(&self, origin: &Origin) -> Result<Arc<Cache>> {
        let mut cache = self.cache()?;
        match (cache.note::<String>("instance")?, &self.cache_path) {
            (Some(instance), _) if instance == origin.instance => return Ok(cache),
            (Some(_), Some(path)) => {
                cache = self
                    .cache
                    .lock()
                    .insert(Arc::new(Cache::create(path)?))
                    .clone()
            }
            _ => {}
        }
        cache.set_note("instance", &origin.instance)?;
        Ok(cache)
    }
}

pub fn checkpoint_store(loaded: &Loaded, id: &str, scraper: &Scraper) -> Result<Store, Invalid> {
    Ok(match loaded.checkpoint_object(id)? {
        Some(url) => Store::S3(scraper.document(url)),
        None => Store::Disk(ConnectionFolder::new(&loaded.state_dir()?, id)),
    })
}
