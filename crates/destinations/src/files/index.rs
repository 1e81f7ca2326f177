//! Remembers, in the archive itself, the last row that it holds of each table.
//!
//! A new store gives all current state again. The index is what keeps a host without a lasting disk
//! from archiving the whole catalog at each start.

use std::collections::{BTreeMap, HashSet};

use athena_agent_engine::Error;
use athena_agent_model::{TableName, Time};
use athena_agent_store::{Transaction, digest};
use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::layout;

/// Dropped tables are looked for once the index holds this many entries more than twice the catalog.
const MAX_SPARE_ENTRIES: usize = 1000;

/// The index of one topic of one connection. Tables are keyed by a digest of their name, to keep it small.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Index {
    /// A digest of the fingerprint of each table's last row.
    rows: BTreeMap<i64, i64>,
    /// The tables whose last row holds edges.
    with_edges: BTreeMap<i64, TableName>,
    /// The latest `archived_at` of any row.
    last_archived_at: Option<Time>,
    #[serde(skip)]
    has_changed: bool,
}

impl Index {
    /// Its file, if it has changed since it was last decoded or encoded.
    pub fn encode_if_changed(&mut self) -> Result<Option<Vec<u8>>, Error> {
        let has_changed = std::mem::take(&mut self.has_changed);
        has_changed.then(|| layout::encode_index(self)).transpose()
    }

    /// The `archived_at` of new rows. Readers take a table's latest row for its current one, so this
    /// follows every earlier row's even if the clock has been set back.
    pub fn next_archived_at(&self, now: Time) -> Time {
        let next = self
            .last_archived_at
            .map(|last| last + TimeDelta::milliseconds(1));
        next.map_or(now, |next| next.max(now))
    }

    /// Records a table's latest row. False if that was its last row already.
    pub fn insert(
        &mut self,
        table: &TableName,
        fingerprint: &str,
        has_edges: bool,
        archived_at: Time,
    ) -> bool {
        let key = digest(table);
        let row = digest(fingerprint);
        if self.rows.insert(key, row) == Some(row) {
            return false;
        }
        if has_edges {
            self.with_edges.insert(key, table.clone());
        } else {
            self.with_edges.remove(&key);
        }
        self.last_archived_at = self.last_archived_at.max(Some(archived_at));
        self.has_changed = true;
        true
    }

    pub fn tables_with_edges(&self) -> Vec<TableName> {
        self.with_edges.values().cloned().collect()
    }

    /// Forgets tables that are gone, once there are many. Jobs can make a new name at each run.
    pub fn prune(&mut self, store: &Transaction<'_>) -> Result<(), athena_agent_store::Error> {
        let tables = store.table_count()? as usize;
        if tables == 0 || self.rows.len() <= 2 * tables + MAX_SPARE_ENTRIES {
            return Ok(());
        }
        let mut current = HashSet::new();
        for listed in store.all_objects() {
            current.insert(digest(&listed?.0));
        }
        self.rows
            .retain(|key, _| current.contains(key) || self.with_edges.contains_key(key));
        Ok(())
    }
}
