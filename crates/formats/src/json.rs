//! Streams JSON within an allowance of memory.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{self, BufReader, Read};

use serde::de::{self, DeserializeOwned};
use serde_json::{Map, Value};

use crate::allowance::Claim;
use crate::error::Fault;
use crate::{Allowance, limits};

/// The parser's buffer grows by doubling, and is then copied into the value.
pub const BUFFER_EXPANSION: usize = 3;

/// Parses a document of which little is kept.
pub fn parse<T: DeserializeOwned>(input: &mut dyn Read, allowance: &Allowance) -> Result<T, Fault> {
    let progress = Progress::default();
    let input = MeteredReader {
        input,
        progress: &progress,
        memory: allowance.empty_claim(),
    };
    let parsed = serde_json::from_reader(BufReader::new(input));
    parsed.map_err(|error| progress.fault.get().unwrap_or(error.into()))
}

/// Properties should be strings, but some writers leave numbers and nulls among them.
pub fn as_texts(properties: Map<String, Value>) -> BTreeMap<String, String> {
    let as_text = |(key, value)| match value {
        Value::Null => None,
        Value::String(text) => Some((key, text)),
        other => Some((key, other.to_string())),
    };
    properties.into_iter().filter_map(as_text).collect()
}

/// What a parser's visitor and its [`MeteredReader`] share.
#[derive(Default)]
pub struct Progress {
    bytes_in_value: Cell<usize>,
    /// Why the parse was stopped, which a serde error cannot carry.
    pub fault: Cell<Option<Fault>>,
}

impl Progress {
    /// Records that the parser holds nothing of the value it last read, and stops it after a fault.
    pub fn end_value<E: de::Error>(&self, outcome: Result<(), Fault>) -> Result<(), E> {
        self.bytes_in_value.set(0);
        outcome.map_err(|fault| {
            self.fault.set(Some(fault));
            E::custom("stopped")
        })
    }
}

/// Claims memory for the value that is being read, since the parser may buffer all of it.
pub struct MeteredReader<'a> {
    pub input: &'a mut dyn Read,
    pub progress: &'a Progress,
    pub memory: Claim,
}

impl Read for MeteredReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        let bytes = self.progress.bytes_in_value.get() + length;
        self.progress.bytes_in_value.set(bytes);
        let within = limits::JSON_VALUE.check(bytes);
        if let Err(fault) = within.and_then(|()| self.memory.resize(bytes * BUFFER_EXPANSION)) {
            self.progress.fault.set(Some(fault));
            return Err(io::ErrorKind::Other.into());
        }
        Ok(length)
    }
}
