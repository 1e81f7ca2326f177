//! What a destination remembers of single records, where they may be too many for the checkpoint.
//!
//! Each note is a JSON row of `singletons`, under a key that starts with its destination's.

use rusqlite::Row;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::encoding::digest;
use crate::{Error, Transaction};

fn prefix_of(destination: &str) -> String {
    format!("note {:016x} ", digest(destination))
}

/// A note that another release wrote in another form counts as absent.
fn read_note<N: DeserializeOwned>(row: &Row<'_>) -> rusqlite::Result<Option<N>> {
    Ok(serde_json::from_str(row.get_ref("value")?.as_str()?).ok())
}

impl Transaction<'_> {
    /// A destination's note on the record with this id.
    pub fn note<N: DeserializeOwned>(
        &self,
        destination: &str,
        id: &str,
    ) -> Result<Option<N>, Error> {
        let sql = "SELECT value FROM singletons WHERE key = ?1 || ?2";
        let key = (prefix_of(destination), id);
        Ok(self.row(sql, key, read_note)?.flatten())
    }

    /// A page of a destination's notes, with their ids, which follow `after`.
    pub fn notes_by_id<N: DeserializeOwned>(
        &self,
        destination: &str,
        after: &str,
    ) -> Result<Vec<(String, Option<N>)>, Error> {
        let sql = "SELECT substr(key, length(?1) + 1), value FROM singletons
                   WHERE key > ?1 || ?2 AND key < ?1 || char(1114111) ORDER BY key";
        self.page(sql, (prefix_of(destination), after), |row| {
            Ok((row.get(0)?, read_note(row)?))
        })
    }

    /// Deletes the notes of all but these destinations.
    pub fn retain_notes(&mut self, destinations: &[String]) -> Result<(), Error> {
        let prefixes: String = destinations.iter().map(|key| prefix_of(key)).collect();
        let sql = "DELETE FROM singletons WHERE key GLOB 'note *' AND NOT instr(?1, substr(key, 1, length(?2)))";
        self.execute(sql, (prefixes, prefix_of(""))).map(drop)
    }

    /// Stores a destination's note on a record, or with `None` deletes it.
    pub fn put_note(
        &mut self,
        destination: &str,
        id: &str,
        note: Option<&impl Serialize>,
    ) -> Result<(), Error> {
        let key = prefix_of(destination) + id;
        match note {
            Some(note) => {
                let json = serde_json::to_string(note).expect("every key is a string");
                let sql = "INSERT OR REPLACE INTO singletons VALUES (?1, ?2)";
                self.execute(sql, (key, json))
            }
            None => self.execute("DELETE FROM singletons WHERE key = ?1", [key]),
        }
        .map(drop)
    }
}
