//! Where the archive's files lie, and how one is written and read back.

use std::io::{BufReader, BufWriter};

use athena_agent_engine::Error;
use athena_agent_engine::delivery::Origin;
use chrono::NaiveDate;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::ObjectStore;
use super::row::WrittenRow;

const ESCAPED_IN_KEYS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

#[derive(Debug, thiserror::Error)]
enum ArchiveError {
    #[error(
        "{0} was written by an earlier try or by another agent: the next try takes that into account"
    )]
    Conflict(String),
    #[error("{0} is damaged: delete it")]
    Damaged(String),
}

pub(super) fn file_key(kind: &str, day: NaiveDate, name: &str) -> String {
    format!("{kind}/day={day}/{name}.jsonl.gz")
}

pub(super) fn index_key(origin: &Origin, topic: &str) -> String {
    let connection = utf8_percent_encode(&origin.connection_id, ESCAPED_IN_KEYS);
    format!("_index/{}/{connection}.{topic}.json.gz", origin.instance)
}

/// A file's URL or path, for messages.
pub(super) fn place(objects: &dyn ObjectStore, key: &str) -> String {
    format!("{}/{key}", objects.address())
}

/// Writes a gzipped file in place of the version `over`, and gives its new version.
pub(super) async fn write(
    objects: &dyn ObjectStore,
    key: &str,
    content: Vec<u8>,
    over: Option<&str>,
) -> Result<String, Error> {
    // gzip ends with the checksum and the length of what it holds.
    let trailer = content.last_chunk::<8>().copied();
    if let Some(version) = objects.write(key, content, over).await? {
        return Ok(version);
    }
    // A write whose reply was lost conflicts with its own retry.
    match objects.read(key).await? {
        Some(object) if object.content.last_chunk().copied() == trailer => Ok(object.version),
        _ => Err(Error::external(ArchiveError::Conflict(place(objects, key)))),
    }
}

/// The content of a file under `_index`: gzipped JSON.
pub(super) fn encode_index(index: &impl Serialize) -> Result<Vec<u8>, Error> {
    let mut writer = BufWriter::new(GzEncoder::new(Vec::new(), Compression::fast()));
    serde_json::to_writer(&mut writer, index).map_err(Error::external)?;
    let encoder = writer
        .into_inner()
        .map_err(|error| Error::external(error.into_error()))?;
    encoder.finish().map_err(Error::external)
}

/// The index that was read from `place`. It only prevents repeats, so a damaged one counts as empty.
pub(super) fn decode_index<T: DeserializeOwned + Default>(content: &[u8], place: &str) -> T {
    serde_json::from_reader(BufReader::new(GzDecoder::new(content))).unwrap_or_else(|_| {
        tracing::warn!(
            "{place} is damaged and will be replaced, so some rows may be written twice"
        );
        T::default()
    })
}

/// The rows of the file that was read from `place`.
pub(super) fn rows_of(
    content: &[u8],
    place: String,
) -> impl Iterator<Item = Result<WrittenRow, Error>> {
    let lines = BufReader::new(GzDecoder::new(content));
    let rows = serde_json::Deserializer::from_reader(lines).into_iter();
    rows.map(move |row| row.map_err(|_| Error::external(ArchiveError::Damaged(place.clone()))))
}
