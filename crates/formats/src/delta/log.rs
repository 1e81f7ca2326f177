//! Replays the checkpoints and commits of a log.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};

use athena_agent_model::Time;

use super::Table;
use super::action::{Action, Metadata, for_each_action};
use super::definition::Definition;
use super::files::Files;
use super::listing::Listing;
use crate::error::Fault;
use crate::{Error, Storage, StoredFile, limits};

/// How many commits before a checkpoint are searched for the last change of a table that is new to us.
pub const LOOK_BACK: u64 = 100;

pub struct Log<'a> {
    pub storage: &'a dyn Storage,
    /// The table's root folder, without a final slash.
    pub location: &'a str,
    pub folder: String,
}

/// What the actions read so far add up to.
pub struct Replay {
    pub definition: Definition,
    pub files: Files,
    /// The version that it started from. `None` if it started from nothing.
    pub base: Option<u64>,
    /// When a commit after `base` last changed data.
    pub changed_at: Option<Time>,
    /// Only the last `metaData` counts, so no other is parsed.
    metadata: Option<Metadata>,
}

impl Replay {
    pub fn new(definition: Definition, files: Files, base: Option<u64>) -> Self {
        Self {
            definition,
            files,
            base,
            changed_at: None,
            metadata: None,
        }
    }

    /// `written` is the time of the action's file.
    fn apply(&mut self, action: Action, written: Time, location: &str) -> Result<(), Fault> {
        if let Some(remove) = action.remove {
            self.files.push(remove.as_removed(location))?;
        }
        if let Some(add) = action.add {
            self.files.push(add.as_added(location))?;
        }
        if let Some(protocol) = action.protocol {
            self.definition.set_protocol(&protocol);
        }
        if let Some(domain) = action.domain_metadata {
            self.definition.set_domain(&domain);
        }
        if let Some(metadata) = action.meta_data {
            self.metadata = Some(metadata);
            self.definition.since = Some(written);
        }
        Ok(())
    }
}

impl<'a> Log<'a> {
    pub fn new(storage: &'a dyn Storage, location: &'a str) -> Self {
        let location = location.trim_end_matches('/');
        Self {
            storage,
            location,
            folder: format!("{location}/_delta_log/"),
        }
    }

    pub fn url(&self, name: &str) -> String {
        format!("{}{name}", self.folder)
    }

    pub fn newest<'l>(&self, listing: &'l Listing) -> Result<(u64, &'l StoredFile), Error> {
        listing.newest().ok_or_else(|| {
            let cause = format!(
                "`{}` holds no commit; correct the table's location",
                self.folder
            );
            Error::Storage(io::Error::new(ErrorKind::NotFound, cause))
        })
    }

    /// Replays the newest checkpoint, if there is one, and the commits after it.
    pub fn replay_from_checkpoint(&self, listing: &Listing) -> Result<Replay, Error> {
        let checkpoint = listing.checkpoint();
        let base = checkpoint.map(|(version, _)| version);
        self.check_commits(listing, base)?;
        let files = Files::new(self.storage.allowance());
        let mut replay = Replay::new(Definition::default(), files, base);
        if let Some((_, parts)) = checkpoint {
            let written = parts.values().map(|part| part.modified).max();
            let written = written.unwrap_or(Time::MAX_UTC);
            self.read_checkpoint(parts, |action| replay.apply(action, written, self.location))?;
        }
        self.replay_commits(listing, replay)
    }

    /// Applies the commits after the replay's base.
    pub fn replay_commits(&self, listing: &Listing, mut replay: Replay) -> Result<Replay, Error> {
        let first = self.check_commits(listing, replay.base)?;
        for (_, commit) in listing.commits.range(first..) {
            let changed_at = self.read_commit(commit, |action| {
                replay.apply(action, commit.modified, self.location)
            })?;
            replay.changed_at = changed_at.or(replay.changed_at);
        }
        let metadata = replay.metadata.take();
        let finished = replay
            .definition
            .finish(metadata, self.location, self.storage.allowance());
        finished.map_err(|fault| fault.at(&self.folder))?;
        Ok(replay)
    }

    /// Checks that the commits after `base` can be replayed, and gives the version of the first.
    fn check_commits(&self, listing: &Listing, base: Option<u64>) -> Result<u64, Error> {
        let first = base.map_or(0, |base| base + 1);
        let (newest, _) = self.newest(listing)?;
        if !listing.is_unbroken(first, newest) {
            return Err(Fault::Malformed("a commit is missing").at(&self.folder));
        }
        let within = limits::COMMITS.check(listing.commits.range(first..).count());
        within.map_err(|fault| fault.at(&self.folder))?;
        Ok(first)
    }

    pub fn read_checkpoint(
        &self,
        parts: &BTreeMap<u64, StoredFile>,
        mut visit: impl FnMut(Action) -> Result<(), Fault>,
    ) -> Result<(), Error> {
        let mut sidecars = BTreeSet::new();
        let mut memory = self.storage.allowance().empty_claim();
        for part in parts.values() {
            for_each_action(self.storage, &self.url(&part.name), part, |mut action| {
                // A remove here is a tombstone, kept for VACUUM.
                action.remove = None;
                if let Some(sidecar) = &action.sidecar {
                    let name = sidecar.file_name();
                    memory.grow(2 * size_of::<String>() + name.len())?;
                    sidecars.insert(name);
                    limits::SIDECARS.check(sidecars.len())?;
                }
                visit(action)
            })?;
        }
        for name in sidecars {
            let url = self.url(&format!("_sidecars/{name}"));
            let file = self.storage.stat(&url).map_err(Error::Storage)?;
            for_each_action(self.storage, &url, &file, &mut visit)?;
        }
        Ok(())
    }

    /// Passes a commit's actions to `visit`, and returns its time if it changed data.
    pub fn read_commit(
        &self,
        commit: &StoredFile,
        mut visit: impl FnMut(Action) -> Result<(), Fault>,
    ) -> Result<Option<Time>, Error> {
        let mut time = None;
        let mut changes_data = false;
        for_each_action(self.storage, &self.url(&commit.name), commit, |action| {
            time = time.or(action.commit_time());
            changes_data |= action.changes_data();
            visit(action)
        })?;
        Ok(changes_data.then(|| time.unwrap_or(commit.modified)))
    }

    /// When data last changed as of `version`. A checkpoint does not say, since compaction moves the
    /// times of its files.
    ///
    /// The time of `previous` stands only if every commit since can be read and changed no data.
    pub fn last_change(
        &self,
        listing: &Listing,
        version: u64,
        previous: Option<&Table>,
    ) -> Result<Option<Time>, Error> {
        let look_back = previous.map_or(LOOK_BACK, |_| limits::COMMITS.0 as u64);
        for version in (version.saturating_sub(look_back - 1)..=version).rev() {
            if let Some(previous) = previous.filter(|table| table.version >= version) {
                return Ok(previous.updated_at);
            }
            let Some(commit) = listing.commits.get(&version) else {
                break;
            };
            match self.read_commit(commit, |_| Ok(())) {
                Ok(None) => {}
                // It was cleaned up since the listing.
                Err(Error::Storage(error)) if error.kind() == ErrorKind::NotFound => break,
                outcome => return outcome,
            }
        }
        Ok(None)
    }
}
