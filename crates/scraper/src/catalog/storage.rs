//! Works out where a table's data lives, and reads Iceberg's and Delta's own metadata.

use athena_agent_formats::delta::Cache;
use athena_agent_formats::{Layout, delta, iceberg};
use athena_agent_model::{Reason, TableName};
use serde::{Deserialize, Serialize};

use super::entry::Format;
use super::secrets::masked;
use super::{Entry, HiveTable, TableMetadata};
use crate::{Error, ErrorKind, S3Url, Scraper};

/// A longer property is a copy of a schema or the like, and no use as a tag.
const MAX_PROPERTY_BYTES: usize = 4096;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) enum Storage {
    #[default]
    None,
    Hive(Box<HiveTable>),
    Iceberg {
        location: Option<String>,
        table: LastRead<iceberg::Table>,
    },
    Delta {
        location: String,
        table: LastRead<delta::Table>,
    },
    Hudi(S3Url),
}

/// The last successful read of a table's own metadata, and how the latest attempt went.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct LastRead<T> {
    /// It is kept through failures, so that the next read can continue from it.
    table: Option<Box<T>>,
    failure: Option<(ErrorKind, Reason)>,
}

impl<T> Default for LastRead<T> {
    fn default() -> Self {
        Self {
            table: None,
            failure: None,
        }
    }
}

impl<T> LastRead<T> {
    /// The table as it is now, or why that is not known.
    pub fn current(&self) -> Result<&T, Reason> {
        match self.failure {
            Some((_, reason)) => Err(reason),
            None => self.table.as_deref().ok_or(Reason::S3Off),
        }
    }

    /// The table, unless a lasting failure has made it stale.
    fn last_known(&self) -> Option<&T> {
        let is_stale = self.failure.is_some_and(|(kind, _)| !kind.is_transient());
        self.table.as_deref().filter(|_| !is_stale)
    }

    fn record(&mut self, read: Result<T, Error>) -> Result<(), Error> {
        self.failure = read
            .as_ref()
            .err()
            .map(|error| (error.kind(), reason_for(error)));
        self.table = Some(Box::new(read?));
        Ok(())
    }
}

/// Why numbers are absent after this failure to read a table's files.
pub(crate) fn reason_for(error: &Error) -> Reason {
    match error.kind() {
        ErrorKind::Denied if error.is_requester_pays() => Reason::RequesterPays,
        ErrorKind::Denied => Reason::Denied,
        ErrorKind::NotFound => Reason::MissingLocation,
        kind if kind.is_transient() => Reason::Unavailable,
        _ => Reason::UnreadableMetadata,
    }
}

impl Storage {
    pub fn layout(&self) -> Option<&Layout> {
        match self {
            Self::Iceberg { table, .. } => table.last_known().map(iceberg::Table::layout),
            Self::Delta { table, .. } => table.last_known()?.layout(),
            _ => None,
        }
    }
}

impl Entry {
    pub(super) fn storage(&self) -> Storage {
        let folder = self
            .location()
            .and_then(S3Url::parse)
            .map(S3Url::into_folder);
        let Some(address) = self.address.clone() else {
            return Storage::None;
        };
        match (self.format(), folder) {
            (Format::Iceberg, _) => {
                let location =
                    self.parameter("metadata_location")
                        .map(|url| match S3Url::parse(url) {
                            Some(_) => url.to_owned(),
                            // It cannot be read, and may hold credentials.
                            None => masked("", url).into_owned(),
                        });
                Storage::Iceberg {
                    location,
                    table: LastRead::default(),
                }
            }
            (Format::Delta, Some(folder)) => Storage::Delta {
                location: folder.to_string(),
                table: LastRead::default(),
            },
            (Format::Hudi, Some(folder)) => Storage::Hudi(folder),
            (Format::Hive | Format::Symlink, folder) => {
                Storage::Hive(Box::new(self.hive_table(address, folder)))
            }
            (Format::Delta | Format::Hudi | Format::Other, _) => Storage::None,
        }
    }
}

impl Scraper {
    /// Reads the Iceberg or Delta table behind `storage`, continuing from `previous`.
    pub(super) async fn read_format(
        &self,
        name: &TableName,
        storage: &mut Storage,
        previous: TableMetadata,
    ) -> Result<(), Error> {
        match storage {
            Storage::Iceberg { location, table } => {
                let mut is_unchanged = false;
                if let Storage::Iceberg {
                    location: tried,
                    table: known,
                } = previous.storage
                {
                    is_unchanged = tried == *location;
                    *table = known;
                }
                self.read_iceberg(name, location.as_deref(), is_unchanged, table)
                    .await
            }
            Storage::Delta { location, table } => {
                if let Storage::Delta {
                    location: known_at,
                    table: known,
                } = previous.storage
                    && known_at == *location
                {
                    *table = known;
                }
                self.read_delta(name, location.clone(), table).await
            }
            _ => Ok(()),
        }
    }

    /// `is_unchanged` is whether the last attempt was at the same location.
    async fn read_iceberg(
        &self,
        name: &TableName,
        location: Option<&str>,
        is_unchanged: bool,
        last: &mut LastRead<iceberg::Table>,
    ) -> Result<(), Error> {
        // A new table of S3 Tables has no metadata file yet, which is no fault.
        let Some(location) = location.map(str::to_owned) else {
            last.failure = Some((ErrorKind::NotFound, Reason::MissingLocation));
            return Ok(());
        };
        if is_unchanged && matches!(last.failure, Some((ErrorKind::Malformed, _))) {
            let cause = "its Iceberg metadata was unreadable, and has not changed since";
            return Err(Error::new(ErrorKind::Malformed, name, cause));
        }
        if last
            .table
            .as_ref()
            .is_some_and(|known| known.metadata_location() == location)
        {
            last.failure = None;
            return Ok(());
        }
        let known = last.table.clone();
        let read = self.read_metadata(name, move |s3| {
            let mut table = iceberg::Table::read(s3, &location, known.as_deref())?;
            prepare_to_store(table.layout_mut());
            Ok(table)
        });
        last.record(read.await)
    }

    async fn read_delta(
        &self,
        name: &TableName,
        location: String,
        last: &mut LastRead<delta::Table>,
    ) -> Result<(), Error> {
        let known = last.table.clone();
        let state = self.0.state.clone();
        let table_name = name.clone();
        let now = self.now();
        let read = self.read_metadata(name, move |s3| {
            let cache = Cache {
                state: &*state,
                table: &table_name,
            };
            let mut table = delta::Table::read(s3, cache, &location, known.as_deref(), now)?;
            table.layout_mut().into_iter().for_each(prepare_to_store);
            Ok(table)
        });
        last.record(read.await)
    }
}

/// Table metadata is stored for every table, so they must hold no secret and stay small.
fn prepare_to_store(layout: &mut Layout) {
    layout
        .properties
        .retain(|_, value| value.len() <= MAX_PROPERTY_BYTES);
    for (key, value) in &mut layout.properties {
        *value = masked(key, value).into_owned();
    }
    if let Some(location) = &layout.location {
        // Without it, Glue's location is used.
        layout.location = (masked("", location) == *location).then(|| location.clone());
    }
}
