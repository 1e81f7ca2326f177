//! Opens one connection's store, and runs transactions on it off the async threads.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempDir;
use tokio::sync::Semaphore;

use crate::folder::{create_database_file, ignore_missing};
use crate::queue::JobQueue;
use crate::sqlite::{Prepare, SqliteFile, with_journals};
use crate::{ConnectionFolder, Error, OpenFiles, Spool, Transaction, digest_index};

/// The statements that bring a store from each version to the next. The first makes it.
const MIGRATIONS: [&str; 1] = [include_str!("schema.sql")];

/// One transaction runs at a time, so more threads than this would only wait for their turn.
const MAX_THREADS: usize = 4;

/// The place of a write in the order of all writes to one store. The first is 1.
pub type Revision = i64;

/// One connection's current state and history. It has one writer, and readers in other processes.
pub struct Store {
    file: Arc<SqliteFile>,
    /// Names this opening of the store. See [`Transaction::has_revision`].
    epoch: String,
    transactions: JobQueue,
    threads: Arc<Semaphore>,
    _temporary_folder: Option<TempDir>,
}

impl Store {
    /// Opens the store for writing, and makes it if there is none. Hold the state folder's lock.
    ///
    /// A damaged one is kept beside it as `store.old.sqlite`, and a new one takes its place.
    pub fn open(folder: &ConnectionFolder, open_files: &OpenFiles) -> Result<Arc<Self>, Error> {
        // Release 0.1 kept a cache here, which holds the SQL of views with its literals.
        for path in with_journals(&folder.path().join("cache.sqlite")) {
            ignore_missing(std::fs::remove_file(&path)).map_err(Error::io(&path))?;
        }
        let opened = match Self::open_at(folder.store_path(), open_files) {
            Err(Error::DamagedStore(_)) => {
                set_aside(&folder.store_path(), "is damaged")?;
                Self::open_at(folder.store_path(), open_files)
            }
            opened => opened,
        };
        opened.map(Arc::new)
    }

    /// Opens a store that another process writes. `None` if there is none of this release's version.
    pub fn open_read_only(
        folder: &ConnectionFolder,
        open_files: &OpenFiles,
    ) -> Result<Option<Arc<Self>>, Error> {
        let file = SqliteFile::new(folder.store_path(), true, |_, _| Ok(()), open_files);
        if !file.is_intact()
            || file.transact(|store| version_of(store.connection()))? != MIGRATIONS.len()
        {
            return Ok(None);
        }
        Ok(Some(Arc::new(Self {
            file,
            epoch: String::new(),
            transactions: JobQueue::default(),
            threads: Arc::new(Semaphore::new(MAX_THREADS)),
            _temporary_folder: None,
        })))
    }

    /// Fails if the folder has the store of a later release.
    pub fn check_version(folder: &ConnectionFolder) -> Result<(), Error> {
        let file = SqliteFile::new(
            folder.store_path(),
            true,
            |_, _| Ok(()),
            &OpenFiles::default(),
        );
        // An agent replaces a store that is missing or damaged.
        match file.transact(|store| version_of(store.connection())) {
            Ok(version) => pending_migrations(version, file.path()).map(drop),
            Err(_) => Ok(()),
        }
    }

    /// A store that is deleted when it is dropped.
    pub fn temporary(open_files: &OpenFiles) -> Result<Arc<Self>, Error> {
        let folder =
            TempDir::with_prefix("athena-agent-").map_err(Error::io(&std::env::temp_dir()))?;
        let store = Self::open_at(folder.path().join("store.sqlite"), open_files)?;
        Ok(Arc::new(Self {
            _temporary_folder: Some(folder),
            ..store
        }))
    }

    fn open_at(path: PathBuf, open_files: &OpenFiles) -> Result<Self, Error> {
        create_database_file(&path)?;
        let prepare: Prepare = |sqlite, path| {
            migrate(sqlite, path)?;
            digest_index::write_batch(sqlite)
        };
        let file = SqliteFile::new(path, false, prepare, open_files);
        let epoch = uuid::Uuid::new_v4().to_string();
        file.transact(|store| store.begin_epoch(&epoch))?;
        Ok(Self {
            file,
            epoch,
            transactions: JobQueue::default(),
            threads: Arc::new(Semaphore::new(MAX_THREADS)),
            _temporary_folder: None,
        })
    }

    /// Names this opening of the store. A position is a revision within an epoch.
    pub fn epoch(&self) -> &str {
        &self.epoch
    }

