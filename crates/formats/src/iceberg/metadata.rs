//! Streams a metadata file, keeping little of its history.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt;
use std::io::{BufRead, BufReader, Read};
use std::ops::RangeInclusive;

use athena_agent_model::Time;
use flate2::bufread::MultiGzDecoder;
use serde::de::{DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::snapshot::{ManifestSource, Snapshot, SnapshotJson};
use crate::allowance::Claim;
use crate::error::Fault;
use crate::json::{MeteredReader, Progress};
use crate::schema::JSON_EXPANSION;
use crate::storage::Stream;
use crate::{Allowance, limits};

const GZIP_FIRST_BYTE: u8 = 0x1f;
/// The current snapshot id of a table that has none.
const NO_SNAPSHOT: i64 = -1;
/// The memory for an entry of a map, apart from what it points to.
const ENTRY_BYTES: usize = 100;

/// The members that are kept. They stay small however long the history grows.
const SMALL_MEMBERS: [&str; 9] = [
    "table-uuid",
    "location",
    "properties",
    "schema",
    "partition-spec",
    "partition-specs",
    "default-spec-id",
    "sort-orders",
    "default-sort-order-id",
];

/// The arrays that grow with the history, and are not needed.
const SKIPPED_ARRAYS: [&str; 4] = [
    "snapshot-log",
    "metadata-log",
    "statistics",
    "partition-statistics",
];

pub struct Metadata {
    pub format_version: Option<u32>,
    pub snapshots: Vec<Snapshot>,
    current_snapshot_id: Option<i64>,
    current_schema_id: Option<i64>,
    highest_schema_id: Option<i64>,
    /// The times of the first and last snapshot that was committed under each schema id.
    schema_periods: HashMap<Option<i64>, RangeInclusive<i64>>,
    /// By id: the current one, and any that came before the current id was known.
    manifests: HashMap<i64, ManifestSource>,
    schemas: HashMap<i64, Box<RawValue>>,
    small_members: HashMap<String, Box<RawValue>>,
    memory: Claim,
}

impl Metadata {
    pub fn read(stream: &mut Stream<'_>, allowance: &Allowance) -> Result<Self, Fault> {
        if !matches!(stream.fill_buf(), Ok([GZIP_FIRST_BYTE, ..])) {
            return Self::parse(stream, allowance);
        }
        let mut unpacked = MultiGzDecoder::new(stream).take(limits::FILE.plus_one());
        let parsed = Self::parse(&mut unpacked, allowance);
        match unpacked.limit() {
            0 => Err(limits::FILE.exceeded()),
            _ => parsed,
        }
    }

    fn parse(input: &mut dyn Read, allowance: &Allowance) -> Result<Self, Fault> {
        let mut metadata = Self {
            format_version: None,
            snapshots: Vec::new(),
            current_snapshot_id: None,
            current_schema_id: None,
            highest_schema_id: None,
            schema_periods: HashMap::new(),
            manifests: HashMap::new(),
            schemas: HashMap::new(),
            small_members: HashMap::new(),
            memory: allowance.empty_claim(),
        };
        let progress = Progress::default();
        let input = MeteredReader {
            input,
            progress: &progress,
            memory: allowance.empty_claim(),
        };
        // serde_json reads byte by byte, which is quick only from a `BufReader` that it owns.
        let mut json = serde_json::Deserializer::from_reader(BufReader::new(input));
        let members = Members {
            metadata: &mut metadata,
            progress: &progress,
        };
        match json.deserialize_map(members).and_then(|()| json.end()) {
            Ok(()) => Ok(metadata),
            Err(error) => Err(progress.fault.get().unwrap_or(error.into())),
        }
    }

    /// One of the small members. Absent and null are alike.
    pub fn member<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Fault> {
        let json = self.small_members.get(key).map_or("null", |raw| raw.get());
        Ok(serde_json::from_str(json)?)
    }

    /// The current schema's JSON. Version 1 may have only `schema`.
    pub fn schema(&self) -> Option<&str> {
        let listed = self.current_schema_id.and_then(|id| self.schemas.get(&id));
        Some(listed.or(self.small_members.get("schema"))?.get())
    }

    /// The time of the first snapshot under the current schema, if no other can have been current since.
    pub fn schema_since(&self) -> Option<Time> {
        // A table that returns to an earlier schema reuses its id, and no snapshot need show when.
        let id = self
            .current_schema_id
            .filter(|id| Some(*id) == self.highest_schema_id)?;
        let first = *self.schema_periods.get(&Some(id))?.start();
        let mut periods = self.schema_periods.iter();
        let is_unbroken =
            periods.all(|(other, period)| *other == Some(id) || *period.end() <= first);
        Time::from_timestamp_millis(first).filter(|_| is_unbroken)
    }

    pub fn current_snapshot(&self) -> Option<i64> {
        self.current_snapshot_id.filter(|id| *id != NO_SNAPSHOT)
    }

    pub fn take_current_manifests(&mut self) -> Option<ManifestSource> {
        self.manifests.remove(&self.current_snapshot()?)
    }

    fn add_member(&mut self, key: String, json: Box<RawValue>) -> Result<(), Fault> {
        limits::DEFINITION.check(json.get().len())?;
        self.memory.grow(json.get().len() * JSON_EXPANSION)?;
        self.small_members.insert(key, json);
        Ok(())
    }

    fn add_schema(&mut self, schema: Box<RawValue>) -> Result<(), Fault> {
        #[derive(Deserialize)]
        struct SchemaId {
            #[serde(rename = "schema-id", default)]
            id: i64,
        }

        let SchemaId { id } = serde_json::from_str(schema.get())?;
        self.highest_schema_id = self.highest_schema_id.max(Some(id));
        if self.current_schema_id.is_none_or(|current| current == id) {
            self.memory.grow(ENTRY_BYTES + schema.get().len())?;
            self.schemas.insert(id, schema);
        }
        Ok(())
    }

    fn add_snapshot(&mut self, json: SnapshotJson) -> Result<(), Fault> {
        let at = json.timestamp_ms;
        match self.schema_periods.entry(json.schema_id) {
            Entry::Occupied(mut entry) => {
                let period = entry.get_mut();
                *period = at.min(*period.start())..=at.max(*period.end());
            }
            Entry::Vacant(entry) => {
                self.memory.grow(ENTRY_BYTES)?;
                entry.insert(at..=at);
            }
        }
        let may_be_current = self
            .current_snapshot_id
            .is_none_or(|id| id == json.snapshot_id);
        let (snapshot, manifests) = json.split();
        if let Some(manifests) = manifests.filter(|_| may_be_current) {
            let urls = match &manifests {
                ManifestSource::List(url) => std::slice::from_ref(url),
                ManifestSource::Inline(urls) => urls,
            };
            self.memory
                .grow(urls.iter().map(|url| ENTRY_BYTES + url.len()).sum())?;
            self.manifests.insert(snapshot.id, manifests);
        }
        // The vector may be twice as large as its contents.
        self.memory.grow(2 * size_of::<Snapshot>())?;
        self.snapshots.push(snapshot);
        limits::SNAPSHOTS.check(self.snapshots.len())
    }
}

/// Reads the members of the file's one object into `metadata`.
struct Members<'a> {
    metadata: &'a mut Metadata,
    progress: &'a Progress,
}

