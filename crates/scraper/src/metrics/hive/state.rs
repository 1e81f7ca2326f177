//! One Hive table's entries in the [`ReaderState`]: typed, written in batches, and off the async threads.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use athena_agent_model::{ReaderState, StateChange, TableName};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, ErrorKind};

/// How many entries are read or written at once.
pub(super) const BATCH: usize = 1000;

/// The kinds of entry. Each has its own range of keys.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Section {
    /// Where an unfinished listing stopped. It has one entry, with an empty key.
    Progress,
    /// The partitions that the unfinished listing covers.
    Partitions,
    /// The totals and history of each registered folder, by path.
    Folders,
    /// The row count of each data file, by path.
    Footers,
    /// The path of a large table's first folder with data, with an empty key. Old data is dropped from
    /// that end, so a search checks it. A path can hold a value, and so is never in the table's cache.
    FirstFolder,
}

impl Section {
    fn key(self, name: &str) -> Vec<u8> {
        [b"hive", &[self as u8][..], name.as_bytes()].concat()
    }

    /// The keys after `name`. No text holds the byte 0xFF.
    fn after(self, name: &str) -> Range<Vec<u8>> {
        let start = [self.key(name), vec![0]].concat();
        start..[self.key(""), vec![0xFF]].concat()
    }

    fn all(self) -> Range<Vec<u8>> {
        self.key("")..self.after("").end
    }
}

pub(super) struct TableState {
    store: Arc<dyn ReaderState>,
    table: TableName,
    /// Until the first write, reads are answered without the store, so a small table never calls it.
    is_used: bool,
    /// Reads do not see these.
    unwritten: Vec<StateChange>,
}

impl TableState {
    pub fn new(store: Arc<dyn ReaderState>, table: &TableName, is_used: bool) -> Self {
        Self {
            store,
            table: table.clone(),
            is_used,
            unwritten: Vec::new(),
        }
    }

    pub fn is_used(&self) -> bool {
        self.is_used
    }

    /// The only entry of a section. One that another version wrote counts as absent.
    pub async fn single<T: DeserializeOwned>(&self, section: Section) -> Result<Option<T>, Error> {
        let entries = self.scan(section, section.all()).await?;
        Ok((entries.first()).and_then(|(_, value)| postcard::from_bytes(value).ok()))
    }

    /// The next [`BATCH`] entries after `name`.
    pub async fn batch_after<T: DeserializeOwned>(
        &self,
        section: Section,
        name: &str,
    ) -> Result<Vec<(String, T)>, Error> {
        let entries = self.scan(section, section.after(name)).await?;
        let decode = |(name, value): (String, Vec<u8>)| match postcard::from_bytes(&value) {
            Ok(value) => Ok((name, value)),
            Err(error) => Err(self.failure(&io::Error::other(error))),
        };
        entries.into_iter().map(decode).collect()
    }

    /// Of the entries after `after` and up to `through`, gives those that are wanted and deletes the rest.
    pub async fn retain<T: DeserializeOwned>(
        &mut self,
        section: Section,
        after: &str,
        through: &str,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<HashMap<String, T>, Error> {
        let mut keys = section.after(after).start..section.after(through).start;
        let mut kept = HashMap::new();
        loop {
            let entries = self.scan(section, keys.clone()).await?;
            let last = entries.get(BATCH - 1).map(|(name, _)| name.clone());
            for (name, value) in entries {
                match postcard::from_bytes(&value) {
                    Ok(value) if is_wanted(&name) => drop(kept.insert(name, value)),
                    _ => self.unwritten.push(StateChange::Delete(section.key(&name))),
                }
            }
            self.write_if_full().await?;
            match last {
                Some(last) => keys.start = section.after(&last).start,
                None => return Ok(kept),
            }
        }
    }

    pub fn put(&mut self, section: Section, name: &str, value: &impl Serialize) {
        // Encoding into a vector fails only for a sequence of unknown length, and we have none.
        if let Ok(value) = postcard::to_stdvec(value) {
            self.unwritten
                .push(StateChange::Put(section.key(name), value));
        }
    }

    pub fn clear(&mut self, section: Section) {
        self.unwritten.push(StateChange::DeleteRange(section.all()));
    }

    pub async fn write_if_full(&mut self) -> Result<(), Error> {
        if self.unwritten.len() >= BATCH {
            self.write().await?;
        }
        Ok(())
    }

    pub async fn write(&mut self) -> Result<(), Error> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        let mut changes = Vec::new();
        if !self.is_used {
            // A lost cache may have left these behind. Footers stay, since their ETags vouch for them.
            let stale = [
                Section::Progress,
                Section::Partitions,
                Section::Folders,
                Section::FirstFolder,
            ];
            changes.extend(stale.map(|section| StateChange::DeleteRange(section.all())));
        }
        changes.append(&mut self.unwritten);
        self.call(|store, table| store.write(table, changes))
            .await?;
        self.is_used = true;
        Ok(())
    }

    async fn scan(
        &self,
        section: Section,
        keys: Range<Vec<u8>>,
    ) -> Result<Vec<(String, Vec<u8>)>, Error> {
        if keys.is_empty() || !self.is_used && section != Section::Footers {
            return Ok(Vec::new());
        }
        let entries = self
            .call(move |store, table| store.scan(table, &keys.start[..]..&keys.end[..], BATCH))
            .await?;
        let start = section.key("").len();
        let name = |key: &[u8]| String::from_utf8_lossy(&key[start..]).into_owned();
        Ok((entries.into_iter().map(|(key, value)| (name(&key), value))).collect())
    }

    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn ReaderState, &TableName) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let store = self.store.clone();
        let table = self.table.clone();
        let done = tokio::task::spawn_blocking(move || work(&*store, &table)).await;
        (done.map_err(io::Error::other).flatten()).map_err(|error| self.failure(&error))
    }

    fn failure(&self, error: &io::Error) -> Error {
        let cause = format!("the state of its listing cannot be read or written: {error}");
        Error::new(ErrorKind::Unavailable, &self.table, cause)
    }
}
