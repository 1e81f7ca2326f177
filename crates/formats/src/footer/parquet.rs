//! A Parquet file ends with its `FileMetaData` in Thrift's compact encoding, that struct's length, and `PAR1`.

use super::{Error, Footer, agreed_count, check_length};
use crate::delta::thrift::{self, Item};

const MAGIC: &[u8; 4] = b"PAR1";
const ENCRYPTED_MAGIC: &[u8; 4] = b"PARE";
/// The length and the magic.
const TRAILER_LENGTH: u64 = 8;
const I64: u8 = 6;

// Paths of field ids in `FileMetaData`.
const SCHEMA: &[i64] = &[2];
const NUM_ROWS: &[i64] = &[3];
const ROW_GROUPS: &[i64] = &[4];
const ROW_GROUP_NUM_ROWS: &[i64] = &[4, 3];

pub(super) fn parse(tail: &[u8], file_size: u64) -> Result<Footer, Error> {
    let rest = match tail.split_last_chunk() {
        Some((rest, MAGIC)) => rest,
        Some((_, ENCRYPTED_MAGIC)) => return Err(Error::Encrypted),
        _ => return Err(Error::NotInFormat),
    };
    let (rest, length) = rest.split_last_chunk().ok_or(Error::NotInFormat)?;
    let length = u64::from(u32::from_le_bytes(*length));
    let other_bytes = MAGIC.len() as u64 + TRAILER_LENGTH;
    let Some(start) = rest
        .len()
        .checked_sub(check_length(length, other_bytes, file_size)?)
    else {
        return Ok(Footer::NeedsTail(length + TRAILER_LENGTH));
    };
    let (stated, sum) = counts(&rest[start..]).ok_or(Error::Damaged)?;
    agreed_count(stated, sum)
}

/// The file's `num_rows`, and the sum of its row groups'.
fn counts(mut metadata: &[u8]) -> Option<(u64, u64)> {
    let mut has_schema = false;
    let mut stated = None;
    let mut group_rows = None;
    let mut sum = Some(0u64);
    thrift::walk(&mut metadata, tags, |path, item| match (path, item) {
        (SCHEMA, Item::StructEnd) => has_schema = true,
        (NUM_ROWS, Item::Integer(rows)) => stated = u64::try_from(rows).ok(),
        (ROW_GROUP_NUM_ROWS, Item::Integer(rows)) => group_rows = u64::try_from(rows).ok(),
        (ROW_GROUPS, _) => sum = sum.and_then(|sum| sum.checked_add(group_rows.take()?)),
        _ => {}
    })?;
    has_schema.then_some((stated?, sum?))
}

fn tags(path: &[i64]) -> Option<u8> {
    match path {
        NUM_ROWS | ROW_GROUP_NUM_ROWS => Some(I64),
        SCHEMA | ROW_GROUPS => Some(thrift::LIST),
        _ => None,
    }
}
