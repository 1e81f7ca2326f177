//! A table's files as one input: its location, then each file as a separator, a URL line and a body.

use std::backtrace::Backtrace;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read};
use std::panic;

use athena_agent_formats::delta::{self, Cache};
use athena_agent_formats::{Allowance, Error, RangeReader, Storage, StoredFile};
use athena_agent_model::{MemoryReaderState, TableName, Time};

const SEPARATOR: &[u8] = b"\n#file ";

/// A storage in memory.
#[derive(Default, Clone)]
pub struct Lake {
    /// Each body by its URL.
    pub files: BTreeMap<String, Vec<u8>>,
    /// The URLs that were asked for, in order.
    pub opened: RefCell<Vec<String>>,
    allowance: Allowance,
}

impl Lake {
    /// The location and files in any input.
    pub fn unpack(mut input: &[u8]) -> (String, Self) {
        let mut lake = Self::default();
        while let Some(at) = input.windows(SEPARATOR.len()).rposition(is_separator) {
            let mut parts = input[at + SEPARATOR.len()..].splitn(2, |byte| *byte == b'\n');
            if let (Some(url), Some(body)) = (parts.next(), parts.next()) {
                let url = String::from_utf8_lossy(url);
                lake.files.insert(url.into(), body.into());
            }
            input = &input[..at];
        }
        (String::from_utf8_lossy(input).into(), lake)
    }

    /// The input that holds a location and these files.
    pub fn pack(&self, location: &str) -> Vec<u8> {
        let files =
            (self.files.iter()).flat_map(|(url, body)| [SEPARATOR, url.as_bytes(), b"\n", body]);
        location.bytes().chain(files.flatten().copied()).collect()
    }

    /// Reads the Delta table at `location`, with its files kept in `state`.
    pub fn read_delta(
        &self,
        state: &MemoryReaderState,
        location: &str,
        previous: Option<&delta::Table>,
    ) -> Result<delta::Table, Error> {
        let table = &TableName::new("c", "d", "t");
        delta::Table::read(
            self,
            Cache { state, table },
            location,
            previous,
            Time::UNIX_EPOCH,
        )
    }

    fn body(&self, url: &str) -> io::Result<&[u8]> {
        Ok(self.files.get(url).ok_or(ErrorKind::NotFound)?)
    }
}

/// Comparing the first byte alone spares most of libFuzzer's costly hook in `memcmp`.
fn is_separator(window: &[u8]) -> bool {
    window[0] == SEPARATOR[0] && window == SEPARATOR
}

impl Storage for Lake {
    fn open(&self, url: &str, _etag: Option<&str>) -> io::Result<Box<dyn Read + '_>> {
        self.opened.borrow_mut().push(url.to_owned());
        Ok(Box::new(self.body(url)?))
    }

    fn open_ranges(&self, url: &str, _etag: Option<&str>) -> io::Result<RangeReader> {
        self.opened.borrow_mut().push(url.to_owned());
        let body = self.body(url)?.to_vec();
        Ok(Box::new(move |range| {
            Ok(body[range.start as usize..range.end as usize]
                .to_vec()
                .into())
        }))
    }

    fn stat(&self, url: &str) -> io::Result<StoredFile> {
        Ok(stored(
            url.rsplit('/').next().unwrap_or(url),
            self.body(url)?,
        ))
    }

    fn list<'a>(
        &'a self,
        folder: &str,
        after: &str,
    ) -> Box<dyn Iterator<Item = io::Result<StoredFile>> + 'a> {
        let folder = folder.to_owned();
        let after = after.to_owned();
        Box::new(self.files.iter().filter_map(move |(url, body)| {
            let name = url.strip_prefix(&folder)?;
            (!name.contains('/') && *name > *after).then(|| Ok(stored(name, body)))
        }))
    }

    fn allowance(&self) -> &Allowance {
        &self.allowance
    }
}

/// No file changes within one input, so one ETag does for all.
fn stored(name: &str, body: &[u8]) -> StoredFile {
    StoredFile {
        name: name.to_owned(),
        size: body.len() as u64,
        modified: Time::UNIX_EPOCH,
        etag: Some("etag".into()),
    }
}

/// Lets a panic within `parquet` or `apache-avro` unwind, since the readers turn it into an error.
/// They would do the same to one of our own, so any other still aborts.
pub fn allow_decoder_panics() {
    let abort = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        // The innermost frame tells whose it is: its location may lie in the standard library.
        let frames = Backtrace::force_capture().to_string();
        let depth = |name| frames.find(name).unwrap_or(usize::MAX);
        if depth("athena_agent_formats::") <= depth("parquet::").min(depth("apache_avro::")) {
            abort(info);
        }
    }));
}
