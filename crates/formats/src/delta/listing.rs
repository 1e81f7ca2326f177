//! Finds the commits and checkpoints in a `_delta_log`.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use serde::Deserialize;

use super::log::Log;
use crate::allowance::Claim;
use crate::storage::read_file;
use crate::{Error, StoredFile, json, limits};

/// A listing costs as much as twelve probes, and takes one round trip.
const MAX_PROBED_COMMITS: usize = 6;
/// The memory for one file, with its name and ETag.
const FILE_BYTES: usize = 320;

pub struct Listing {
    pub commits: BTreeMap<u64, StoredFile>,
    /// The parts of each checkpoint by their number, under its version and its count of parts.
    checkpoints: BTreeMap<(u64, u64), BTreeMap<u64, StoredFile>>,
    memory: Claim,
}

impl Listing {
    fn empty(log: &Log<'_>) -> Self {
        Self {
            commits: BTreeMap::new(),
            checkpoints: BTreeMap::new(),
            memory: log.storage.allowance().empty_claim(),
        }
    }

    /// The log from `look_back` commits before its last checkpoint, or from `known` if that is earlier.
    pub fn recent(log: &Log<'_>, look_back: u64, known: Option<u64>) -> Result<Self, Error> {
        let first = last_checkpoint(log)?.unwrap_or(0).saturating_sub(look_back);
        Self::with_checkpoint(log, first.min(known.unwrap_or(first)), u64::MAX)
    }

    /// The log as it was at `version`.
    pub fn until(log: &Log<'_>, look_back: u64, version: u64) -> Result<Self, Error> {
        Self::with_checkpoint(log, version.saturating_sub(look_back), version)
    }

    /// The log from `version` on.
    pub fn since(log: &Log<'_>, version: u64) -> Result<Self, Error> {
        Self::between(log, version, u64::MAX)
    }

    /// Starts at `first` if a checkpoint follows it, and otherwise at the start of the log.
    fn with_checkpoint(log: &Log<'_>, first: u64, last: u64) -> Result<Self, Error> {
        let listing = Self::between(log, first, last)?;
        if first == 0 || listing.checkpoint().is_some() {
            return Ok(listing);
        }
        drop(listing);
        Self::between(log, 0, last)
    }

    fn between(log: &Log<'_>, first: u64, last: u64) -> Result<Self, Error> {
        let mut listing = Self::empty(log);
        for (index, file) in log
            .storage
            .list(&log.folder, &format!("{first:020}"))
            .enumerate()
        {
            let file = file.map_err(Error::Storage)?;
            if file.name.get(..20).and_then(|start| number(start, 20)) > Some(last) {
                break;
            }
            let within = limits::LOG_FILES.check(index + 1);
            let within = within.and_then(|()| listing.memory.grow(FILE_BYTES));
            within.map_err(|fault| fault.at(&log.folder))?;
            listing.add(file);
        }
        Ok(listing)
    }

    /// The commits from `version` on, found by asking for each by name. `None` where it takes a listing.
    pub fn probe(
        log: &Log<'_>,
        version: u64,
        last_file: &StoredFile,
    ) -> Result<Option<Self>, Error> {
        if last_file.name != commit_name(version) || last_file.etag.is_none() {
            return Ok(None);
        }
        let stat = |version| log.storage.stat(&log.url(&commit_name(version)));
        let mut listing = Self::empty(log);
        for next in (version + 1..).take(MAX_PROBED_COMMITS + 1) {
            match stat(next) {
                Ok(file) => drop(listing.commits.insert(next, file)),
                // A log is cleaned from its start. So if the known commit is still there after this
                // answer, the next one is yet to be written, and was not cleaned away.
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    return match stat(version) {
                        Ok(file) if file.identity() == last_file.identity() => {
                            listing.commits.insert(version, file);
                            Ok(Some(listing))
                        }
                        Err(error) if error.kind() == ErrorKind::TimedOut => {
                            Err(Error::Storage(error))
                        }
                        _ => Ok(None),
                    };
                }
                Err(error) if error.kind() == ErrorKind::TimedOut => {
                    return Err(Error::Storage(error));
                }
                // S3 denies a missing key to a caller who may list only some prefixes.
                Err(_) => break,
            }
        }
        Ok(None)
    }

    fn add(&mut self, file: StoredFile) -> Option<()> {
        let pieces: Vec<_> = file.name.split('.').collect();
        let version = number(pieces.first()?, 20)?;
        let (part, parts) = match pieces[1..] {
            ["json"] => {
                self.commits.insert(version, file);
                return Some(());
            }
            // A writer that crashed may leave an empty checkpoint.
            _ if file.size == 0 => return None,
            ["checkpoint", "parquet"] | ["checkpoint", _, "parquet" | "json"] => (1, 1),
            ["checkpoint", part, parts, "parquet"] => (number(part, 10)?, number(parts, 10)?),
            _ => return None,
        };
        if (1..=parts).contains(&part) {
            let checkpoint = self.checkpoints.entry((version, parts)).or_default();
            checkpoint.insert(part, file);
        }
        Some(())
    }

    /// The version and parts of the newest checkpoint that has all its parts.
    pub fn checkpoint(&self) -> Option<(u64, &BTreeMap<u64, StoredFile>)> {
        let mut all = self.checkpoints.iter();
        let ((version, _), parts) =
            all.rfind(|((_, count), parts)| parts.len() as u64 == *count)?;
        Some((*version, parts))
    }

    /// The last version, and a file of it: its commit where there is one.
    pub fn newest(&self) -> Option<(u64, &StoredFile)> {
        let checkpoint = self
            .checkpoint()
            .and_then(|(at, parts)| Some((at, parts.get(&1)?)));
        let commit = self.commits.last_key_value().map(|(at, file)| (*at, file));
        checkpoint
            .into_iter()
            .chain(commit)
            .max_by_key(|(at, _)| *at)
    }

    pub fn holds(&self, file: &StoredFile) -> bool {
        let parts = self.checkpoints.values().flat_map(BTreeMap::values);
        let mut files = self.commits.values().chain(parts);
        files.any(|held| held.name == file.name && held.identity() == file.identity())
    }

    /// Whether every commit from `first` to `last` is there.
    pub fn is_unbroken(&self, first: u64, last: u64) -> bool {
        (first..=last).all(|version| self.commits.contains_key(&version))
    }
}

/// A number padded to `width` digits. Versions are Java longs.
fn number(text: &str, width: usize) -> Option<u64> {
    let number: i64 = text.parse().ok().filter(|_| text.len() == width)?;
    number.try_into().ok()
}

fn commit_name(version: u64) -> String {
    format!("{version:020}.json")
}

/// `_last_checkpoint` only shortens the listing. It may be absent, stale or half written.
fn last_checkpoint(log: &Log<'_>) -> Result<Option<u64>, Error> {
    #[derive(Deserialize)]
    struct Hint {
        version: u64,
    }

    let url = log.url("_last_checkpoint");
    match read_file(log.storage, &url, |stream| {
        json::parse(stream, log.storage.allowance())
    }) {
        Ok(Hint { version }) => Ok(Some(version)),
        Err(Error::Storage(error))
            if !matches!(
                error.kind(),
                ErrorKind::NotFound | ErrorKind::PermissionDenied
            ) =>
        {
            Err(Error::Storage(error))
        }
        Err(_) => Ok(None),
    }
}
