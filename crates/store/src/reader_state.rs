//! The readers' bulky state, such as a Delta table's files, in a SQLite file apart from the store.
//!
//! All of it can be read from AWS again, so a file that is damaged or of another layout is replaced.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use athena_agent_model::{ReaderState, StateChange, StateEntry, TableName};
use parking_lot::Mutex;

use crate::encoding::Key;
use crate::folder::{create_database_file, ignore_missing};
use crate::sqlite::SqliteFile;
use crate::{ConnectionFolder, Error, OpenFiles, Transaction};

const SCHEMA: &str = "CREATE TABLE tables (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);
    CREATE TABLE entries (table_id INTEGER NOT NULL, key BLOB NOT NULL, value BLOB NOT NULL, UNIQUE (table_id, key));";
const OF_TABLE: &str = "FROM entries WHERE table_id = (SELECT id FROM tables WHERE name = ?1)";

/// A [`ReaderState`] on disk. No file is made until something is written.
pub struct SqliteReaderState {
    path: PathBuf,
    layout: u32,
    open_files: OpenFiles,
    file: Mutex<Option<Arc<SqliteFile>>>,
}

impl SqliteReaderState {
    /// `layout` names how the readers encode their state. It must not be 0.
    pub fn new(folder: &ConnectionFolder, layout: u32, open_files: &OpenFiles) -> Self {
        Self {
            path: folder.path().join("readers.sqlite"),
            layout,
            open_files: open_files.clone(),
            file: Mutex::new(None),
        }
    }

    /// Deletes the state of each table for which `is_kept` is false.
    pub fn retain(&self, is_kept: impl Fn(&TableName) -> Result<bool, Error>) -> Result<(), Error> {
        self.if_exists(|transaction| {
            let names: Vec<TableName> = transaction.rows("SELECT name FROM tables", [], |row| {
                Ok(row.get::<_, Key<_>>(0)?.0)
            })?;
            for name in &names {
                if !is_kept(name)? {
                    transaction.execute(&format!("DELETE {OF_TABLE}"), [Key(name)])?;
                    transaction.execute("DELETE FROM tables WHERE name = ?1", [Key(name)])?;
                }
            }
            Ok(())
        })
        .map(drop)
    }

    /// Gives back the file's descriptors and memory until it is next used.
    pub fn close(&self) {
        let file = self.file.lock().clone();
        file.inspect(|file| file.close());
    }

    fn if_exists<T>(
        &self,
        work: impl FnOnce(&mut Transaction<'_>) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        self.path.exists().then(|| self.transact(work)).transpose()
    }

    fn transact<T>(
        &self,
        work: impl FnOnce(&mut Transaction<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.file()?.transact(work)
    }

    fn file(&self) -> Result<Arc<SqliteFile>, Error> {
        let mut slot = self.file.lock();
        let file = match slot.take() {
            Some(file) if file.is_intact() => file,
            Some(file) => {
                file.retire();
                self.replace()?
            }
            None => match self.open() {
                Err(Error::DamagedStore(_) | Error::NewerVersion { .. }) => self.replace()?,
                opened => opened?,
            },
        };
        Ok(slot.insert(file).clone())
    }

    fn replace(&self) -> Result<Arc<SqliteFile>, Error> {
        ignore_missing(std::fs::remove_file(&self.path)).map_err(Error::io(&self.path))?;
        self.open()
    }

    fn open(&self) -> Result<Arc<SqliteFile>, Error> {
        create_database_file(&self.path)?;
        let file = SqliteFile::new(self.path.clone(), false, |_, _| Ok(()), &self.open_files);
        file.transact(|transaction| {
            let sqlite = transaction.connection();
            match sqlite.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? {
                0 => Ok(sqlite
                    .execute_batch(&format!("{SCHEMA} PRAGMA user_version = {};", self.layout))?),
                layout if layout == self.layout => Ok(()),
                layout => Err(Error::NewerVersion {
                    place: self.path.display().to_string(),
                    version: layout.into(),
                }),
            }
        })?;
        Ok(file)
    }
}

impl ReaderState for SqliteReaderState {
    fn scan(
        &self,
        table: &TableName,
        keys: Range<&[u8]>,
        limit: usize,
    ) -> io::Result<Vec<StateEntry>> {
        let sql = format!(
            "SELECT key, value {OF_TABLE} AND key >= ?2 AND key < ?3 ORDER BY key LIMIT ?4"
        );
        let values = (
            Key(table),
            keys.start,
            keys.end,
            i64::try_from(limit).unwrap_or(i64::MAX),
        );
        let entries = self.if_exists(|transaction| {
            transaction.rows(&sql, values, |row| Ok((row.get(0)?, row.get(1)?)))
        });
        Ok(entries.map_err(io::Error::other)?.unwrap_or_default())
    }

    fn get(&self, table: &TableName, keys: &[&[u8]]) -> io::Result<Vec<Option<Vec<u8>>>> {
        let sql = format!("SELECT value {OF_TABLE} AND key = ?2");
        let values = self.if_exists(|transaction| {
            keys.iter()
                .map(|key| transaction.value(&sql, (Key(table), key)))
                .collect()
        });
        Ok(values
            .map_err(io::Error::other)?
            .unwrap_or_else(|| vec![None; keys.len()]))
    }

    fn write(&self, table: &TableName, changes: Vec<StateChange>) -> io::Result<()> {
        self.transact(|transaction| {
            transaction.execute("INSERT OR IGNORE INTO tables (name) VALUES (?1)", [Key(table)])?;
            let id: Option<i64> = transaction.value("SELECT id FROM tables WHERE name = ?1", [Key(table)])?;
            for change in changes {
                match change {
                    StateChange::Put(key, value) => {
                        let sql = "INSERT INTO entries VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET value = ?3";
                        transaction.execute(sql, (id, key, value))
                    }
                    StateChange::Delete(key) => transaction.execute("DELETE FROM entries WHERE table_id = ?1 AND key = ?2", (id, key)),
                    StateChange::DeleteRange(keys) => {
                        let sql = "DELETE FROM entries WHERE table_id = ?1 AND key >= ?2 AND key < ?3";
                        transaction.execute(sql, (id, keys.start, keys.end))
                    }
                }?;
            }
            Ok(())
        })
        .map_err(io::Error::other)
    }
}
