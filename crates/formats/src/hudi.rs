//! When an Apache Hudi table last changed, from its timeline.

use std::collections::{BTreeSet, HashSet};
use std::io::ErrorKind;

use athena_agent_model::{Reason, Time};
use serde::{Deserialize, Serialize};

use crate::storage::{fingerprint, read_file};
use crate::{Error, Storage, json, limits};

/// Hudi 1.0 moved the timeline into a folder of its own.
const TIMELINE_FOLDERS: [&str; 2] = [".hoodie/", ".hoodie/timeline/"];
/// The most `replacecommit` files that one read opens.
const MAX_OPENED: usize = 20;
/// The memory for one file of the timeline, apart from its name.
const FILE_BYTES: usize = 100;

/// A table's last write, with what it takes to know later that no newer one was missed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LastWrite {
    /// When it was completed.
    pub at: Time,
    newest_commit: Commit,
    is_merge_on_read: bool,
}

/// The file of a completed commit. They sort by the time of their completion.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Commit {
    completed_at: Time,
    name: String,
}

/// The last write to the table at `location`, which compaction and clustering are not.
///
/// `previous` still answers after Hudi has archived that write, provided that every commit since is
/// on the timeline. If the last write is not known, it gives the reason.
pub fn last_write(
    storage: &dyn Storage,
    location: &str,
    previous: Option<&LastWrite>,
) -> Result<Result<LastWrite, Reason>, Error> {
    let mut reason = Reason::MissingLocation;
    let mut memory = storage.allowance().empty_claim();
    for folder in TIMELINE_FOLDERS {
        let mut timeline = Timeline {
            folder: format!("{}/{folder}", location.trim_end_matches('/')),
            ..Timeline::default()
        };
        for (index, file) in storage.list(&timeline.folder, "").enumerate() {
            let file = file.map_err(Error::Storage)?;
            let within = limits::LOG_FILES.check(index + 1);
            let within = within.and_then(|()| memory.grow(FILE_BYTES + file.name.len()));
            within.map_err(|fault| fault.at(&timeline.folder))?;
            timeline.add(file.name, file.modified);
            reason = Reason::NoData;
        }
        if !timeline.commits.is_empty() {
            let write = timeline.last_write(storage, previous)?;
            return Ok(write.ok_or(Reason::HistoryExpired));
        }
    }
    Ok(Err(reason))
}

#[derive(Default)]
struct Timeline {
    folder: String,
    commits: BTreeSet<Commit>,
    /// The fingerprints of the instants that were planned as compaction or clustering.
    maintenance: HashSet<u128>,
    has_delta_commits: bool,
}

impl Timeline {
    fn add(&mut self, name: String, modified: Time) {
        match action(&name) {
            "commit" | "deltacommit" | "replacecommit" => {
                self.has_delta_commits |= action(&name) == "deltacommit";
                self.commits.insert(Commit {
                    completed_at: modified,
                    name,
                });
            }
            "compaction.requested" | "logcompaction.requested" | "clustering.requested" => {
                self.maintenance.insert(instant(&name));
            }
            _ => {}
        }
    }

    fn last_write(
        &self,
        storage: &dyn Storage,
        previous: Option<&LastWrite>,
    ) -> Result<Option<LastWrite>, Error> {
        let Some(newest_commit) = self.commits.last() else {
            return Ok(None);
        };
        // Hudi archives the oldest commits first, so none after this one is gone.
        let previous = previous.filter(|known| self.commits.contains(&known.newest_commit));
        let is_merge_on_read =
            self.has_delta_commits || previous.is_some_and(|known| known.is_merge_on_read);
        let mut at = previous.map(|known| known.at);
        let mut opened = 0;
        for commit in self.commits.iter().rev() {
            let was_seen = previous.is_some_and(|known| *commit <= known.newest_commit);
            let is_write = match action(&commit.name) {
                _ if self.maintenance.contains(&instant(&commit.name)) => false,
                // In a merge-on-read table, only compaction makes plain commits.
                "commit" => !is_merge_on_read,
                "deltacommit" => true,
                _ if was_seen => false,
                // Since Hudi 1.0, clustering is always planned under its own name.
                _ if self.folder.ends_with(TIMELINE_FOLDERS[1]) => true,
                _ if opened == MAX_OPENED => return Ok(None),
                _ => {
                    opened += 1;
                    match self.is_overwrite(storage, commit)? {
                        Some(is_overwrite) => is_overwrite,
                        None => return Ok(None),
                    }
                }
            };
            if is_write {
                at = at.max(Some(commit.completed_at));
                break;
            }
        }
        Ok(at.map(|at| LastWrite {
            at,
            newest_commit: newest_commit.clone(),
            is_merge_on_read,
        }))
    }

    /// Before Hudi 1.0, only its content tells whether a `replacecommit` is clustering.
    fn is_overwrite(&self, storage: &dyn Storage, commit: &Commit) -> Result<Option<bool>, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct CommitMetadata {
            operation_type: String,
        }

        let url = format!("{}{}", self.folder, commit.name);
        match read_file(storage, &url, |stream| {
            json::parse(stream, storage.allowance())
        }) {
            Ok(CommitMetadata { operation_type }) => Ok(match operation_type.as_str() {
                "UNKNOWN" => None,
                operation => Some(operation != "CLUSTER"),
            }),
            Err(Error::Storage(error)) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(Error::Malformed { .. } | Error::TooLarge { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// A file is named `INSTANT.ACTION`, and since Hudi 1.0 `INSTANT_COMPLETION.ACTION` once completed.
fn action(name: &str) -> &str {
    name.split_once('.').map_or("", |(_, action)| action)
}

fn instant(name: &str) -> u128 {
    fingerprint(name.split(['.', '_']).next().unwrap_or(name).as_bytes())
}
