//! The history of changes to tables.

use athena_agent_model::{Change, Time};

use crate::encoding::{Blob, Millis};
use crate::{Error, Page, Revision, Transaction};

impl Transaction<'_> {
    /// Records a change.
    pub fn add_change(&mut self, change: &Change) -> Result<(), Error> {
        let revision = self.next_revision()?;
        self.execute(
            "INSERT INTO changes VALUES (?1, ?2, ?3)",
            (revision, Millis(change.at), Blob(change)),
        )
        .map(drop)
    }

    /// A page of the changes that were recorded after `after`, and no later than `through`.
    pub fn changes_by_revision(
        &self,
        after: Revision,
        through: Revision,
    ) -> Result<Page<Change>, Error> {
        let sql = "SELECT revision, change FROM changes WHERE revision > ?1 AND revision <= ?2 ORDER BY revision";
        self.page(sql, [after, through], |row| {
            Ok((row.get(0)?, row.get::<_, Blob<_>>(1)?.0))
        })
    }

    /// Gives `visit` each change from `since` on, newest first, until it returns false.
    pub fn each_change(
        &self,
        since: Time,
        mut visit: impl FnMut(Change) -> bool,
    ) -> Result<(), Error> {
        let sql = "SELECT change FROM changes WHERE revision IN (SELECT revision FROM changes WHERE at >= ?1) ORDER BY at DESC, revision";
        self.each_row(sql, [Millis(since)], |row| {
            Ok(visit(row.get::<_, Blob<_>>(0)?.0))
        })
    }

    /// Rewrites a recorded change, or deletes it if `change` is `None`. It keeps its revision.
    pub fn replace_change(
        &mut self,
        revision: Revision,
        change: Option<&Change>,
    ) -> Result<(), Error> {
        match change {
            Some(change) => self.execute(
                "UPDATE changes SET change = ?2 WHERE revision = ?1",
                (revision, Blob(change)),
            ),
            None => self.execute("DELETE FROM changes WHERE revision = ?1", [revision]),
        }
        .map(drop)
    }
}
