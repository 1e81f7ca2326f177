//! Tells whether a destination's position belongs to this store.
//!
//! Each opening for writing is an epoch with a random name, and a position is a revision within one.

use crate::{Error, Revision, Transaction};

/// The latest epochs are kept even if the checkpoint names none of them, as it may be restored from a backup.
const MIN_EPOCHS_KEPT: u32 = 100;

impl Transaction<'_> {
    /// Whether `revision`, read during `epoch`, is part of this store's past.
    ///
    /// It is not if the store is a new one, or was restored from a backup, or lost its last writes in
    /// a power failure. The same number would then stand for other records.
    pub fn has_revision(&self, epoch: &str, revision: Revision) -> Result<bool, Error> {
        let sql = "SELECT ifnull(last_revision, ?2) FROM epochs WHERE id = ?1";
        let last = self.value::<Revision>(sql, (epoch, self.revision()?))?;
        Ok(last.is_some_and(|last| revision <= last))
    }

    /// Forgets the old epochs other than those that some position still names.
    pub fn prune_epochs(&mut self, in_use: &[String]) -> Result<(), Error> {
        let sql = "DELETE FROM epochs WHERE rowid <= (SELECT max(rowid) FROM epochs) - ?1
                   AND id NOT IN (SELECT value FROM json_each(?2))";
        let in_use = serde_json::Value::from(in_use).to_string();
        self.execute(sql, (MIN_EPOCHS_KEPT, in_use)).map(drop)
    }

    pub(crate) fn begin_epoch(&mut self, epoch: &str) -> Result<(), Error> {
        let sql = "UPDATE epochs SET last_revision = ?1 WHERE last_revision IS NULL";
        self.execute(sql, [self.revision()?])?;
        self.execute("INSERT INTO epochs (id) VALUES (?1)", [epoch])
            .map(drop)
    }
}
