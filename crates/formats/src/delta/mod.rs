//! Delta Lake tables, from their `_delta_log`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;

use athena_agent_model::{Metrics, Time};
use serde::{Deserialize, Serialize};

use crate::error::Fault;
use crate::{Error, Layout, Storage, StoredFile, limits};

mod action;
mod listing;
mod parquet_guard;
mod parquet_rows;
mod state;
pub(crate) mod thrift;

use action::{Action, for_each_action};
use listing::Listing;
use state::State;

/// How many commits before a checkpoint are searched for the last change of data.
const LOOK_BACK: u64 = 100;
/// A table that is further behind than this catches up from a checkpoint.
const MAX_CATCH_UP: u64 = 100;

/// A table at one version, with what it takes to apply later commits: about 30 bytes a live file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Table {
    version: u64,
    /// The log's file of this version. Once it differs, this is another table or its log has moved on.
    anchor: StoredFile,
    updated_at: Option<Time>,
    state: State,
}

impl Table {
    /// Reads the table at `location`, its root folder.
    ///
    /// With `previous` it reads only new commits: one list and no open when there is none. It starts
    /// afresh if the table was dropped and recreated, or its log was cleaned past `previous`.
    pub fn read(
        storage: &dyn Storage,
        location: &str,
        previous: Option<Table>,
    ) -> Result<Table, Error> {
        let location = location.trim_end_matches('/');
        let log = Log {
            storage,
            location,
            folder: format!("{location}/_delta_log/"),
        };
        if let Some(previous) = previous.filter(|table| table.state.location() == location) {
            let listing = Listing::since(storage, &log.folder, previous.version)?;
            if listing.holds(&previous.anchor) {
                return log.replay(&listing, Some(previous));
            }
        }
        log.replay(&Listing::recent(storage, &log.folder, LOOK_BACK)?, None)
    }

    /// The number of the last commit.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The current schema, partition and clustering columns.
    pub fn layout(&self) -> &Layout {
        self.state.layout()
    }

    /// Every number that can be known: none if the table needs a reader feature that is unknown here.
    pub fn metrics(&self) -> Metrics {
        self.state.metrics(self.updated_at)
    }
}

struct Log<'a> {
    storage: &'a dyn Storage,
    location: &'a str,
    folder: String,
}

impl Log<'_> {
    fn replay(&self, listing: &Listing, previous: Option<Table>) -> Result<Table, Error> {
        let fail = |fault: Fault| fault.at(&self.folder);
        let newest = listing.newest();
        let (version, anchor) =
            newest.ok_or_else(|| fail(Fault::Malformed("it holds no commit")))?;
        let known = previous
            .as_ref()
            .map(|table| (table.version, table.updated_at));
        let checkpoint = listing.checkpoint().filter(|(at, _)| {
            known.is_none_or(|(known, _)| {
                at.saturating_sub(known) > MAX_CATCH_UP || !listing.is_unbroken(known + 1, *at)
            })
        });
        let base = checkpoint.map(|(at, _)| at).or(known.map(|(at, _)| at));
        let first = base.map_or(0, |base| base + 1);
        if !listing.is_unbroken(first, version) {
            return Err(fail(Fault::Malformed("a commit is missing")));
        }
        let commits = listing.commits.range(first..);
        limits::COMMITS
            .check(commits.clone().count())
            .map_err(fail)?;

        let mut state = match (checkpoint, previous) {
            (Some((_, parts)), _) => self.read_checkpoint(parts)?,
            (None, Some(previous)) => previous.state,
            (None, None) => State::new(self.location),
        };
        let mut updated_at = None;
        for (_, commit) in commits {
            let changed_at = self.read_commit(commit, |action| state.apply(action))?;
            updated_at = changed_at.or(updated_at);
        }
        state.settle().map_err(fail)?;
        if let (None, Some(base)) = (updated_at, base) {
            updated_at = self.last_change(listing, base, known)?;
        }
        Ok(Table {
            version,
            anchor: anchor.clone(),
            updated_at,
            state,
        })
    }

    fn read_checkpoint(&self, parts: &BTreeMap<u64, StoredFile>) -> Result<State, Error> {
        let mut state = State::new(self.location);
        let mut sidecars = BTreeSet::new();
        for part in parts.values() {
            for_each_action(self.storage, &self.url(&part.name), |mut action| {
                // A remove here is a tombstone, kept for VACUUM.
                action.remove = None;
                if let Some(sidecar) = &action.sidecar {
                    sidecars.insert(sidecar.file_name()?);
                    limits::SIDECARS.check(sidecars.len())?;
                }
                state.apply(action)
            })?;
        }
        for name in sidecars {
            let url = self.url(&format!("_sidecars/{name}"));
            for_each_action(self.storage, &url, |action| state.apply(action))?;
        }
        Ok(state)
    }

    /// Hands over a commit's actions, and returns its time if it changed data.
    fn read_commit(
        &self,
        commit: &StoredFile,
        mut apply: impl FnMut(Action) -> Result<(), Fault>,
    ) -> Result<Option<Time>, Error> {
        let (mut time, mut changed) = (None, false);
        for_each_action(self.storage, &self.url(&commit.name), |action| {
            time = time.or(action.commit_time());
            changed |= action.changes_data();
            apply(action)
        })?;
        Ok(changed.then(|| time.unwrap_or(commit.modified)))
    }

    /// When data last changed as of `version`, given the answer for an earlier one if it is `known`.
    /// A checkpoint does not say: the times of its files move with compaction.
    fn last_change(
        &self,
        listing: &Listing,
        version: u64,
        known: Option<(u64, Option<Time>)>,
    ) -> Result<Option<Time>, Error> {
        for version in (version.saturating_sub(LOOK_BACK - 1)..=version).rev() {
            if let Some((_, updated_at)) = known.filter(|(known, _)| *known == version) {
                return Ok(updated_at);
            }
            let Some(commit) = listing.commits.get(&version) else {
                break;
            };
            match self.read_commit(commit, |_| Ok(())) {
                Ok(None) => {}
                // Cleaned up since the listing.
                Err(Error::Storage(error)) if error.kind() == ErrorKind::NotFound => break,
                outcome => return outcome,
            }
        }
        Ok(None)
    }

    fn url(&self, name: &str) -> String {
        format!("{}{name}", self.folder)
    }
}