impl Members<'_> {
    fn elements<T>(&mut self, add: fn(&mut Metadata, T) -> Result<(), Fault>) -> Elements<'_, T> {
        Elements {
            metadata: self.metadata,
            progress: self.progress,
            add,
        }
    }
}

impl<'de> Visitor<'de> for Members<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("table metadata")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            let mut outcome = Ok(());
            match key.as_str() {
                "format-version" => self.metadata.format_version = map.next_value()?,
                "current-snapshot-id" => self.metadata.current_snapshot_id = map.next_value()?,
                "current-schema-id" => self.metadata.current_schema_id = map.next_value()?,
                "schemas" => map.next_value_seed(self.elements(Metadata::add_schema))?,
                "snapshots" => map.next_value_seed(self.elements(Metadata::add_snapshot))?,
                name if SKIPPED_ARRAYS.contains(&name) => {
                    map.next_value_seed(self.elements(|_, IgnoredAny| Ok(())))?;
                }
                name if SMALL_MEMBERS.contains(&name) => {
                    outcome = self.metadata.add_member(key, map.next_value()?);
                }
                _ => map.next_value::<IgnoredAny>().map(drop)?,
            }
            self.progress.end_value(outcome)?;
        }
        Ok(())
    }
}

/// Passes each element of an array to `add`, in place of collecting them. Null is an empty array.
struct Elements<'a, T> {
    metadata: &'a mut Metadata,
    progress: &'a Progress,
    add: fn(&mut Metadata, T) -> Result<(), Fault>,
}

impl<'de, T: Deserialize<'de>> DeserializeSeed<'de> for Elements<'_, T> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Elements<'_, T> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        while let Some(element) = elements.next_element()? {
            self.progress
                .end_value((self.add)(self.metadata, element))?;
        }
        Ok(())
    }
}
