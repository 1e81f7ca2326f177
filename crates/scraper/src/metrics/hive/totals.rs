//! Adds up the files of a folder, and the folders of a table.

use athena_agent_model::{Reason, StorageHealth, Time};
use serde::{Deserialize, Serialize};

use crate::metrics::digest;
use crate::s3::File;

/// The reasons for a missing row count, from the easiest to mend to the hardest.
const GAPS: [Reason; 6] = [
    Reason::FootersOff,
    Reason::FootersPending,
    Reason::RequesterPays,
    Reason::Denied,
    Reason::UncountedFormat,
    Reason::UnreadableFile,
];

/// A count of rows, or why there is none.
pub(super) type Rows = Result<u64, Reason>;

/// Adds two counts. Where both are missing, it keeps the reason that is harder to mend.
fn add_rows(a: Rows, b: Rows) -> Rows {
    let rank = |reason: &Reason| GAPS.iter().position(|gap| gap == reason);
    match (a, b) {
        // Only a false footer can overflow the sum.
        (Ok(a), Ok(b)) => a.checked_add(b).ok_or(Reason::UnreadableFile),
        (Err(a), Err(b)) => Err(std::cmp::max_by_key(a, b, rank)),
        (Err(reason), _) | (_, Err(reason)) => Err(reason),
    }
}

/// The sum of some data files.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct FileTotals {
    pub bytes: u64,
    pub files: u64,
    /// When the latest file that is not empty was written.
    pub newest: Option<Time>,
    /// Changes when a file is added, removed or rewritten.
    pub digest: u64,
    pub rows: Rows,
    /// The files whose rows are known.
    pub counted_files: u64,
    /// Files that Athena skips because they are in Glacier. They are in none of the sums.
    pub archived_files: u64,
}

impl Default for FileTotals {
    fn default() -> Self {
        Self {
            bytes: 0,
            files: 0,
            newest: None,
            digest: 0,
            rows: Ok(0),
            counted_files: 0,
            archived_files: 0,
        }
    }
}

impl FileTotals {
    pub fn of(file: &File, rows: Rows) -> Self {
        Self {
            bytes: file.size,
            files: 1,
            newest: (file.size > 0).then_some(file.modified),
            digest: version_of(file),
            rows,
            counted_files: rows.is_ok().into(),
            archived_files: 0,
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.files += other.files;
        self.newest = self.newest.max(other.newest);
        self.digest = self.digest.wrapping_add(other.digest);
        self.rows = add_rows(self.rows, other.rows);
        self.counted_files += other.counted_files;
        self.archived_files += other.archived_files;
    }

    /// Takes the count of statistics that these files bear out, where their footers give none.
    pub fn or_claimed(mut self, claimed_rows: Option<u64>) -> Self {
        // Statistics cannot make up for a damaged file, on which the engine's own count fails.
        if let (Err(reason), Some(rows)) = (self.rows, claimed_rows)
            && reason != Reason::UnreadableFile
        {
            self.rows = Ok(rows);
        }
        self
    }
}

/// Tells one version of a file from every other.
pub(super) fn version_of(file: &File) -> u64 {
    digest(&(&file.key, file.size, &file.etag, file.modified.timestamp()))
}

/// The sum of a table's finished folders.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct TableTotals {
    pub files: FileTotals,
    pub health: StorageHealth,
    /// The path of the first folder with data that Athena reads.
    pub first_folder: Option<String>,
}
