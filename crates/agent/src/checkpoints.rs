//! Keeps a connection's checkpoint where the config says: in the state folder, or in S3.

use async_trait::async_trait;
use athena_agent_engine::{CheckpointStorage, Checkpoints, Error};
use athena_agent_scraper::{Document, S3Url, Scraper};
use athena_agent_store::checkpoint::TABLE_NAMES_SUFFIX;
use athena_agent_store::{Checkpoint, ConnectionFolder};

use crate::config::{Invalid, Loaded};

/// The checkpoint of a running agent. Nothing is read yet.
pub fn configured(loaded: &Loaded, id: &str, scraper: &Scraper) -> Result<Checkpoints, Invalid> {
    Ok(match loaded.checkpoint_object(id)? {
        Some(url) => Checkpoints::new(S3Checkpoint::new(scraper, url)),
        None => Checkpoints::new(ConnectionFolder::new(&loaded.state_dir()?, id)),
    })
}

/// The same place, for a document that is not a connection's checkpoint.
pub fn storage(
    loaded: &Loaded,
    id: &str,
    scraper: &Scraper,
) -> Result<Box<dyn CheckpointStorage>, Invalid> {
    Ok(match loaded.checkpoint_object(id)? {
        Some(url) => Box::new(S3Checkpoint::new(scraper, url)),
        None => Box::new(ConnectionFolder::new(&loaded.state_dir()?, id)),
    })
}

/// Writes a checkpoint in S3 back as it is, which shows the permission and which no running agent minds.
pub async fn probe_writing(scraper: &Scraper, url: S3Url) -> Result<(), Error> {
    let storage = S3Checkpoint::new(scraper, url);
    let saved = match storage.load().await? {
        Some((json, version)) => storage.save(json, Some(version)).await,
        None => {
            storage
                .save(Checkpoint::default().to_json().into(), None)
                .await
        }
    };
    saved.map(drop)
}

struct S3Checkpoint {
    checkpoint: Document,
    table_names: Document,
}

impl S3Checkpoint {
    fn new(scraper: &Scraper, url: S3Url) -> Self {
        let mut beside = url.clone();
        beside.key.push_str(TABLE_NAMES_SUFFIX);
        Self {
            checkpoint: scraper.document(url),
            table_names: scraper.document(beside),
        }
    }
}

#[async_trait]
impl CheckpointStorage for S3Checkpoint {
    fn place(&self) -> String {
        self.checkpoint.url().to_string()
    }

    async fn load(&self) -> Result<Option<(Vec<u8>, String)>, Error> {
        self.checkpoint.read().await.map_err(Error::external)
    }

    async fn save(&self, json: Vec<u8>, over: Option<String>) -> Result<bool, Error> {
        let version = self.checkpoint.replace(&json, over.as_deref()).await;
        Ok(version.map_err(Error::external)?.is_some())
    }

    async fn load_table_names(&self) -> Result<Option<Vec<u8>>, Error> {
        let stored = self.table_names.read().await.map_err(Error::external)?;
        Ok(stored.map(|(bytes, _)| bytes))
    }

    /// Where another agent writes meanwhile, its names are as new as these.
    async fn save_table_names(&self, bytes: Vec<u8>) -> Result<(), Error> {
        let stored = self.table_names.read().await.map_err(Error::external)?;
        let version = stored.map(|(_, version)| version);
        let put =
            self.table_names
                .put(bytes.into(), "application/octet-stream", version.as_deref());
        put.await.map(drop).map_err(Error::external)
    }
}
