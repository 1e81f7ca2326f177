//! Works out where a table's data lives, and reads Iceberg's and Delta's own metadata.

use athena_agent_formats::{Layout, delta, iceberg};
use athena_agent_model::TableName;
use serde::{Deserialize, Serialize};

use super::entry::Format;
use super::{Entry, Facts, HiveTable};
use crate::{Error, ErrorKind, S3Url, Scraper};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) enum Storage {
    #[default]
    None,
    Hive(Box<HiveTable>),
    /// `table` is the last one read, which `location` may have moved past.
    Iceberg {
        location: Option<String>,
        table: Option<Box<iceberg::Table>>,
    },
    Delta {
        location: String,
        table: Option<Box<delta::Table>>,
    },
    Hudi(S3Url),
}

impl Storage {
    pub fn layout(&self) -> Option<&Layout> {
        match self {
            Self::Iceberg { table, .. } => table.as_deref().map(iceberg::Table::layout),
            Self::Delta { table, .. } => table.as_deref().map(delta::Table::layout),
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
                let location = self.parameter("metadata_location").map(str::to_owned);
                Storage::Iceberg {
                    location,
                    table: None,
                }
            }
            (Format::Delta, Some(folder)) => Storage::Delta {
                location: folder.to_string(),
                table: None,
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
    /// Fills in the table behind `storage`. After a passing fault it holds the previous one.
    pub(super) async fn read_format(
        &self,
        name: &TableName,
        storage: &mut Storage,
        previous: Facts,
    ) -> Result<(), Error> {
        match (storage, previous.storage) {
            (
                Storage::Iceberg {
                    location: Some(location),
                    table,
                },
                before,
            ) => {
                if let Storage::Iceberg {
                    location: tried,
                    table: known,
                } = before
                {
                    if previous.unread == Some(ErrorKind::Malformed)
                        && tried.as_ref() == Some(location)
                    {
                        let cause =
                            "its Iceberg metadata was unreadable, and has not changed since";
                        return Err(Error::new(ErrorKind::Malformed, name, cause));
                    }
                    *table = known;
                }
                if table
                    .as_ref()
                    .is_some_and(|known| known.metadata_location() == location)
                {
                    return Ok(());
                }
                let location = location.clone();
                let read = self
                    .0
                    .s3
                    .read_metadata(name, move |s3| iceberg::Table::read(s3, &location));
                settle(table, read.await)
            }
            (Storage::Delta { location, table }, before) => {
                if let Storage::Delta {
                    location: known_at,
                    table: known,
                } = before
                    && known_at == *location
                {
                    *table = known;
                }
                let (location, known) = (location.clone(), table.as_deref().cloned());
                let read = self
                    .0
                    .s3
                    .read_metadata(name, move |s3| delta::Table::read(s3, &location, known));
                settle(table, read.await)
            }
            _ => Ok(()),
        }
    }
}

fn settle<T>(slot: &mut Option<Box<T>>, read: Result<T, Error>) -> Result<(), Error> {
    match read {
        Ok(table) => *slot = Some(Box::new(table)),
        Err(error) if error.kind().is_transient() => return Err(error),
        Err(error) => {
            *slot = None;
            return Err(error);
        }
    }
    Ok(())
}
