//! Where files come from, and how they are read within the limits.

use std::io::{self, BufReader, Read, Take};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use athena_agent_model::Time;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Fault};
use crate::{Allowance, limits};

/// An object store, as one read of one table uses it.
///
/// The readers tell three kinds of error apart: `NotFound`, `PermissionDenied`, and `TimedOut` for
/// any fault that is likely to pass.
pub trait Storage {
    /// Streams one object. `url` is as the metadata spells it (`s3://`, `s3a://`…).
    /// If `etag` is given, the object must still have it. A stream that breaks off must end in an error.
    fn open(&self, url: &str, etag: Option<&str>) -> io::Result<Box<dyn Read + '_>>;

    /// Gives access to parts of one object. If `etag` is given, the object must still have it.
    fn open_ranges(&self, url: &str, etag: Option<&str>) -> io::Result<RangeReader>;

    /// What a listing would say of one object, at the price of a read.
    fn stat(&self, url: &str) -> io::Result<StoredFile>;

    /// The files directly in `folder` (a URL ending in `/`) whose name sorts after `after`
    /// (`""` for all), in order, paged lazily.
    fn list<'a>(
        &'a self,
        folder: &str,
        after: &str,
    ) -> Box<dyn Iterator<Item = io::Result<StoredFile>> + 'a>;

    /// The memory that this read may use.
    fn allowance(&self) -> &Allowance;
}

/// Reads exactly these bytes of one object.
pub type RangeReader = Box<dyn Fn(Range<u64>) -> io::Result<Bytes> + Send + Sync>;

/// An entry of a listing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredFile {
    /// Its name, without the folder.
    pub name: String,
    /// Its size in bytes.
    pub size: u64,
    /// When it was written.
    pub modified: Time,
    /// Its ETag.
    pub etag: Option<String>,
}

impl StoredFile {
    /// A value that differs for another name or other content.
    pub(crate) fn identity(&self) -> u128 {
        let version = match &self.etag {
            Some(etag) => etag.trim_matches('"').to_owned(),
            None => self.modified.timestamp().to_string(),
        };
        fingerprint(format!("{}/{}/{version}", self.name, self.size).as_bytes())
    }
}

pub type Stream<'a> = BufReader<Take<ErrorRecorder<'a>>>;

/// Records the storage's error, since parsers wrap it in their own or take it for the end of the file.
pub struct ErrorRecorder<'a> {
    inner: Box<dyn Read + 'a>,
    failure: Option<io::Error>,
}

impl Read for ErrorRecorder<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).map_err(|error| {
            self.failure.get_or_insert(error);
            io::ErrorKind::Other.into()
        })
    }
}

/// Opens `url` once and parses it, within the size limit.
pub fn read_file<T>(
    storage: &dyn Storage,
    url: &str,
    parse: impl FnOnce(&mut Stream<'_>) -> Result<T, Fault>,
) -> Result<T, Error> {
    read_version(storage, url, None, parse)
}

/// As [`read_file`], but fails if the object no longer has this `etag`.
pub fn read_version<T>(
    storage: &dyn Storage,
    url: &str,
    etag: Option<&str>,
    parse: impl FnOnce(&mut Stream<'_>) -> Result<T, Fault>,
) -> Result<T, Error> {
    let recorder = ErrorRecorder {
        inner: storage.open(url, etag).map_err(Error::Storage)?,
        failure: None,
    };
    let mut stream = BufReader::new(recorder.take(limits::FILE.plus_one()));
    let parsed = catch_panic(|| parse(&mut stream));
    let rest = stream.into_inner();
    if rest.limit() == 0 {
        return Err(limits::FILE.exceeded().at(url));
    }
    match rest.into_inner().failure {
        Some(error) => Err(Error::Storage(error)),
        None => parsed.map_err(|fault| fault.at(url)),
    }
}

/// The Avro and Parquet decoders panic on some damaged files.
pub fn catch_panic<T>(parse: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
    catch_unwind(AssertUnwindSafe(parse)).unwrap_or(Err(Fault::Malformed("it is damaged")))
}

/// A 128-bit hash. It is FNV-1a, since stored values must outlive the binary and the standard
/// library's hash may change.
pub fn fingerprint(bytes: &[u8]) -> u128 {
    const BASIS: u128 = 0x6c62272e_07bb0142_62b82175_6295c58d;
    const PRIME: u128 = (1 << 88) + 0x13b;
    bytes.iter().fold(BASIS, |hash, byte| {
        (hash ^ u128::from(*byte)).wrapping_mul(PRIME)
    })
}
