//! How names, times and records are laid out in SQLite's columns.

use std::cell::RefCell;

use athena_agent_model::{DatabaseName, TableName, Time};
use rusqlite::ToSql;
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

/// ASCII's unit separator. Glue allows it in no name.
const SEPARATOR: char = '\x1f';
/// The next character, which ends the range of keys that start with a name and the separator.
const PAST_SEPARATOR: char = '\x20';
/// Shorter records do not shrink enough to pay for the time.
const MIN_COMPRESSED_BYTES: usize = 256;
const PLAIN: u8 = 0;
const ZSTD: u8 = 1;

thread_local! {
    // Making a context takes longer than compressing a record with it.
    static COMPRESSOR: RefCell<zstd::bulk::Compressor<'static>> = RefCell::new(zstd::bulk::Compressor::new(1).unwrap_or_default());
    static DECOMPRESSOR: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
}

/// A table's or database's name as one key, which keeps each database's tables together.
pub(crate) struct Key<T>(pub T);

impl ToSql for Key<&TableName> {
    fn to_sql(&self, column: Assign<'_>) -> rusqlite::Result<()> {
        let name = self.0;
        column.assign_transient_text(format!(
            "{}{SEPARATOR}{}{SEPARATOR}{}",
            name.catalog(),
            name.database(),
            name.table()
        ))
    }
}

impl ToSql for Key<&DatabaseName> {
    fn to_sql(&self, column: Assign<'_>) -> rusqlite::Result<()> {
        column.assign_transient_text(format!(
            "{}{SEPARATOR}{}",
            self.0.catalog(),
            self.0.database()
        ))
    }
}

impl FromSql for Key<TableName> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let mut parts = value.as_str()?.splitn(3, SEPARATOR);
        let mut part = || parts.next().ok_or(FromSqlError::InvalidType);
        Ok(Self(TableName::new(part()?, part()?, part()?)))
    }
}

impl FromSql for Key<DatabaseName> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let parts = value.as_str()?.split_once(SEPARATOR);
        let (catalog, database) = parts.ok_or(FromSqlError::InvalidType)?;
        Ok(Self(DatabaseName::new(catalog, database)))
    }
}

/// The first key of a database's tables, and the first key past them.
pub(crate) fn key_range(database: &DatabaseName) -> (String, String) {
    let key = format!("{}{SEPARATOR}{}", database.catalog(), database.database());
    (
        format!("{key}{SEPARATOR}"),
        format!("{key}{PAST_SEPARATOR}"),
    )
}

/// A key that sorts before every name's, if `after` is `None`.
pub(crate) fn key_after(after: Option<&TableName>) -> TableName {
    after.cloned().unwrap_or_else(|| TableName::new("", "", ""))
}

/// A time as milliseconds since 1970.
pub(crate) struct Millis(pub Time);

impl ToSql for Millis {
    fn to_sql(&self, column: Assign<'_>) -> rusqlite::Result<()> {
        column.assign_int(self.0.timestamp_millis())
    }
}

impl FromSql for Millis {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let time = Time::from_timestamp_millis(value.as_i64()?);
        time.map(Self).ok_or(FromSqlError::InvalidType)
    }
}

/// A record in postcard's encoding, compressed if it is long.
///
/// The encoding has no field names, so any change to a stored type needs a migration.
pub(crate) struct Blob<T>(pub T);

impl<T: Serialize> ToSql for Blob<T> {
    fn to_sql(&self, column: Assign<'_>) -> rusqlite::Result<()> {
        column.assign_transient_blob(compress(&encode(&self.0)))
    }
}

impl<T: DeserializeOwned> FromSql for Blob<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let Bytes(encoded) = Bytes::column_result(value)?;
        postcard::from_bytes(&encoded)
            .map(Self)
            .map_err(FromSqlError::other)
    }
}

/// Bytes that [`compress`] wrote.
pub(crate) struct Bytes(pub Vec<u8>);

impl FromSql for Bytes {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        match value.as_blob()? {
            [PLAIN, plain @ ..] => Ok(Self(plain.to_vec())),
            [ZSTD, frame @ ..] => decompress(frame).map(Self).ok_or(FromSqlError::InvalidType),
            _ => Err(FromSqlError::InvalidType),
        }
    }
}

pub(crate) fn encode(value: &(impl Serialize + ?Sized)) -> Vec<u8> {
    postcard::to_stdvec(value).expect("every stored type has a length that is known")
}

pub(crate) fn compress(plain: &[u8]) -> Vec<u8> {
    let frame = (plain.len() >= MIN_COMPRESSED_BYTES)
        .then(|| COMPRESSOR.with_borrow_mut(|compressor| compressor.compress(plain).ok()))
        .flatten();
    match frame {
        Some(frame) => [&[ZSTD], frame.as_slice()].concat(),
        None => [&[PLAIN], plain].concat(),
    }
}

fn decompress(frame: &[u8]) -> Option<Vec<u8>> {
    /// A damaged frame could claim any size.
    const MAX_BYTES: u64 = 1 << 28;
    let size = zstd::zstd_safe::get_frame_content_size(frame).ok()??;
    let size = usize::try_from(size.min(MAX_BYTES)).ok()?;
    DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress(frame, size).ok())
}

/// The first 64 bits of the SHA-256 of a value's encoding.
pub fn digest(value: &(impl Serialize + ?Sized)) -> i64 {
    digest_bytes(&[&encode(value)])
}

pub(crate) fn digest_bytes(parts: &[&[u8]]) -> i64 {
    let mut hasher = Sha256::new();
    parts.iter().for_each(|part| hasher.update(part));
    let hash = hasher.finalize();
    i64::from_le_bytes(std::array::from_fn(|index| hash[index]))
}
