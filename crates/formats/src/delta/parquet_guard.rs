//! Checks the sizes in a Parquet file before the `parquet` crate decodes it.
//!
//! That crate recurses as deep as a schema and allocates what a page header claims. Neither a stack
//! overflow nor a failed allocation can be caught, so one damaged checkpoint would end the process.

use std::io::{self, Read};

use flate2::bufread::MultiGzDecoder;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::Page;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataReader};
use parquet::schema::types::SchemaDescPtr;

use super::thrift::{self, BINARY, BYTE, I32, Item, LIST, STRUCT};
use crate::allowance::Claim;
use crate::error::Fault;
use crate::limits;

pub const DAMAGED: Fault = Fault::Malformed("it is not valid Parquet");
const DICTIONARY_ENTRY_BYTES: usize = 32;

/// Decodes the schema in a footer, after checking its depth and breadth.
pub fn checked_schema(footer: &[u8], memory: &mut Claim) -> Result<SchemaDescPtr, Fault> {
    // For each group that is open: its children yet to come, and the length of its path.
    let mut open: Vec<(i64, usize)> = Vec::new();
    let mut name = 0;
    let mut children = 0;
    let mut depth = 0;
    let mut all_paths = 0usize;
    thrift::walk(&mut &*footer, schema_tags, |path, item| {
        match (path, item) {
            ([2, 4], Item::Bytes(length)) => name = length,
            ([2, 5], Item::Integer(count)) => children = count,
            ([2], Item::StructEnd) => {
                while open.pop_if(|(left, _)| *left == 0).is_some() {}
                let parent = open.last_mut().map_or(0, |(left, path)| {
                    *left -= 1;
                    *path
                });
                let path = parent + name + size_of::<String>();
                all_paths = all_paths.saturating_add(path);
                if children > 0 {
                    open.push((children, path));
                }
                depth = depth.max(open.len());
                name = 0;
                children = 0;
            }
            _ => {}
        }
    })
    .ok_or(DAMAGED)?;
    limits::PARQUET_DEPTH.check(depth)?;
    // Each column gets its own copy of its path.
    limits::PARQUET_FOOTER.check(all_paths)?;
    memory.grow(all_paths)?;
    ParquetMetaDataReader::decode_schema(footer).map_err(|_| DAMAGED)
}

/// The field ids are those of `FileMetaData`, `SchemaElement` and `LogicalType` in `parquet.thrift`.
fn schema_tags(path: &[i64]) -> Option<u8> {
    Some(match path {
        [2] => LIST,
        [2, 4] | [2, 10, 17 | 18, 1] => BINARY,
        [2, 1..=9] | [2, 10, 5, 1 | 2] | [2, 10, 18, 2] => I32,
        [2, 10, 10 | 16, 1] => BYTE,
        [2, 10] | [2, 10, _] | [2, 10, 7 | 8, 2] | [2, 10, 7 | 8, 2, _] => STRUCT,
        _ => return None,
    })
}

#[derive(Default)]
pub struct PageHeader {
    pub size: usize,
    pub packed_size: usize,
    pub values: usize,
    pub dictionary_values: usize,
    /// The bytes of levels that a version 2 page leaves uncompressed.
    level_bytes: usize,
    /// Whether its strings are delta-encoded, and so begin with all their lengths.
    pub has_lengths: bool,
}

impl PageHeader {
    /// The field ids are those of `PageHeader` in `parquet.thrift`.
    pub fn read(input: &mut &[u8]) -> Option<Self> {
        let mut header = Self::default();
        let mut is_sound = true;
        thrift::walk(input, Self::tags, |path, item| {
            let number = match item {
                Item::Integer(number) => u32::try_from(number).ok().map(|number| number as usize),
                _ => None,
            };
            let field = match path {
                [2] => &mut header.size,
                [3] => &mut header.packed_size,
                [5 | 8, 1] => &mut header.values,
                [7, 1] => &mut header.dictionary_values,
                [8, 5 | 6] => &mut header.level_bytes,
                [5, 2] | [8, 4] => return header.has_lengths |= matches!(number, Some(6 | 7)),
                _ => return,
            };
            is_sound &= number.is_some();
            *field += number.unwrap_or(0);
        })?;
        // Only a dictionary can be empty.
        (is_sound && (header.size > 0 || header.values == 0)).then_some(header)
    }

    fn tags(path: &[i64]) -> Option<u8> {
        match path {
            [1..=4] | [5, 1..=4] | [7, 1 | 2] | [8, 1..=6] => Some(I32),
            [5..=8] => Some(STRUCT),
            _ => None,
        }
    }

    /// The memory that the page takes once it is decoded.
    pub fn decoded_bytes(&self) -> Result<usize, Fault> {
        let dictionary = self
            .dictionary_values
            .saturating_mul(DICTIONARY_ENTRY_BYTES);
        limits::PARQUET_PAGE.check(self.size.max(self.packed_size).max(dictionary))?;
        // Delta-encoded strings take two lengths each, and are copied out of the page.
        let strings = match self.has_lengths {
            true => self.values.saturating_mul(8).saturating_add(self.size),
            false => 0,
        };
        Ok(strings.saturating_add(self.size + dictionary))
    }

    /// Gzip unpacks without a bound. The other codecs stop at the size that the header gives.
    pub fn check_body(&self, body: &[u8], column: &ColumnChunkMetaData) -> Result<(), Fault> {
        if let Compression::GZIP(_) = column.compression() {
            let packed = body.get(self.level_bytes..).ok_or(DAMAGED)?;
            let mut unpacked = MultiGzDecoder::new(packed).take(self.size as u64 + 1);
            if io::copy(&mut unpacked, &mut io::sink()).is_ok() && unpacked.limit() == 0 {
                return Err(DAMAGED);
            }
        }
        Ok(())
    }
}

/// Delta-encoded strings begin with one or two runs of lengths, each of which states its own count.
pub fn check_lengths(page: &Page, column: &ColumnChunkMetaData) -> Option<()> {
    let runs = match page.encoding() {
        Encoding::DELTA_LENGTH_BYTE_ARRAY => 1,
        Encoding::DELTA_BYTE_ARRAY => 2,
        _ => return Some(()),
    };
    let input = &mut &page.buffer()[..];
    match *page {
        Page::DataPageV2 {
            rep_levels_byte_len: repetition,
            def_levels_byte_len: definition,
            ..
        } => thrift::skip(input, repetition as usize + definition as usize)?,
        _ => {
            let kind = column.column_descr();
            for _ in [kind.max_rep_level(), kind.max_def_level()]
                .iter()
                .filter(|max| **max > 0)
            {
                let (length, rest) = input.split_first_chunk()?;
                *input = rest.get(u32::from_le_bytes(*length) as usize..)?;
            }
        }
    }
    (0..runs).try_for_each(|_| skip_run(input, page.num_values() as usize))
}

/// Reads past a `DELTA_BINARY_PACKED` run of at most `most` values.
fn skip_run(input: &mut &[u8], most: usize) -> Option<()> {
    let block_size = thrift::length(input)?;
    let miniblocks = thrift::length(input)?;
    let per_miniblock = block_size.checked_div(miniblocks)?;
    let count = thrift::length(input).filter(|count| *count <= most)?;
    let _first_value = thrift::length(input)?;
    let mut left = count.saturating_sub(1);
    while left > 0 {
        let _least_delta = thrift::length(input)?;
        for width in input.split_off(..miniblocks)? {
            if left > 0 {
                thrift::skip(input, per_miniblock.checked_mul(usize::from(*width))? / 8)?;
                left = left.saturating_sub(per_miniblock);
            }
        }
    }
    Some(())
}
