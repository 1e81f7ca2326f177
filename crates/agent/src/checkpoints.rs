//! Keeps a connection's checkpoint where the config says: in the state folder, or in S3.

use async_trait::async_trait;
use athena_agent_engine::{CheckpointStorage, Checkpoints, Error};
use athena_agent_scraper::{Document, Scraper};
use athena_agent_store::{Checkpoint, ConnectionFolder};

use crate::config::{Invalid, Loaded};

/// The checkpoint of a running agent. Nothing is read yet.
pub fn configured(loaded: &Loaded, id: &str, scraper: &Scraper) -> Result<Checkpoints, Invalid> {
    Ok(match loaded.checkpoint_object(id)? {
        Some(url) => Checkpoints::new(S3Checkpoint(scraper.document(url))),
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
        Some(url) => Box::new(S3Checkpoint(scraper.document(url))),
        None => Box::new(ConnectionFolder::new(&loaded.state_dir()?, id)),
    })
}

/// Writes a checkpoint in S3 back as it is, which shows the permission and which no running agent minds.
pub async fn probe_writing(document: Document) -> Result<(), Error> {
    let storage = S3Checkpoint(document);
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

struct S3Checkpoint(Document);

#[async_trait]
impl CheckpointStorage for S3Checkpoint {
    fn place(&self) -> String {
        self.0.url().to_string()
    }

    async fn load(&self) -> Result<Option<(Vec<u8>, String)>, Error> {
        self.0.read().await.map_err(Error::external)
    }

    async fn save(&self, json: Vec<u8>, over: Option<String>) -> Result<bool, Error> {
        let version = self.0.replace(&json, over.as_deref()).await;
        Ok(version.map_err(Error::external)?.is_some())
    }
}
