//! The names of all tables, which are kept beside the checkpoint where they are too many for it.

use std::collections::BTreeMap;

use athena_agent_model::DatabaseName;
use serde::{Deserialize, Serialize};

use crate::encoding::encode;

/// Each database's tables, compressed, so that a million names take a few MiB.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TableNames(BTreeMap<DatabaseName, Vec<u8>>);

/// The file's first byte.
const VERSION: u8 = 1;

impl TableNames {
    /// Reads what [`Self::to_bytes`] wrote. `None` if it is damaged.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes.strip_prefix(&[VERSION])?).ok()
    }

    /// The file, as it is stored.
    pub fn to_bytes(&self) -> Vec<u8> {
        [vec![VERSION], encode(self)].concat()
    }

    /// Sets a database's tables.
    pub fn insert(&mut self, database: DatabaseName, tables: &[&str]) {
        let compressed = zstd::bulk::compress(&encode(tables), 1);
        self.0.insert(database, compressed.unwrap_or_default());
    }

    /// A database's tables, or none if it is not known.
    pub fn get(&self, database: &DatabaseName) -> Vec<String> {
        let decode =
            |stored: &Vec<u8>| postcard::from_bytes(&zstd::decode_all(&stored[..]).ok()?).ok();
        self.0.get(database).and_then(decode).unwrap_or_default()
    }
}
