//! Keeps long lists of small records in a [`ReaderState`], in chunks.

use athena_agent_model::{ReaderState, StateChange, TableName};
use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::Fault;

/// A chunk of this many files is about 250 kB.
const RECORDS_PER_CHUNK: usize = 8192;

/// Where one table's files and footers' counts are kept between reads.
///
/// What is missing or belongs to another version is read from the log again, so a lost write costs
/// only time.
#[derive(Clone, Copy)]
pub struct Cache<'a> {
    /// The state of all tables.
    pub state: &'a dyn ReaderState,
    /// This table's name in it.
    pub table: &'a TableName,
}

#[derive(Serialize, Deserialize)]
struct Chunk<T> {
    /// Says what the list describes. Each chunk has it, since a list may be replaced while it is loaded.
    stamp: u128,
    is_last: bool,
    records: Vec<T>,
}

impl Cache<'_> {
    /// Replaces the list that is called `name`.
    pub(super) fn save<T: Serialize>(
        self,
        name: &str,
        stamp: u128,
        records: impl Iterator<Item = T>,
    ) {
        let mut changes = vec![StateChange::DeleteRange(key(name, 0)..key(name, u32::MAX))];
        let mut records = records.peekable();
        for index in 0.. {
            let some = records.by_ref().take(RECORDS_PER_CHUNK).collect_vec();
            let chunk = Chunk {
                stamp,
                is_last: records.peek().is_none(),
                records: some,
            };
            let Ok(mut value) = postcard::to_stdvec(&chunk) else {
                return;
            };
            value.shrink_to_fit();
            changes.push(StateChange::Put(key(name, index), value));
            if chunk.is_last {
                break;
            }
        }
        // The numbers are right without it, and the next read sees by the stamp that it is stale.
        drop(self.state.write(self.table, changes));
    }

    /// Passes each record of a list to `visit`. Returns whether the list was whole, with one of `stamps`.
    pub(super) fn load<T: DeserializeOwned>(
        self,
        name: &str,
        stamps: &[u128],
        mut visit: impl FnMut(T) -> Result<(), Fault>,
    ) -> Result<bool, Fault> {
        let mut first_stamp = None;
        for index in 0.. {
            let Some(chunk) = self.chunk(name, index) else {
                break;
            };
            if !stamps.contains(&chunk.stamp)
                || *first_stamp.get_or_insert(chunk.stamp) != chunk.stamp
            {
                break;
            }
            chunk.records.into_iter().try_for_each(&mut visit)?;
            if chunk.is_last {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn chunk<T: DeserializeOwned>(self, name: &str, index: u32) -> Option<Chunk<T>> {
        let mut values = self.state.get(self.table, &[&key(name, index)]).ok()?;
        postcard::from_bytes(&values.pop()??).ok()
    }
}

fn key(name: &str, index: u32) -> Vec<u8> {
    [name.as_bytes(), &index.to_be_bytes()].concat()
}
