//! Changes a connection's checkpoint without losing another agent's change.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use athena_agent_store::checkpoint::{TableNames, Topic};
use athena_agent_store::{Checkpoint, ConnectionFolder};
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::Error;

const MAX_CONFLICTS: usize = 20;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

/// Where a checkpoint is kept.
#[async_trait]
pub trait CheckpointStorage: Send + Sync {
    /// Its path or URL, for messages.
    fn place(&self) -> String;

    /// The stored JSON and a tag of that version, if there is a checkpoint.
    async fn load(&self) -> Result<Option<(Vec<u8>, String)>, Error>;

    /// Replaces the version that has this tag, or none. Gives false if another writer came first.
    async fn save(&self, json: Vec<u8>, over: Option<String>) -> Result<bool, Error>;

    /// The file of [`TableNames`] that lies beside it, if there is one.
    async fn load_table_names(&self) -> Result<Option<Vec<u8>>, Error>;

    /// Replaces that file.
    async fn save_table_names(&self, bytes: Vec<u8>) -> Result<(), Error>;
}

/// On disk, where the state folder's lock keeps other writers away.
#[async_trait]
impl CheckpointStorage for ConnectionFolder {
    fn place(&self) -> String {
        self.checkpoint_path().display().to_string()
    }

    async fn load(&self) -> Result<Option<(Vec<u8>, String)>, Error> {
        let folder = self.clone();
        let json = tokio::task::spawn_blocking(move || folder.read_checkpoint()).await;
        Ok(json
            .map_err(|_| Error::Internal)??
            .map(|json| (json, String::new())))
    }

    async fn save(&self, json: Vec<u8>, _: Option<String>) -> Result<bool, Error> {
        let folder = self.clone();
        let written = tokio::task::spawn_blocking(move || folder.write_checkpoint(&json)).await;
        written.map_err(|_| Error::Internal)??;
        Ok(true)
    }

    async fn load_table_names(&self) -> Result<Option<Vec<u8>>, Error> {
        let folder = self.clone();
        let bytes = tokio::task::spawn_blocking(move || folder.read_table_names()).await;
        Ok(bytes.map_err(|_| Error::Internal)??)
    }

    async fn save_table_names(&self, bytes: Vec<u8>) -> Result<(), Error> {
        let folder = self.clone();
        let written = tokio::task::spawn_blocking(move || folder.write_table_names(&bytes)).await;
        Ok(written.map_err(|_| Error::Internal)??)
    }
}

/// A checkpoint that ends with the process. Clones share it.
#[derive(Debug, Clone, Default)]
pub struct MemoryCheckpoint {
    json: MemoryFile,
    table_names: MemoryFile,
}

type MemoryFile = Arc<parking_lot::Mutex<Option<Vec<u8>>>>;

impl MemoryCheckpoint {
    /// Starts with this JSON.
    pub fn holding(json: impl Into<Vec<u8>>) -> Self {
        Self {
            json: Arc::new(Some(json.into()).into()),
            ..Self::default()
        }
    }
}

#[async_trait]
impl CheckpointStorage for MemoryCheckpoint {
    fn place(&self) -> String {
        "memory".to_owned()
    }

    async fn load(&self) -> Result<Option<(Vec<u8>, String)>, Error> {
        Ok(self.json.lock().clone().map(|json| (json, String::new())))
    }

    async fn save(&self, json: Vec<u8>, _: Option<String>) -> Result<bool, Error> {
        *self.json.lock() = Some(json);
        Ok(true)
    }

    async fn load_table_names(&self) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.table_names.lock().clone())
    }

    async fn save_table_names(&self, bytes: Vec<u8>) -> Result<(), Error> {
        *self.table_names.lock() = Some(bytes);
        Ok(())
    }
}

type PositionLock = Arc<Mutex<()>>;

/// One connection's checkpoint.
pub struct Checkpoints {
    storage: Arc<dyn CheckpointStorage>,
    /// As it was last read or written. Locked for the whole of a change.
    latest: Arc<Mutex<Option<Checkpoint>>>,
    /// By destination and topic.
    position_locks: parking_lot::Mutex<HashMap<(String, Topic), PositionLock>>,
    is_closed: AtomicBool,
}

