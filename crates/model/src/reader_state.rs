//! Where readers keep bulky state about a table, such as a Delta table's files or footers' counts.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::TableName;

/// An ordered map of bytes for each table. Its methods may block, so call them off the async threads.
///
/// It is a cache. A table's entries can vanish between two reads of the table, always all together,
/// so a reader keeps a header among them that says what they describe.
pub trait ReaderState: Send + Sync {
    /// The first `limit` entries whose keys are in `keys`, in order.
    fn scan(
        &self,
        table: &TableName,
        keys: Range<&[u8]>,
        limit: usize,
    ) -> io::Result<Vec<StateEntry>>;

    /// The value of each key.
    fn get(&self, table: &TableName, keys: &[&[u8]]) -> io::Result<Vec<Option<Vec<u8>>>>;

    /// Applies all the changes in order, or none of them.
    fn write(&self, table: &TableName, changes: Vec<StateChange>) -> io::Result<()>;
}

/// A key and its value.
pub type StateEntry = (Vec<u8>, Vec<u8>);

/// One change to a [`ReaderState`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StateChange {
    /// Sets a key's value.
    Put(Vec<u8>, Vec<u8>),
    /// Removes a key.
    Delete(Vec<u8>),
    /// Removes every key in the range.
    DeleteRange(Range<Vec<u8>>),
}

type Entries = BTreeMap<Vec<u8>, Vec<u8>>;

/// A [`ReaderState`] that lasts as long as the process.
#[derive(Debug, Default)]
pub struct MemoryReaderState(Mutex<BTreeMap<TableName, Entries>>);

impl MemoryReaderState {
    fn tables(&self) -> MutexGuard<'_, BTreeMap<TableName, Entries>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ReaderState for MemoryReaderState {
    fn scan(
        &self,
        table: &TableName,
        keys: Range<&[u8]>,
        limit: usize,
    ) -> io::Result<Vec<StateEntry>> {
        let tables = self.tables();
        let Some(entries) = tables.get(table) else {
            return Ok(Vec::new());
        };
        let found = entries
            .range(keys.start.to_vec()..)
            .take_while(|(key, _)| key.as_slice() < keys.end)
            .take(limit);
        Ok(found
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect())
    }

    fn get(&self, table: &TableName, keys: &[&[u8]]) -> io::Result<Vec<Option<Vec<u8>>>> {
        let tables = self.tables();
        let value = |key: &&[u8]| tables.get(table)?.get(*key).cloned();
        Ok(keys.iter().map(value).collect())
    }

    fn write(&self, table: &TableName, changes: Vec<StateChange>) -> io::Result<()> {
        let mut tables = self.tables();
        let entries = tables.entry(table.clone()).or_default();
        for change in changes {
            match change {
                StateChange::Put(key, value) => drop(entries.insert(key, value)),
                StateChange::Delete(key) => drop(entries.remove(&key)),
                StateChange::DeleteRange(keys) if keys.is_empty() => {}
                StateChange::DeleteRange(keys) => {
                    entries.extract_if(keys, |_, _| true).for_each(drop)
                }
            }
        }
        Ok(())
    }
}
