//! How far each workgroup's history has been read into the store.

use std::collections::BTreeMap;
use std::ops::Range;

use athena_agent_model::Time;
use serde::{Deserialize, Serialize};

use crate::encoding::{Blob, Millis};
use crate::{Error, Revision, Transaction};

/// The part of one workgroup's history that has been read, by times of submission.
///
/// Every query from `floor` to `frontier` is stored, is in `open`, or lies ahead of a cursor.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HistoryWindow {
    /// Nothing earlier is read.
    pub floor: Time,
    /// The next pass reads from the newest query down to here.
    pub frontier: Time,
    /// Scans that have not reached their end, oldest first.
    pub cursors: Vec<HistoryCursor>,
    /// The ids to ask for again, each with the time that it was first listed.
    pub open: BTreeMap<String, Time>,
    /// A digest of the first page's ids, if the last scan needed no other page.
    pub first_page: Option<i64>,
}

/// A scan through Athena's list of ids, which runs from the newest to the oldest.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HistoryCursor {
    /// Athena's token for the next page. `None` starts at the newest query.
    pub token: Option<String>,
    /// The latest submission on its first page.
    pub newest: Option<Time>,
    /// How far down it has come.
    pub reached: Option<Time>,
    /// Where it ends.
    pub until: Time,
}

/// What one page of history added to what is known. It follows that page's queries in the store.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HistoryProgress {
    /// Whose history it is.
    pub workgroup: String,
    /// Every query that was submitted in this period is now stored or open.
    pub complete: Option<Range<Time>>,
    /// Ids that were listed, and must be asked for again.
    pub opened: Vec<String>,
    /// Ids that were open, and are now settled.
    pub closed: Vec<String>,
}

impl Transaction<'_> {
    /// Each workgroup's window.
    pub fn history_windows(&self) -> Result<BTreeMap<String, HistoryWindow>, Error> {
        self.rows("SELECT name, history_window FROM workgroups", [], |row| {
            Ok((row.get(0)?, row.get::<_, Blob<_>>(1)?.0))
        })
    }

    /// Sets a workgroup's window, or forgets the workgroup if it is `None`.
    pub fn set_history_window(
        &mut self,
        workgroup: &str,
        window: Option<&HistoryWindow>,
    ) -> Result<(), Error> {
        match window {
            Some(window) => self.execute(
                "REPLACE INTO workgroups VALUES (?1, ?2)",
                (workgroup, Blob(window)),
            ),
            None => self.execute("DELETE FROM workgroups WHERE name = ?1", [workgroup]),
        }
        .map(drop)
    }

    /// Records what the queries that were just stored complete.
    pub fn add_history_progress(
        &mut self,
        progress: &HistoryProgress,
        at: Time,
    ) -> Result<(), Error> {
        let revision = self.next_revision()?;
        self.execute(
            "INSERT INTO history_progress VALUES (?1, ?2, ?3)",
            (revision, Millis(at), Blob(progress)),
        )
        .map(drop)
    }

    /// A page of the progress that was recorded after `after`, and no later than `through`.
    pub fn history_progress(
        &self,
        after: Revision,
        through: Revision,
    ) -> Result<crate::Page<HistoryProgress>, Error> {
        let sql = "SELECT revision, progress FROM history_progress WHERE revision > ?1 AND revision <= ?2 ORDER BY revision";
        self.page(sql, [after, through], |row| {
            Ok((row.get(0)?, row.get::<_, Blob<_>>(1)?.0))
        })
    }
}