impl Checkpoints {
    /// Nothing is read yet.
    pub fn new(storage: impl CheckpointStorage + 'static) -> Self {
        Self {
            storage: Arc::new(storage),
            latest: Arc::default(),
            position_locks: parking_lot::Mutex::default(),
            is_closed: AtomicBool::new(false),
        }
    }

    /// Its path or URL.
    pub fn place(&self) -> String {
        self.storage.place()
    }

    /// Waits until no other delivery of this process reads from this position.
    pub(crate) async fn lock_position(
        &self,
        destination: String,
        topic: Topic,
    ) -> OwnedMutexGuard<()> {
        let lock = self
            .position_locks
            .lock()
            .entry((destination, topic))
            .or_default()
            .clone();
        lock.lock_owned().await
    }

    /// Looks at the checkpoint as this process last saw it.
    pub async fn read<T>(&self, look: impl FnOnce(&Checkpoint) -> T) -> Result<T, Error> {
        let mut latest = self.latest.lock().await;
        Ok(look(match &mut *latest {
            Some(checkpoint) => checkpoint,
            unread => unread.insert(self.load().await?.0),
        }))
    }

    /// Reads the stored checkpoint, applies `change` and saves it. So a damaged one is never
    /// overwritten, and after another agent's write `change` is applied again, on top of that.
    pub async fn update<T>(&self, change: impl Fn(&mut Checkpoint) -> T) -> Result<T, Error> {
        let mut latest = self.latest.clone().lock_owned().await;
        for _ in 0..MAX_CONFLICTS {
            self.ensure_open()?;
            *latest = None;
            let (stored, version) = self.load().await?;
            let mut changed = stored.clone();
            let answer = change(&mut changed);
            if changed != stored {
                let storage = self.storage.clone();
                let json = changed.to_json().into_bytes();
                // The task keeps the lock, so that a write whose caller has gone cannot overlap the next.
                let save = tokio::spawn(async move { (storage.save(json, version).await, latest) });
                let (is_saved, lock) = save.await.map_err(|_| Error::Internal)?;
                latest = lock;
                if !is_saved? {
                    continue;
                }
            }
            *latest = Some(changed);
            return Ok(answer);
        }
        Err(Error::CheckpointContended(self.place()))
    }

    /// The names of the tables that are too many for the checkpoint itself.
    pub(crate) async fn table_names(&self) -> Result<TableNames, Error> {
        let digest = self
            .read(|checkpoint| checkpoint.table_names_digest)
            .await?;
        if digest.is_none() {
            return Ok(TableNames::default());
        }
        let bytes = self.storage.load_table_names().await?;
        Ok(bytes
            .as_deref()
            .and_then(TableNames::parse)
            .unwrap_or_default())
    }

    pub(crate) async fn save_table_names(&self, names: &TableNames) -> Result<(), Error> {
        self.ensure_open()?;
        self.storage.save_table_names(names.to_bytes()).await
    }

    /// Fails if the checkpoint is that of another account or region.
    pub async fn ensure_instance(&self, instance: &str) -> Result<(), Error> {
        match self.read(|checkpoint| checkpoint.instance.clone()).await? {
            Some(stored) if stored != instance => Err(Error::OtherInstance {
                place: self.place(),
                stored,
                current: instance.to_owned(),
            }),
            _ => Ok(()),
        }
    }

    /// Refuses every later change, and waits for the one that is being saved.
    pub(crate) async fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
        // A save to S3 that is still on its way after this is conditional, so it can undo nothing.
        _ = tokio::time::timeout(CLOSE_TIMEOUT, self.latest.lock()).await;
    }

    pub(crate) fn ensure_open(&self) -> Result<(), Error> {
        if self.is_closed.load(Ordering::Relaxed) {
            Err(Error::Closed)
        } else {
            Ok(())
        }
    }

    async fn load(&self) -> Result<(Checkpoint, Option<String>), Error> {
        Ok(match self.storage.load().await? {
            Some((json, version)) => (Checkpoint::parse(&json, &self.place())?, Some(version)),
            None => (Checkpoint::default(), None),
        })
    }
}
