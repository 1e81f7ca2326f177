//! The state folder: private to the user, and written by one process at a time.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::Error;
use crate::checkpoint::TABLE_NAMES_SUFFIX;
use crate::sqlite::with_journals;

/// The right to write in a state folder, for as long as this lives.
///
/// There are two lock files, so that an agent can tell another agent, which it must refuse to run
/// beside, from a command such as `show`, which it waits for.
#[derive(Debug)]
pub struct StateLock {
    _writer: File,
    _queue: Option<File>,
}

impl StateLock {
    /// Takes the folder for an agent, and makes it if need be. It waits while a command has it.
    pub fn for_agent(folder: &Path) -> Result<Self, Error> {
        let lock = Self::for_command(folder)?;
        Ok(Self {
            _queue: None,
            ..lock
        })
    }

    /// Takes the folder for a command. It waits for another command, and fails beside an agent.
    pub fn for_command(folder: &Path) -> Result<Self, Error> {
        create_folder(folder)?;
        let queue = private_file(&folder.join("command.lock"))?;
        queue.lock().map_err(Error::io(folder))?;
        let writer = private_file(&folder.join("agent.lock"))?;
        match writer.try_lock() {
            Ok(()) => Ok(Self {
                _writer: writer,
                _queue: Some(queue),
            }),
            Err(TryLockError::WouldBlock) => Err(Error::Locked(folder.to_owned())),
            Err(TryLockError::Error(cause)) => Err(Error::io(folder)(cause)),
        }
    }

    /// Tries writing in the folder, without taking it.
    pub fn probe(folder: &Path) -> Result<(), Error> {
        create_folder(folder)?;
        tempfile::tempfile_in(folder)
            .and_then(|mut file| file.write_all(b"\n"))
            .map_err(Error::io(folder))
    }
}

/// One connection's files.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConnectionFolder(PathBuf);

impl ConnectionFolder {
    /// Nothing is made until something is written.
    pub fn new(state: &Path, connection_id: &str) -> Self {
        Self(state.join(Self::name(connection_id)))
    }

    /// A connection's id as a single, harmless part of a path or key.
    pub fn name(connection_id: &str) -> String {
        const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
        utf8_percent_encode(connection_id, UNSAFE).to_string()
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Where the store is.
    pub fn store_path(&self) -> PathBuf {
        self.0.join("store.sqlite")
    }

    /// Where the checkpoint is.
    pub fn checkpoint_path(&self) -> PathBuf {
        self.0.join("checkpoint.json")
    }

    /// The checkpoint's JSON, if there is one yet.
    pub fn read_checkpoint(&self) -> Result<Option<Vec<u8>>, Error> {
        let path = self.checkpoint_path();
        ignore_missing(fs::read(&path)).map_err(Error::io(&path))
    }

    /// Replaces the checkpoint.
    pub fn write_checkpoint(&self, json: &[u8]) -> Result<(), Error> {
        self.replace(&self.checkpoint_path(), json)
    }

    /// The table names that lie beside the checkpoint, if there are any.
    pub fn read_table_names(&self) -> Result<Option<Vec<u8>>, Error> {
        let path = self.table_names_path();
        ignore_missing(fs::read(&path)).map_err(Error::io(&path))
    }

    /// Replaces the table names that lie beside the checkpoint.
    pub fn write_table_names(&self, bytes: &[u8]) -> Result<(), Error> {
        self.replace(&self.table_names_path(), bytes)
    }

    fn table_names_path(&self) -> PathBuf {
        self.0.join(format!("checkpoint.json{TABLE_NAMES_SUFFIX}"))
    }

    /// After a crash or a full disk, either the old or the new file is whole.
    fn replace(&self, path: &Path, content: &[u8]) -> Result<(), Error> {
        create_folder(&self.0)?;
        // A fixed name, so that a killed agent leaves one stray file at most.
        let draft = path.with_added_extension("new");
        let mut file = private_file(&draft)?;
        let mut replace = || {
            file.set_len(0)?;
            file.write_all(content)?;
            file.sync_all()?;
            fs::rename(&draft, path)?;
            File::open(&self.0)?.sync_all()
        };
        replace().map_err(Error::io(path))
    }
}

/// Makes an empty database file that only this user can read, unless there is one.
/// SQLite gives its journals the same mode.
pub(crate) fn create_database_file(path: &Path) -> Result<(), Error> {
    // Closing any descriptor of a file would release the locks that SQLite holds on it.
    if path.exists() {
        return Ok(());
    }
    path.parent().map_or(Ok(()), create_folder)?;
    // A journal that outlived its database must not be applied to the new one.
    for stale in with_journals(path) {
        ignore_missing(fs::remove_file(&stale)).map_err(Error::io(&stale))?;
    }
    private_file(path).map(drop)
}

pub(crate) fn ignore_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn create_folder(path: &Path) -> Result<(), Error> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .map_err(Error::io(path))
}

fn private_file(path: &Path) -> Result<File, Error> {
    OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .open(path)
        .map_err(Error::io(path))
}