    /// False once it has proved damaged, or its file is gone. Then [`Self::retire`] it and open another.
    pub fn is_intact(&self) -> bool {
        self.file.is_intact()
    }

    pub(crate) fn mark_damaged(&self) {
        self.file.mark_damaged();
    }

    /// Closes it for good, and moves what is left of it out of the way. `cause` is for the warning.
    pub fn retire(&self, cause: &str) -> Result<(), Error> {
        self.file.retire();
        set_aside(self.file.path(), cause)
    }

    /// Waits for the transaction that is running, and makes every later one fail.
    pub fn shut_down(&self) {
        self.file.close();
        self.file.retire();
    }

    /// A buffer that spills to a nameless file beside the store.
    pub fn spool<T>(&self) -> Spool<T> {
        Spool::new(self.file.path().parent().unwrap_or(Path::new(".")))
    }

    /// Bytes that spill to a nameless file beside the store, where a host without `/tmp` has room too.
    pub fn scratch_file(&self) -> tempfile::SpooledTempFile {
        const MAX_MEMORY_BYTES: usize = 256 << 10;
        let folder = self.file.path().parent().unwrap_or(Path::new("."));
        tempfile::spooled_tempfile_in(MAX_MEMORY_BYTES, folder)
    }

    /// Runs `work` on one consistent state of the store.
    pub async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Transaction<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.write(|store| work(store)).await
    }

    /// Runs `work` in a transaction. Once it has begun, dropping this future does not stop it.
    pub async fn write<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Transaction<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let store = self.clone();
        let done = self.transactions.run(move || store.blocking_write(work));
        done.await.unwrap_or(Err(Error::Internal))
    }

    /// Runs `work` on a thread that may block, for work that does more than one transaction holds.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let store = self.clone();
        let span = tracing::Span::current();
        let permit = self.threads.clone().acquire_owned().await;
        let run = move || {
            let _permit = permit;
            span.in_scope(|| work(&store))
        };
        let done = tokio::task::spawn_blocking(run).await;
        done.unwrap_or(Err(Error::Internal))
    }

    /// As [`Self::read`], on this thread.
    pub fn blocking_read<T>(
        &self,
        work: impl FnOnce(&Transaction<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.file.transact(|store| work(store))
    }

    /// As [`Self::write`], on this thread.
    pub fn blocking_write<T>(
        &self,
        work: impl FnOnce(&mut Transaction<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.file.transact(work)
    }

    /// Starts to fold the journal into the file, beside other work, so that closing has little left to do.
    pub fn start_folding(&self) {
        let file = self.file.clone();
        tokio::task::spawn_blocking(move || file.fold_journal());
    }

    /// Empties the journal, and gives back the file's descriptors and memory until it is next used.
    pub fn close(&self) {
        self.file.close();
    }
}

fn version_of(sqlite: &rusqlite::Connection) -> Result<usize, Error> {
    let version: u32 = sqlite.pragma_query_value(None, "user_version", |row| row.get(0))?;
    Ok(version as usize)
}

fn pending_migrations(version: usize, path: &Path) -> Result<&'static [&'static str], Error> {
    MIGRATIONS
        .get(version..)
        .ok_or_else(|| Error::NewerVersion {
            place: path.display().to_string(),
            version: version as u64,
        })
}

fn migrate(sqlite: &rusqlite::Connection, path: &Path) -> Result<(), Error> {
    let version = version_of(sqlite)?;
    let pending = pending_migrations(version, path)?;
    for (statements, next_version) in pending.iter().zip(version + 1..) {
        sqlite.execute_batch(&format!(
            "{statements} PRAGMA user_version = {next_version};"
        ))?;
    }
    Ok(())
}

/// Most of its history cannot be read from AWS again, so a store that is given up is kept for its owner.
fn set_aside(path: &Path, cause: &str) -> Result<(), Error> {
    if !path.exists() {
        tracing::warn!("{} is gone, and is filled again from AWS", path.display());
        return Ok(());
    }
    let kept = path.with_extension("old.sqlite");
    for (from, to) in with_journals(path).iter().zip(with_journals(&kept)) {
        // A journal of a store that was set aside earlier must not be applied to this one.
        ignore_missing(std::fs::remove_file(&to)).map_err(Error::io(&to))?;
        ignore_missing(std::fs::rename(from, to)).map_err(Error::io(from))?;
    }
    tracing::warn!(
        "the store {cause}, so a new one is filled from AWS. The old one is now {}",
        kept.display()
    );
    Ok(())
}
