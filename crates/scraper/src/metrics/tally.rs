//! Adds files up as Athena would read them, and holds Glue's statistics against the sum.

use athena_agent_model::{Metrics, Time};
use chrono::TimeDelta;

use crate::catalog::Statistics;
use crate::s3::File;

/// A writer records its statistics just after, or just before, its last file lands.
const WRITE_SLACK: TimeDelta = TimeDelta::minutes(1);

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Tally {
    pub bytes: u64,
    pub files: u64,
    pub newest: Option<Time>,
}

/// Whether Athena skips this path, given from a table's or partition's folder down.
pub(super) fn is_hidden(path: &str) -> bool {
    path.ends_with("_$folder$") || path.split('/').any(|part| part.starts_with(['_', '.']))
}

impl Tally {
    /// Counts `file`, which is at `path` within the folder, unless Athena would skip it.
    pub fn add(&mut self, file: &File, path: &str) {
        if is_hidden(path) || file.is_archived || file.key.ends_with('/') {
            return;
        }
        self.files += 1;
        self.bytes = self.bytes.saturating_add(file.size);
        if file.size > 0 {
            self.newest = self.newest.max(Some(file.modified));
        }
    }

    pub fn merge(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_add(other.bytes),
            files: self.files + other.files,
            newest: self.newest.max(other.newest),
        }
    }

    /// The claimed row count, if these files bear it out.
    pub fn rows(&self, claim: &Statistics) -> Option<u64> {
        let is_current = match claim.bytes {
            Some(bytes) => bytes == self.bytes,
            None => {
                let is_newer = self
                    .newest
                    .zip(claim.written_at)
                    .is_some_and(|(file, claim)| file - claim > WRITE_SLACK);
                // Times alone do not show a deleted file.
                claim.files == Some(self.files) && !is_newer
            }
        };
        // Hive leaves a count of 0 on a filled table, beside the right size.
        claim
            .rows
            .filter(|rows| is_current && (*rows == 0) == (self.bytes == 0))
    }

    pub fn metrics(&self, row_count: Option<u64>) -> Metrics {
        Metrics {
            row_count,
            size_bytes: Some(self.bytes),
            updated_at: self.newest,
            file_count: Some(self.files),
        }
    }
}
