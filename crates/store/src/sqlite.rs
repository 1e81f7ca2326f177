//! A SQLite file that is open only while it is in use, so that many connections need few descriptors.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use crate::digest_index::DigestIndex;
use crate::{Error, Transaction};

/// Each takes three descriptors.
const MAX_OPEN_FILES: usize = 32;
/// A reader in another process holds a lock only for a moment.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
/// `secure_delete` overwrites what a stricter policy removes. A write folds the journal into the
/// file only at 16 MiB, as that waits for the disk. It is emptied when the file is closed.
/// One file caches up to 8 MiB of pages, and `soft_heap_limit` keeps all files together to 24 MiB.
const PRAGMAS: &str =
    "PRAGMA page_size = 4096; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
    PRAGMA cache_size = -8192; PRAGMA soft_heap_limit = 25165824; PRAGMA secure_delete = ON;
    PRAGMA temp_store = MEMORY; PRAGMA wal_autocheckpoint = 4096;";

/// Runs on each new connection to a file, in a transaction.
pub(crate) type Prepare = fn(&Connection, &Path) -> Result<(), Error>;

/// Bounds the SQLite files that a process has open. Clones share the bound.
#[derive(Clone, Default)]
pub struct OpenFiles(Arc<Mutex<VecDeque<Weak<SqliteFile>>>>);

impl OpenFiles {
    /// Records that a file was opened, and closes those that have been open longest if there are too many.
    fn add(&self, file: &Arc<SqliteFile>) {
        let surplus: Vec<_> = {
            let mut open = self.0.lock();
            open.retain(|other| other.strong_count() > 0 && other.as_ptr() != Arc::as_ptr(file));
            open.push_back(Arc::downgrade(file));
            let count = open.len().saturating_sub(MAX_OPEN_FILES);
            open.drain(..count)
                .filter_map(|other| other.upgrade())
                .collect()
        };
        for other in surplus {
            if !other.try_close() {
                self.0.lock().push_back(Arc::downgrade(&other));
            }
        }
    }
}

/// A connection, with the part of the file's state that is in memory.
struct OpenFile {
    sqlite: Connection,
    digests: DigestIndex,
}

pub(crate) struct SqliteFile {
    path: PathBuf,
    is_read_only: bool,
    prepare: Prepare,
    connection: Mutex<Option<OpenFile>>,
    /// Held while the journal is folded through a second connection.
    folding: Mutex<()>,
    is_damaged: AtomicBool,
    open_files: OpenFiles,
}

impl SqliteFile {
    /// The file must exist, so that one which is deleted later does not come back empty.
    pub fn new(
        path: PathBuf,
        is_read_only: bool,
        prepare: Prepare,
        open_files: &OpenFiles,
    ) -> Arc<Self> {
        Arc::new(Self {
            path,
            is_read_only,
            prepare,
            connection: Mutex::new(None),
            folding: Mutex::new(()),
            is_damaged: AtomicBool::new(false),
            open_files: open_files.clone(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// False once it has proved damaged, or its file is gone.
    pub fn is_intact(&self) -> bool {
        !self.is_damaged.load(Ordering::Relaxed) && self.path.exists()
    }

    pub fn mark_damaged(&self) {
        self.is_damaged.store(true, Ordering::Relaxed);
    }

    /// Makes every later use fail, as another file may take its path.
    pub fn retire(&self) {
        self.mark_damaged();
        self.connection.lock().take();
        drop(self.folding.lock());
    }

    /// Runs `work` in a transaction, which commits if it succeeds.
    pub fn transact<T>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Transaction<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut slot = self.connection.lock();
        let run = || {
            // Taken out, so that a failure or a panic closes it, which rolls the transaction back.
            let mut open = match slot.take() {
                Some(open) => open,
                None => self.open()?,
            };
            let mut transaction = Transaction::new(&mut open.sqlite, &mut open.digests);
            transaction.execute("BEGIN", [])?;
            let value = work(&mut transaction)?;
            transaction.finish()?;
            transaction.execute("COMMIT", [])?;
            *slot = Some(open);
            Ok(value)
        };
        run().inspect_err(|error| {
            if matches!(error, Error::DamagedStore(_)) {
                self.mark_damaged();
            }
        })
    }

    /// Folds the journal into the file through a second connection, so that transactions go on meanwhile.
    /// If this fails, closing does it.
    pub fn fold_journal(&self) {
        let _folding = self.folding.lock();
        if let Ok(connection) = self.connect() {
            _ = connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
        }
    }

    /// Folds the journal into the file and closes it, unless it is in use.
    pub fn try_close(&self) -> bool {
        let Some(mut slot) = self.connection.try_lock() else {
            return false;
        };
        self.close_locked(&mut slot);
        true
    }

    /// As [`Self::try_close`], but waits for its turn.
    pub fn close(&self) {
        self.close_locked(&mut self.connection.lock());
    }

    fn close_locked(&self, slot: &mut Option<OpenFile>) {
        if let Some(open) = slot.take().filter(|_| !self.is_read_only) {
            let _folding = self.folding.lock();
            // If this fails, the journal stays and loses nothing.
            _ = open.sqlite.busy_timeout(Duration::ZERO);
            _ = open.sqlite.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        }
    }

    fn connect(&self) -> Result<Connection, Error> {
        if !self.is_intact() {
            return Err(Error::DamagedStore(rusqlite::Error::InvalidPath(
                self.path.clone(),
            )));
        }
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(&self.path, flags)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        Ok(connection)
    }

    fn open(self: &Arc<Self>) -> Result<OpenFile, Error> {
        let mut connection = self.connect()?;
        connection.set_prepared_statement_cache_capacity(96);
        connection.execute_batch(if self.is_read_only {
            "PRAGMA temp_store = MEMORY"
        } else {
            PRAGMAS
        })?;
        let transaction = connection.transaction()?;
        (self.prepare)(&transaction, &self.path)?;
        transaction.commit()?;
        connection.pragma_update(None, "query_only", self.is_read_only)?;
        self.open_files.add(self);
        Ok(OpenFile {
            sqlite: connection,
            digests: DigestIndex::default(),
        })
    }
}

/// A database's file, then its journal and the journal's index.
pub(crate) fn with_journals(path: &Path) -> [PathBuf; 3] {
    ["", "-wal", "-shm"].map(|suffix| {
        let mut name = path.as_os_str().to_owned();
        name.push(suffix);
        name.into()
    })
}
