//! How names, times and records are laid out in SQLite's columns.

use athena_agent_model::{DatabaseName, TableName, Time};
use rusqlite::ToSql;
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

pub(crate) use crate::compression::compress;
use crate::compression::decompress;

/// ASCII's unit separator. Glue allows it in no name.
const SEPARATOR: &str = "\x1f";
/// The next character, which ends the range of keys that start with a name and the separator.
const PAST_SEPARATOR: char = '\x20';

/// A table's or database's name as one key, which keeps each database's tables together.
pub(crate) struct Key<T>(pub T);

impl ToSql for Key<&TableName> {
    fn to_sql(&self, column: Assign<'_>) -> rusqlite::Result<()> {
        let parts = [self.0.catalog(), self.0.database(), self.0.table()];
        column.assign_transient_text(parts.join(SEPARATOR))
    }
}

impl ToSql for Key<&DatabaseName> {
    fn to_sql(&self, column: Assign<'_>) -> rusqlite::Result<()> {
        column.assign_transient_text([self.0.catalog(), self.0.database()].join(SEPARATOR))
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
        decode(&encoded).map(Self)
    }
}

/// Bytes that [`compress`] wrote.
pub(crate) struct Bytes(pub Vec<u8>);

impl FromSql for Bytes {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let plain = decompress(value.as_blob()?);
        plain.map(Self).ok_or(FromSqlError::InvalidType)
    }
}

/// Reads a value from the start of `bytes`.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> FromSqlResult<T> {
    postcard::from_bytes(bytes).map_err(FromSqlError::other)
}

pub(crate) fn encode(value: &(impl Serialize + ?Sized)) -> Vec<u8> {
    encode_after(Vec::with_capacity(128), value)
}

/// Appends a value's encoding to `bytes`.
pub(crate) fn encode_after(bytes: Vec<u8>, value: &(impl Serialize + ?Sized)) -> Vec<u8> {
    postcard::to_io(value, bytes).expect("every stored type has a length that is known")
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
