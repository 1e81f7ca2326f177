//! What all the connections of the process share.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use athena_agent_engine::Limits;
use athena_agent_scraper::Shared;
use athena_agent_store::{Error, StateLock};
use parking_lot::Mutex;
use tempfile::TempDir;

/// Well within the 10 s that a container gets to stop.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(5);
const TEMPORARY_PREFIX: &str = "athena-agent-";

#[derive(Default)]
pub struct Process {
    /// The scrapers' meter, rates and sockets.
    pub shared: Shared,
    /// The engine's bounds on memory and open files.
    pub limits: Limits,
    temporary_folders: Mutex<Vec<TempDir>>,
    command_locks: tokio::sync::Mutex<HashMap<PathBuf, Weak<StateLock>>>,
}

impl Process {
    /// A new folder that is deleted when the process ends. In a container whose root is read-only,
    /// the only place for it is `state_dir`.
    pub fn temporary_folder(&self, state_dir: Option<&Path>) -> io::Result<PathBuf> {
        let in_state_dir = |error| match state_dir {
            Some(dir) => TempDir::with_prefix_in(TEMPORARY_PREFIX, dir),
            None => Err(error),
        };
        let folder = TempDir::with_prefix(TEMPORARY_PREFIX).or_else(in_state_dir)?;
        let path = folder.path().to_owned();
        self.temporary_folders.lock().push(folder);
        Ok(path)
    }

    /// Takes a state folder for a command. The command's connections share the lock, or they would wait for each other.
    pub async fn lock_for_command(&self, folder: &Path) -> Result<Arc<StateLock>, Error> {
        let mut locks = self.command_locks.lock().await;
        if let Some(lock) = locks.get(folder).and_then(Weak::upgrade) {
            return Ok(lock);
        }
        let path = folder.to_owned();
        let locked = tokio::task::spawn_blocking(move || StateLock::for_command(&path)).await;
        let lock = Arc::new(locked.map_err(|_| Error::Internal)??);
        locks.insert(folder.to_owned(), Arc::downgrade(&lock));
        Ok(lock)
    }

    /// Waits for the work that outlives a dropped future, such as stopping an Athena query.
    pub async fn finish_cleanup(&self) {
        let cleanup = &self.shared.cleanup;
        cleanup.close();
        _ = tokio::time::timeout(CLEANUP_TIMEOUT, cleanup.wait()).await;
        cleanup.reopen();
    }
}
