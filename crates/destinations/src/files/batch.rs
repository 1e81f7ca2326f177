//! Holds the rows that wait to be written, on disk and in one file however many days they span.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use athena_agent_engine::Error;
use chrono::NaiveDate;
use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::SpooledTempFile;

use super::row::Row;

/// Its methods block.
pub(super) struct Batch {
    scratch: SpooledTempFile,
    /// Where each day's lines are in `scratch`.
    days: BTreeMap<NaiveDate, Vec<Range<u64>>>,
    bytes: u64,
    rows: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot gather rows: make `state.dir` a writable folder with free space")]
struct ScratchError(#[source] io::Error);

impl Batch {
    pub fn new(scratch: SpooledTempFile) -> Self {
        Self {
            scratch,
            days: BTreeMap::new(),
            bytes: 0,
            rows: 0,
        }
    }

    /// Its size before compression.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn days(&self) -> Vec<NaiveDate> {
        self.days.keys().copied().collect()
    }

    pub fn add(&mut self, rows: impl Iterator<Item = Row>) -> Result<(), Error> {
        let mut lines_by_day = BTreeMap::<NaiveDate, Vec<u8>>::new();
        for row in rows {
            let lines = lines_by_day.entry(row.day).or_default();
            serde_json::to_writer(&mut *lines, &row.json).map_err(Error::external)?;
            lines.push(b'\n');
            self.rows += 1;
        }
        for (day, lines) in lines_by_day {
            self.scratch.write_all(&lines).map_err(scratch_error)?;
            let start = self.bytes;
            self.bytes += lines.len() as u64;
            self.days.entry(day).or_default().push(start..self.bytes);
        }
        Ok(())
    }

    /// One day's file. Add no row after this.
    pub fn compress(&mut self, day: NaiveDate) -> Result<Vec<u8>, Error> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        for range in self.days.remove(&day).unwrap_or_default() {
            self.scratch
                .seek(SeekFrom::Start(range.start))
                .map_err(scratch_error)?;
            let mut lines = (&mut self.scratch).take(range.end - range.start);
            io::copy(&mut lines, &mut encoder).map_err(scratch_error)?;
        }
        encoder.finish().map_err(scratch_error)
    }
}

fn scratch_error(cause: io::Error) -> Error {
    Error::external(ScratchError(cause))
}
