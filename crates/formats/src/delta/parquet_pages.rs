//! Downloads a Parquet column piece by piece, and checks each page before it is decoded.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::{Buf, Bytes};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use super::parquet_guard::{DAMAGED, PageHeader, check_lengths};
use crate::allowance::Claim;
use crate::error::{Error, Fault};
use crate::{Allowance, RangeReader, limits};

/// The least that is downloaded at once. It covers a small file, or neighbouring small columns.
const MIN_DOWNLOAD: u64 = 256 << 10;
/// How much of a column is downloaded at once, unless a page is larger.
const WINDOW: u64 = 2 << 20;
/// The memory for one element of a list or map in a row, apart from its text.
const ELEMENT_BYTES: usize = 256;

/// A file in storage, read by range.
pub struct RemoteFile {
    pub size: u64,
    pub allowance: Allowance,
    ranges: RangeReader,
    state: Mutex<FileState>,
}

#[derive(Default)]
struct FileState {
    /// The last small download, and its offset.
    recent: (u64, Bytes),
    /// Why reading stopped, which the `parquet` crate's errors cannot carry.
    storage_error: Option<io::Error>,
    fault: Option<Fault>,
}

impl RemoteFile {
    pub fn new(ranges: RangeReader, size: u64, allowance: &Allowance) -> Self {
        Self {
            size,
            allowance: allowance.clone(),
            ranges,
            state: Mutex::default(),
        }
    }

    pub fn read(&self, range: Range<u64>) -> Result<Bytes, Fault> {
        if range.start > range.end || range.end > self.size {
            return Err(DAMAGED);
        }
        if range.end - range.start > MIN_DOWNLOAD {
            return self.download(range);
        }
        let (mut start, mut bytes) = self.state().recent.clone();
        if range.start < start || range.end > start + bytes.len() as u64 {
            let end = self.size.min(range.start + MIN_DOWNLOAD);
            start = end.saturating_sub(MIN_DOWNLOAD);
            bytes = self.download(start..end)?;
            self.state().recent = (start, bytes.clone());
        }
        Ok(bytes.slice((range.start - start) as usize..(range.end - start) as usize))
    }

    fn download(&self, range: Range<u64>) -> Result<Bytes, Fault> {
        let length = (range.end - range.start) as usize;
        let memory = self.allowance.claim(length)?;
        match (self.ranges)(range) {
            Ok(bytes) if bytes.len() == length => Ok(with_claim(bytes, memory)),
            Ok(_) => Err(DAMAGED),
            Err(error) => {
                self.state().storage_error.get_or_insert(error);
                Err(DAMAGED)
            }
        }
    }

    /// Replaces the outcome of a read by the first cause of its failure.
    pub fn explain(&self, outcome: Result<(), Fault>, url: &str) -> Result<(), Error> {
        let mut state = self.state();
        if let Some(error) = state.storage_error.take() {
            return Err(Error::Storage(error));
        }
        state
            .fault
            .map_or(outcome, Err)
            .map_err(|fault| fault.at(url))
    }

    fn state(&self) -> MutexGuard<'_, FileState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The same bytes, which keep `memory` claimed for as long as any slice of them lives.
fn with_claim(bytes: Bytes, memory: Claim) -> Bytes {
    struct Owner {
        bytes: Bytes,
        _memory: Claim,
    }

    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }

    Bytes::from_owner(Owner {
        bytes,
        _memory: memory,
    })
}

/// The pages of one column of one row group.
pub struct ColumnPages {
    file: Arc<RemoteFile>,
    column: ColumnChunkMetaData,
    rows: usize,
    /// The part of the column that is not yet decoded, and as much of its start as is downloaded.
    remaining: Range<u64>,
    window: Bytes,
    values: usize,
    /// The most bytes that one value may copy from a dictionary or from the value before it.
    longest_copy: usize,
    list_memory: Claim,
}

impl ColumnPages {
    pub fn new(file: Arc<RemoteFile>, group: &RowGroupMetaData, index: usize) -> Option<Self> {
        let column = group.columns().get(index)?.clone();
        // Some writers give 0 for a dictionary that is not there.
        let dictionary = column.dictionary_page_offset().filter(|offset| *offset > 0);
        let start = u64::try_from(dictionary.unwrap_or(column.data_page_offset())).ok()?;
        let length = u64::try_from(column.compressed_size()).ok()?;
        Some(Self {
            list_memory: file.allowance.empty_claim(),
            file,
            column,
            rows: group.num_rows().try_into().ok()?,
            remaining: start..start + length,
            window: Bytes::new(),
            values: 0,
            longest_copy: 0,
        })
    }

