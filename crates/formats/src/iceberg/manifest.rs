//! Reads manifest lists, and the live files in manifests.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::avro::{Datum, for_each_record};
use crate::allowance::Claim;
use crate::error::{Error, Fault};
use crate::storage::fingerprint;
use crate::{Storage, limits};

const STATUS_DELETED: i64 = 2;
/// The reserved ids of a position delete file's two columns.
const PATH_COLUMN: i64 = 2147483546;
const POSITION_COLUMN: i64 = 2147483545;
/// S3 keys have at most 1,024 bytes.
const MAX_URL_BYTES: usize = 2048;

const BAD_ENTRY: Fault = Fault::Malformed("an entry lacks a required field");

#[derive(Default)]
pub struct Manifest {
    url: String,
    pub holds_deletes: bool,
    spec_id: Option<i64>,
    sequence_number: i64,
    /// What the manifest list counts in it. Version 1 may leave the counts out.
    pub live_files: Option<u64>,
    pub live_rows: Option<u64>,
}

/// A live data or delete file.
pub struct File {
    pub content: Content,
    pub partition: Partition,
    pub sequence_number: i64,
    pub records: u64,
    pub size: u64,
}

/// Paths are given by their fingerprints.
pub enum Content {
    Data {
        path: u128,
    },
    DeletionVector {
        target: u128,
    },
    PositionDeletes {
        /// Known only where all its rows are in one data file.
        target: Option<u128>,
        first_and_last: Option<(u64, u64)>,
        is_from_trino: bool,
    },
    EqualityDeletes {
        is_global: bool,
    },
}

/// A hash of a spec's id and the partition's values. Files of one partition always have the same.
pub type Partition = u64;

/// The manifests that hold a live file.
pub fn read_manifest_list(
    storage: &dyn Storage,
    url: &str,
    memory: &mut Claim,
) -> Result<Vec<Manifest>, Error> {
    let mut manifests = Vec::new();
    for_each_record(storage, url, |record| {
        let manifest = Manifest::from_record(record).ok_or(BAD_ENTRY)?;
        manifest.add_to(&mut manifests, memory)
    })?;
    manifests.retain(|manifest| manifest.live_files != Some(0));
    Ok(manifests)
}

impl Manifest {
    /// A manifest of which only the place is known.
    pub fn at(url: String) -> Self {
        Self {
            url,
            ..Self::default()
        }
    }

    pub fn add_to(self, manifests: &mut Vec<Self>, memory: &mut Claim) -> Result<(), Fault> {
        memory.grow(2 * size_of::<Self>() + self.url.len())?;
        manifests.push(self);
        limits::MANIFESTS.check(manifests.len())
    }

    fn from_record(record: Datum<'_>) -> Option<Self> {
        let live = |unit: &str| {
            let added = record.get(&format!("added_{unit}_count")).count()?;
            added.checked_add(record.get(&format!("existing_{unit}_count")).count()?)
        };
        let url = record.get("manifest_path").text();
        Some(Self {
            url: url.filter(|url| url.len() <= MAX_URL_BYTES)?.to_owned(),
            holds_deletes: record.get("content").integer() == Some(1),
            spec_id: record.get("partition_spec_id").integer(),
            sequence_number: record.get("sequence_number").integer().unwrap_or(0),
            live_files: live("files").or_else(|| live("data_files")),
            live_rows: live("rows"),
        })
    }

    pub fn for_each_file(
        &self,
        storage: &dyn Storage,
        mut visit: impl FnMut(File) -> Result<(), Fault>,
    ) -> Result<(), Error> {
        let mut live_files = 0;
        for_each_record(storage, &self.url, |entry| {
            if entry.get("status").integer().ok_or(BAD_ENTRY)? == STATUS_DELETED {
                return Ok(());
            }
            live_files += 1;
            visit(self.file(entry).ok_or(BAD_ENTRY)?)
        })?;
        if self.live_files.is_some_and(|listed| listed != live_files) {
            return Err(Fault::Malformed("it disagrees with its manifest list").at(&self.url));
        }
        Ok(())
    }

    fn file(&self, entry: Datum<'_>) -> Option<File> {
        let file = entry.get("data_file");
        let content = match (self.holds_deletes, file.get("content").integer()) {
            (false, None | Some(0)) => Content::Data {
                path: fingerprint(file.get("file_path").bytes()?),
            },
            (true, Some(1)) => position_deletes(file)?,
            (true, Some(2)) => Content::EqualityDeletes {
                // A spec of only void fields is unpartitioned too.
                is_global: file
                    .get("partition")
                    .fields()
                    .all(|(_, value)| value.is_null()),
            },
            _ => return None,
        };
        let mut partition = DefaultHasher::new();
        self.spec_id.hash(&mut partition);
        // Other types, such as decimals, change their encoding when a column is widened.
        for (_, value) in file.get("partition").fields() {
            (value.integer(), value.bytes()).hash(&mut partition);
        }
        let sequence_number = entry.get("sequence_number").integer();
        Some(File {
            content,
            partition: partition.finish(),
            sequence_number: sequence_number.unwrap_or(self.sequence_number),
            records: file.get("record_count").count()?,
            size: file.get("file_size_in_bytes").count()?,
        })
    }
}

fn position_deletes(file: Datum<'_>) -> Option<Content> {
    let referenced = file.get("referenced_data_file").bytes();
    if file
        .get("file_format")
        .text()?
        .eq_ignore_ascii_case("puffin")
    {
        let target = fingerprint(referenced?);
        return Some(Content::DeletionVector { target });
    }
    let bounds = |column| {
        let bound = |side| file.get(side).of_column(column)?.bytes();
        bound("lower_bounds").zip(bound("upper_bounds"))
    };
    // Truncation rounds an upper bound up, so equal bounds are a whole path.
    let bounded = bounds(PATH_COLUMN).and_then(|(lower, upper)| (lower == upper).then_some(lower));
    let position = |bytes: &[u8]| bytes.try_into().ok().map(u64::from_le_bytes);
    Some(Content::PositionDeletes {
        target: referenced.or(bounded).map(fingerprint),
        first_and_last: bounds(POSITION_COLUMN)
            .and_then(|(lower, upper)| position(lower).zip(position(upper))),
        is_from_trino: file.get("file_path").text().is_some_and(is_named_by_trino),
    })
}

/// Trino and Athena start a file's name with their query's id, such as `20260304_050607_00018_cy38v-`.
/// That tells the writer even after the snapshot has expired.
fn is_named_by_trino(path: &str) -> bool {
    const PATTERN: &[u8] = b"00000000_000000_00000_xxxxx-";
    let name = path.rsplit('/').next().unwrap_or(path).as_bytes();
    let fits = |(byte, expected): (&u8, &u8)| match expected {
        b'0' => byte.is_ascii_digit(),
        b'x' => byte.is_ascii_alphanumeric(),
        _ => byte == expected,
    };
    name.len() > PATTERN.len() && name.iter().zip(PATTERN).all(fits)
}
