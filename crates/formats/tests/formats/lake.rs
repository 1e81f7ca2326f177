//! A storage in memory that counts its calls and can fail.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use athena_agent_formats::delta::Cache;
use athena_agent_formats::{
    Allowance, Error, Layout, RangeReader, Storage, StoredFile, delta, iceberg,
};
use athena_agent_model::{MemoryReaderState, Metrics, TableName, Time};
use base64::prelude::*;
use bytes::Bytes;
use proptest::test_runner::{Config as ProptestConfig, RngSeed};
use serde_json::Value;

static NAME: LazyLock<TableName> = LazyLock::new(|| TableName::new("awsdatacatalog", "d", "t"));

#[derive(Default)]
pub struct Lake {
    /// Each object's body and its time in seconds.
    pub objects: BTreeMap<String, (Vec<u8>, i64)>,
    /// A stream that breaks: its URL, after how many bytes, and how.
    pub broken: Option<(String, u64, ErrorKind)>,
    /// Whether a missing object is denied, as it is to a caller who may not list the whole bucket.
    pub hides_missing: bool,
    pub allowance: Allowance,
    pub state: MemoryReaderState,
    pub now: Time,
    pub stats: Cell<usize>,
    pub bytes_by_range: Arc<AtomicU64>,
    lists: Cell<usize>,
    opened: RefCell<Vec<String>>,
}

impl Lake {
    pub fn from_json(objects: &Value) -> Self {
        let mut lake = Self::default();
        for object in objects.as_array().unwrap() {
            let text = |key: &str| object[key].as_str().unwrap_or_default();
            let body = BASE64_STANDARD.decode(text("body_base64")).unwrap();
            let url = format!("s3://{}/{}", text("bucket"), text("key"));
            lake.objects
                .insert(url, (body, object["last_modified"].as_i64().unwrap()));
        }
        lake
    }

    /// Writes an object, one second after the one before.
    pub fn put(&mut self, url: &str, body: impl Into<Vec<u8>>) {
        let newest = self.objects.values().map(|(_, time)| *time).max();
        self.objects
            .insert(url.to_owned(), (body.into(), newest.unwrap_or(0) + 1));
    }

    /// The URLs opened and the number of lists, since this was last asked.
    pub fn calls(&self) -> (Vec<String>, usize) {
        (self.opened.take(), self.lists.take())
    }

    /// Reads a table of either format, by way of the cache's encoding.
    pub fn read(&self, location: &str) -> Result<(Layout, Metrics), Error> {
        if location.contains(".metadata.json") {
            let table = cached(&iceberg::Table::read(self, location, None)?);
            return Ok((table.layout().clone(), table.measure(self)?.metrics));
        }
        let table = self.read_delta(location, None)?;
        Ok((
            table.layout().cloned().unwrap_or_default(),
            table.numbers().metrics,
        ))
    }

    pub fn read_delta(
        &self,
        location: &str,
        previous: Option<&delta::Table>,
    ) -> Result<delta::Table, Error> {
        let table = delta::Table::read(self, self.cache(), location, previous, self.now)?;
        Ok(cached(&table))
    }

    pub fn cache(&self) -> Cache<'_> {
        Cache {
            state: &self.state,
            table: &NAME,
        }
    }

    fn object(&self, url: &str) -> io::Result<&(Vec<u8>, i64)> {
        let missing = if self.hides_missing {
            ErrorKind::PermissionDenied
        } else {
            ErrorKind::NotFound
        };
        Ok(self.objects.get(url).ok_or(missing)?)
    }
}

/// An object's time serves as its ETag.
fn stored(name: &str, (body, time): &(Vec<u8>, i64)) -> StoredFile {
    StoredFile {
        name: name.to_owned(),
        size: body.len() as u64,
        modified: Time::from_timestamp(*time, 0).unwrap(),
        etag: Some(time.to_string()),
    }
}

struct Failure(ErrorKind);

impl Read for Failure {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::new(self.0, "the storage's own words"))
    }
}

impl Storage for Lake {
    fn open(&self, url: &str, _etag: Option<&str>) -> io::Result<Box<dyn Read + '_>> {
        self.opened.borrow_mut().push(url.to_owned());
        let body = &self.object(url)?.0[..];
        Ok(match &self.broken {
            Some((broken, after, kind)) if broken == url => {
                Box::new(body.take(*after).chain(Failure(*kind)))
            }
            _ => Box::new(body),
        })
    }

    fn open_ranges(&self, url: &str, _etag: Option<&str>) -> io::Result<RangeReader> {
        self.opened.borrow_mut().push(url.to_owned());
        let body = Bytes::from(self.object(url)?.0.clone());
        let broken = self.broken.clone().filter(|(broken, ..)| broken == url);
        let total = self.bytes_by_range.clone();
        Ok(Box::new(move |range| {
            total.fetch_add(range.end - range.start, Ordering::Relaxed);
            match broken {
                Some((_, after, kind)) if range.end >= after => {
                    Err(io::Error::new(kind, "the storage's own words"))
                }
                _ => Ok(body.slice(range.start as usize..range.end as usize)),
            }
        }))
    }

    fn stat(&self, url: &str) -> io::Result<StoredFile> {
        self.stats.update(|count| count + 1);
        Ok(stored(url.rsplit('/').next().unwrap(), self.object(url)?))
    }

    fn allowance(&self) -> &Allowance {
        &self.allowance
    }

    fn list<'a>(
        &'a self,
        folder: &str,
        after: &str,
    ) -> Box<dyn Iterator<Item = io::Result<StoredFile>> + 'a> {
        self.lists.update(|count| count + 1);
        let folder = folder.to_owned();
        let after = after.to_owned();
        Box::new(self.objects.iter().filter_map(move |(url, object)| {
            let name = url.strip_prefix(&folder)?;
            (!name.contains('/') && *name > *after).then(|| Ok(stored(name, object)))
        }))
    }
}

pub fn cached<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> T {
    postcard::from_bytes(&postcard::to_stdvec(value).unwrap()).unwrap()
}

/// A JSON file, by its path from this crate.
pub fn json_file(path: &str) -> Value {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// Rows, bytes, and the time in milliseconds.
pub type Numbers = (Option<u64>, Option<u64>, Option<i64>);

pub fn numbers(metrics: Metrics) -> Numbers {
    let time = metrics.updated_at.map(|time| time.timestamp_millis());
    (metrics.row_count, metrics.size_bytes, time)
}

pub fn texts(items: &[impl ToString]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}