    fn read_page(&mut self) -> Result<Option<Page>, Fault> {
        while !self.remaining.is_empty() {
            let (header, header_length) = self.read_header()?;
            self.values += header.values;
            limits::CHECKPOINT_VALUES.check(self.values)?;
            let memory = self.file.allowance.claim(header.decoded_bytes()?)?;
            let length = header_length + header.packed_size;
            self.fill_window(length as u64)?;
            let packed = self.window.get(header_length..length).ok_or(DAMAGED)?;
            header.check_body(packed, &self.column)?;
            let page = self
                .decode(self.window.slice(..length))
                .map_err(|_| DAMAGED)?;
            self.window.advance(length);
            self.remaining.start += length as u64;
            // An index page gives none.
            let Some(mut page) = page else { continue };
            check_lengths(&page, &self.column).ok_or(DAMAGED)?;
            self.claim_lists(&header, &page)?;
            let (Page::DataPage { buf, .. }
            | Page::DataPageV2 { buf, .. }
            | Page::DictionaryPage { buf, .. }) = &mut page;
            *buf = with_claim(buf.clone(), memory);
            return Ok(Some(page));
        }
        Ok(None)
    }

    /// Gives the next page's header, and its length.
    fn read_header(&mut self) -> Result<(PageHeader, usize), Fault> {
        let parse = |mut bytes: &[u8]| {
            let length = bytes.len();
            let header = PageHeader::read(&mut bytes)?;
            Some((header, length - bytes.len()))
        };
        if let Some(parsed) = parse(&self.window) {
            return Ok(parsed);
        }
        self.fill_window(WINDOW)?;
        parse(&self.window).ok_or(DAMAGED)
    }

    /// Downloads at least `length` bytes, or all that remain.
    fn fill_window(&mut self, length: u64) -> Result<(), Fault> {
        let Range { start, end } = self.remaining;
        if (self.window.len() as u64) < length.min(end - start) {
            self.window = Bytes::new();
            self.window = self.file.read(start..end.min(start + length.max(WINDOW)))?;
        }
        Ok(())
    }

    /// Decompresses one page, by showing it to the `parquet` crate as a column of its own.
    fn decode(&self, page: Bytes) -> ParquetResult<Option<Page>> {
        let column = ColumnChunkMetaData::builder(self.column.column_descr_ptr())
            .set_compression(self.column.compression())
            .set_total_compressed_size(page.len() as i64)
            .build()?;
        SerializedPageReader::new(Arc::new(page), &column, self.rows, None)?.get_next_page()
    }

    /// A row holds its lists whole, and each element may be a copy of one long value.
    fn claim_lists(&mut self, header: &PageHeader, page: &Page) -> Result<(), Fault> {
        if self.column.column_descr().max_rep_level() == 0 {
            return Ok(());
        }
        let copy = match page {
            Page::DictionaryPage { buf, .. } => longest_string(buf),
            _ if header.has_lengths => header.size,
            _ => 0,
        };
        self.longest_copy = self.longest_copy.max(copy);
        let stated = usize::try_from(self.column.num_values()).unwrap_or(0);
        let elements = self.values.max(stated).saturating_sub(self.rows);
        self.list_memory
            .resize(elements.saturating_mul(ELEMENT_BYTES + self.longest_copy))
    }
}

/// In a dictionary, each string follows its length.
fn longest_string(mut dictionary: &[u8]) -> usize {
    let mut longest = 0;
    while let Some((length, rest)) = dictionary.split_first_chunk() {
        let length = rest.len().min(u32::from_le_bytes(*length) as usize);
        longest = longest.max(length);
        dictionary = &rest[length..];
    }
    longest
}

impl Iterator for ColumnPages {
    type Item = ParquetResult<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for ColumnPages {
    fn get_next_page(&mut self) -> ParquetResult<Option<Page>> {
        self.read_page().map_err(|fault| {
            self.file.state().fault.get_or_insert(fault);
            ParquetError::General("the page was refused".into())
        })
    }

    fn at_record_boundary(&mut self) -> ParquetResult<bool> {
        Ok(self.remaining.is_empty())
    }

    fn peek_next_page(&mut self) -> ParquetResult<Option<PageMetadata>> {
        Err(no_skipping())
    }

    fn skip_next_page(&mut self) -> ParquetResult<()> {
        Err(no_skipping())
    }
}

/// Only a reader that skips rows looks ahead, and the row reader takes them all.
fn no_skipping() -> ParquetError {
    ParquetError::General("pages cannot be skipped".into())
}
