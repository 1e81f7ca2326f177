//! Gives data files their row counts, reading the footer of each once for each ETag.

use std::collections::{HashMap, HashSet};

use athena_agent_formats::footer::FileFormat;
use athena_agent_model::Reason;
use futures::stream::{self, StreamExt};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use super::MeasuredTable;
use super::layout::url_of;
use super::state::{Section, TableState};
use super::totals::Rows;
use crate::catalog::reason_for;
use crate::metrics::digest;
use crate::s3::File;
use crate::{Error, ErrorKind};

/// A file that is not empty, in a format that states its row count.
pub(super) struct CountableFile<'a> {
    pub path: &'a str,
    pub file: &'a File,
    pub format: FileFormat,
}

impl CountableFile<'_> {
    fn version(&self) -> u64 {
        // The same content that is uploaded again keeps its ETag, and its count.
        let written = self.file.etag.is_none().then_some(self.file.modified);
        digest(&(&self.file.etag, self.file.size, written, self.format))
    }
}

#[derive(Serialize, Deserialize)]
struct StoredCount {
    version: u64,
    /// `None` if the footer gave none.
    rows: Option<u64>,
}

/// A file that left its table without a count. Its path can hold partition values, so it is shown
/// to the user but never logged.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct UncountedFile {
    pub reason: Reason,
    pub description: String,
}

/// Reads footers for one table in one measurement.
pub(super) struct FooterReader {
    reads_left: usize,
    deadline: Instant,
    /// What the files that are not read lack their count for.
    unread: Reason,
    /// The refusal that ended the reading.
    pub problem: Option<Error>,
}

impl FooterReader {
    pub fn new(subject: &MeasuredTable, deadline: Instant) -> Self {
        Self {
            reads_left: subject.scraper.settings().footers_per_table as usize,
            deadline,
            unread: Reason::FootersPending,
            problem: None,
        }
    }

    /// The rows of each file, by path. `files` are all that exist after `after` and up to `through`,
    /// so the stored counts of any others there are deleted.
    pub async fn count<'a>(
        &mut self,
        subject: &MeasuredTable<'_>,
        state: &mut TableState,
        files: &[CountableFile<'a>],
        (after, through): (&str, &str),
        uncounted: &mut Option<UncountedFile>,
    ) -> Result<HashMap<&'a str, Rows>, Error> {
        let paths: HashSet<_> = files.iter().map(|file| file.path).collect();
        let stored: HashMap<String, StoredCount> = state
            .retain(Section::Footers, after, through, |path| {
                paths.contains(path)
            })
            .await?;
        let mut counts = HashMap::new();
        let mut reads = Vec::new();
        for file in files {
            let known = stored.get(file.path);
            if let Some(known) = known.filter(|known| known.version == file.version()) {
                let rows = (known.rows).ok_or_else(|| record_unreadable(uncounted, file));
                counts.insert(file.path, rows);
            } else if reads.len() < self.reads_left {
                reads.push(file);
            }
        }
        self.reads_left -= reads.len();
        let has_reads = !reads.is_empty();
        let read = self.read(subject, state, reads, uncounted).await;
        // Counts are written at once, so that they outlive a fault or a restart.
        if has_reads {
            state.write().await?;
        }
        counts.extend(read?);
        for file in files {
            counts.entry(file.path).or_insert(Err(self.unread));
        }
        Ok(counts)
    }

    async fn read<'a>(
        &mut self,
        subject: &MeasuredTable<'_>,
        state: &mut TableState,
        files: Vec<&CountableFile<'a>>,
        uncounted: &mut Option<UncountedFile>,
    ) -> Result<Vec<(&'a str, Rows)>, Error> {
        let mut counts = Vec::new();
        if Instant::now() >= self.deadline {
            return Ok(counts);
        }
        let reads: Vec<_> = files.iter().map(|file| read_one(subject, file)).collect();
        let replies = stream::iter(reads)
            .buffer_unordered(subject.scraper.settings().concurrency.max(1))
            .take_until(sleep_until(self.deadline));
        let mut replies = std::pin::pin!(replies);
        while let Some((file, reply)) = replies.next().await {
            let mut store = |rows| {
                let version = file.version();
                state.put(Section::Footers, file.path, &StoredCount { version, rows });
            };
            let reason = match reply {
                Ok(rows) => {
                    store(Some(rows));
                    counts.push((file.path, Ok(rows)));
                    continue;
                }
                Err(error) if error.kind().is_transient() => return Err(error),
                Err(error) if error.kind() == ErrorKind::Conflict => {
                    let what = "changed while it was read";
                    record_uncounted(uncounted, Reason::FootersPending, file, what)
                }
                Err(error) if error.kind() == ErrorKind::Malformed => {
                    store(None);
                    record_unreadable(uncounted, file)
                }
                // A grant or a restore mends these with no new ETag, so they are not stored. Other
                // files would probably fail too, in every cycle, so the reading ends here.
                Err(error) => {
                    self.reads_left = 0;
                    if error.is_permission_error() {
                        self.unread = reason_for(&error);
                        self.problem = Some(error);
                    } else {
                        let what = "is archived, or cannot be opened";
                        let reason =
                            record_uncounted(uncounted, Reason::UnreadableFile, file, what);
                        counts.push((file.path, Err(reason)));
                    }
                    break;
                }
            };
            counts.push((file.path, Err(reason)));
        }
        Ok(counts)
    }
}

async fn read_one<'a, 'b>(
    subject: &MeasuredTable<'_>,
    file: &'b CountableFile<'a>,
) -> (&'b CountableFile<'a>, Result<u64, Error>) {
    let url = url_of(file.path);
    let etag = file.file.etag.as_deref();
    let reading = (subject.s3).read_row_count(&url, file.file.size, etag, file.format);
    (file, reading.await)
}

fn record_unreadable(uncounted: &mut Option<UncountedFile>, file: &CountableFile) -> Reason {
    let what = format!(
        "has a {} footer that is missing, damaged, encrypted or too large",
        file.format
    );
    record_uncounted(uncounted, Reason::UnreadableFile, file, &what)
}

/// Keeps one file to name: an unreadable one before one that changed, and then the first in order.
fn record_uncounted(
    uncounted: &mut Option<UncountedFile>,
    reason: Reason,
    file: &CountableFile,
    what: &str,
) -> Reason {
    let found = UncountedFile {
        reason,
        description: format!("s3://{} {what}", file.path),
    };
    let rank = |file: &UncountedFile| {
        let has_changed = file.reason != Reason::UnreadableFile;
        (has_changed, file.description.clone())
    };
    *uncounted = uncounted.take().into_iter().chain([found]).min_by_key(rank);
    reason
}
