//! Lists, in the archive itself, the files of queries or of changes that one connection has written.
//!
//! A checkpoint or store that was lost, or restored from a backup, gives rows again that the archive has.
//! The log shows that, and names the files in which to look for them.

use std::collections::BTreeSet;

use athena_agent_engine::Error;
use athena_agent_engine::delivery::Origin;
use athena_agent_model::Time;
use athena_agent_store::digest;
use chrono::{NaiveDate, TimeDelta};
use serde::{Deserialize, Serialize};

use super::row::Archived;
use super::{ObjectStore, blocking, layout};

pub(super) struct FileLog<'a> {
    objects: &'a dyn ObjectStore,
    kind: &'static str,
    key: String,
    version: Option<String>,
    /// Oldest first. A file is logged before it is written, so it may not exist.
    files: Vec<LoggedFile>,
    pub position: LogPosition,
    checked_days: BTreeSet<NaiveDate>,
}

#[derive(Serialize, Deserialize)]
struct LoggedFile {
    /// It rises with each file.
    number: u64,
    day: NaiveDate,
    name: String,
}

/// What a checkpoint knows of the log, by the files' numbers.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct LogPosition {
    /// The last file that it knows of.
    last: u64,
    /// The files up to this one may hold rows that the checkpoint does not cover.
    check_through: u64,
}

impl<'a> FileLog<'a> {
    /// Reads the log, and compares it with the checkpoint's `position`.
    pub async fn open<R: Archived>(
        objects: &'a dyn ObjectStore,
        origin: &Origin,
        mut position: LogPosition,
    ) -> Result<Self, Error> {
        let key = layout::index_key(origin, R::KIND);
        let stored = objects.read(&key).await?;
        let files: Vec<LoggedFile> = match &stored {
            Some(stored) => layout::decode_index(&stored.content, &layout::place(objects, &key)),
            None => Vec::new(),
        };
        if let Some(unknown) = files.last().filter(|file| file.number > position.last) {
            position.last = unknown.number;
            position.check_through = unknown.number;
        }
        Ok(Self {
            objects,
            kind: R::KIND,
            key,
            version: stored.map(|stored| stored.version),
            files,
            position,
            checked_days: BTreeSet::new(),
        })
    }

    /// A digest of the fingerprint of each row of this day that the checkpoint may not cover.
    /// It gives each day's only once. A file that can never be read is left out, as it must not hold up new rows.
    pub async fn uncovered_rows(&mut self, day: NaiveDate) -> Result<Vec<i64>, Error> {
        let mut digests = Vec::new();
        if !self.checked_days.insert(day) {
            return Ok(digests);
        }
        let last = self.position.check_through;
        for file in (self.files.iter()).filter(|file| file.day == day && file.number <= last) {
            let key = layout::file_key(self.kind, day, &file.name);
            let Some(object) = self.objects.read_unless_cold(&key).await? else {
                continue;
            };
            let place = layout::place(self.objects, &key);
            let read = move || {
                let warn = |_: &Error| {
                    tracing::warn!("{place} is damaged, so its rows may be written twice")
                };
                let rows = layout::rows_of(&object.content, place.clone());
                let readable = rows.map_while(|row| row.inspect_err(warn).ok());
                Ok(readable.map(|row| digest(&row.fingerprint)).collect())
            };
            digests.extend(blocking::<Vec<_>>(read).await?);
        }
        Ok(digests)
    }

    /// Adds a file, unless an earlier try has. Save the position in the checkpoint before the log.
    pub fn add(&mut self, day: NaiveDate, name: &str) {
        if self.files.iter().all(|file| file.name != name) {
            self.position.last += 1;
            self.files.push(LoggedFile {
                number: self.position.last,
                day,
                name: name.to_owned(),
            });
        }
    }

    /// Writes it, less the files whose rows are all from before `since`.
    pub async fn save(&mut self, since: Time) -> Result<(), Error> {
        let oldest = (since - TimeDelta::days(1)).date_naive();
        self.files.retain(|file| file.day >= oldest);
        let content = layout::encode_index(&self.files)?;
        let over = self.version.as_deref();
        self.version = Some(layout::write(self.objects, &self.key, content, over).await?);
        Ok(())
    }
}
