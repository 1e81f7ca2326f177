//! Measures a Delta table from its log, and from its files' footers where the log has no counts.

use std::pin::pin;
use std::sync::Arc;

use athena_agent_formats::Numbers;
use athena_agent_formats::delta::{Cache, DataFile, FileId, FooterProgress, Table};
use athena_agent_formats::footer::FileFormat;
use athena_agent_model::{Reason, TableName};
use futures::stream::{self, StreamExt};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{FormatCache, Measurement, MeasurementCache};
use crate::catalog::{LastRead, reason_for};
use crate::{Error, ErrorKind, S3Url, Scraper};

/// The footers that are read between two saves of the progress. Their URLs take about 1 MB.
const FOOTERS_PER_ROUND: usize = 5000;

/// A row count that took footers. It holds until the next commit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct FooterCount {
    table_identity: [u8; 16],
    rows: u64,
}

/// What one measurement has read so far.
#[derive(Default)]
struct FooterReads {
    /// Each file's count, or `None` if it failed.
    tried: Vec<(FileId, Option<u64>)>,
    /// The first file that has no readable footer.
    bad_file: Option<(String, Error)>,
    /// An error that the other files would meet too.
    fatal: Option<Error>,
}

impl Scraper {
    pub(super) async fn measure_delta(
        &self,
        name: &TableName,
        table: &LastRead<Table>,
        cached: Option<FormatCache>,
    ) -> Result<Measurement, Error> {
        let table = match table.current() {
            Ok(table) => table,
            Err(reason) => return Ok(Numbers::absent(reason).into()),
        };
        if !table.needs_footers() || !self.settings().reads_footers_of(name) {
            return Ok(table.numbers().into());
        }
        if let Some(FormatCache::Delta(known)) = cached
            && known.table_identity == table.identity()
        {
            return Ok(with_count(table, known.rows));
        }

        let mut reads = FooterReads::default();
        let progress = match self.read_delta_footers(name, table, &mut reads).await {
            Ok(progress) => progress,
            Err(error) => return without_count(table, reason_for(&error), None).despite(error),
        };
        if let Some(rows) = progress.row_count {
            return Ok(with_count(table, rows));
        }
        let FooterProgress { counted, files, .. } = progress;
        let so_far = Some(format!("{counted} of {files} footers read"));
        match (reads.fatal, reads.bad_file) {
            (Some(error), _) => without_count(table, reason_for(&error), so_far).despite(error),
            (None, Some((url, error))) => {
                let detail = Some(format!("{url} has no readable footer"));
                let error = Error::new(ErrorKind::Malformed, name, error);
                without_count(table, Reason::UnreadableFile, detail).despite(error)
            }
            // A deletion vector removes more rows than its file has.
            (None, None) if counted == files => {
                Ok(without_count(table, Reason::UnreadableMetadata, None))
            }
            (None, None) => Ok(without_count(table, Reason::FootersPending, so_far)),
        }
    }

    async fn read_delta_footers(
        &self,
        name: &TableName,
        table: &Table,
        reads: &mut FooterReads,
    ) -> Result<FooterProgress, Error> {
        // The other half of the time is left for saving the progress.
        let deadline = Instant::now() + self.settings().table_timeout / 2;
        let table = Arc::new(table.clone());
        loop {
            let budget = self.settings().footers_per_table as usize;
            let limit = match reads.fatal.is_none() && Instant::now() < deadline {
                true => budget
                    .saturating_sub(reads.tried.len())
                    .min(FOOTERS_PER_ROUND),
                false => 0,
            };
            let mut progress = self
                .save_and_find_next(name, table.clone(), reads.tried.clone(), limit)
                .await?;
            if progress.next.is_empty() {
                return Ok(progress);
            }
            let counts = stream::iter(std::mem::take(&mut progress.next))
                .map(|file| async move { (self.read_delta_footer(name, &file).await, file) })
                .buffer_unordered(self.settings().concurrency.max(1))
                .take_until(tokio::time::sleep_until(deadline));
            let mut counts = pin!(counts);
            while reads.fatal.is_none()
                && let Some((rows, file)) = counts.next().await
            {
                reads.record(file, rows);
            }
        }
    }

    async fn save_and_find_next(
        &self,
        name: &TableName,
        table: Arc<Table>,
        tried: Vec<(FileId, Option<u64>)>,
        limit: usize,
    ) -> Result<FooterProgress, Error> {
        let state = self.0.state.clone();
        let table_name = name.clone();
        let read = self.read_metadata(name, move |s3| {
            let cache = Cache {
                state: &*state,
                table: &table_name,
            };
            table.footer_progress(s3, cache, &tried, limit)
        });
        read.await
    }

    async fn read_delta_footer(&self, name: &TableName, file: &DataFile) -> Result<u64, Error> {
        let not_in_s3 = || Error::new(ErrorKind::Malformed, name, "a data file is not in S3");
        let url = S3Url::parse(&file.url).ok_or_else(not_in_s3)?;
        self.0
            .s3
            .read_row_count(&url, file.size, None, FileFormat::Parquet)
            .await
    }
}

impl FooterReads {
    fn record(&mut self, file: DataFile, rows: Result<u64, Error>) {
        self.tried.push((file.id, rows.as_ref().ok().copied()));
        match rows {
            Ok(_) => {}
            Err(error) if error.kind().is_transient() || error.is_permission_error() => {
                self.fatal = Some(error);
            }
            Err(error) => drop(self.bad_file.get_or_insert((file.url, error))),
        }
    }
}

fn with_count(table: &Table, rows: u64) -> Measurement {
    let mut measurement = Measurement::from(table.numbers());
    measurement.metrics.row_count = Some(rows);
    measurement.absences.row_count = None;
    measurement.cache = Some(MeasurementCache(FormatCache::Delta(FooterCount {
        table_identity: table.identity(),
        rows,
    })));
    measurement
}

fn without_count(table: &Table, reason: Reason, detail: Option<String>) -> Measurement {
    let mut measurement = Measurement::from(table.numbers());
    measurement.absences.row_count = Some(reason);
    measurement.detail = detail;
    measurement
}
