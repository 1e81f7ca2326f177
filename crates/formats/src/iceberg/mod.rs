//! Apache Iceberg tables, format versions 1 to 3.

use athena_agent_model::{Metrics, Reason, StorageHealth, Time};
use serde::{Deserialize, Serialize};

use crate::allowance::Claim;
use crate::error::Fault;
use crate::storage::read_file;
use crate::{Error, Layout, Numbers, Storage};

mod avro;
mod deletes;
mod history;
mod layout;
mod manifest;
mod metadata;
mod snapshot;
mod totals;

pub use history::History;
pub use snapshot::{Snapshot, Summary};

use manifest::{Manifest, read_manifest_list};
use metadata::Metadata;
use snapshot::ManifestSource;
use totals::Totals;

/// What one metadata file says of a table. It never goes stale: a commit writes a new file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Table {
    metadata_location: String,
    uuid: Option<String>,
    layout: Layout,
    columns_since: Option<Time>,
    snapshots: u64,
    is_partitioned: bool,
    contents: Contents,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum Contents {
    /// It has no snapshot.
    Empty,
    Unreadable(Reason),
    Snapshot {
        history: History,
        /// `None` where the metadata file itself names the manifests, as version 1 may.
        manifest_list: Option<String>,
    },
}

impl Table {
    /// Streams the metadata file, plain or gzip, in exactly one [`Storage::open`].
    ///
    /// `previous` is an earlier read of the table. It fills in for snapshots that have expired since.
    pub fn read(
        storage: &dyn Storage,
        metadata_location: &str,
        previous: Option<&Table>,
    ) -> Result<Table, Error> {
        read_file(storage, metadata_location, |stream| {
            let mut metadata = Metadata::read(stream, storage.allowance())?;
            let uuid = metadata.member("table-uuid")?;
            let previous = previous.filter(|table| table.uuid == uuid);
            Ok(Table {
                metadata_location: metadata_location.to_owned(),
                uuid,
                layout: layout::read(&metadata, storage.allowance())?,
                columns_since: metadata.schema_since(),
                snapshots: metadata.snapshots.len() as u64,
                is_partitioned: layout::was_ever_partitioned(&metadata)?,
                contents: Contents::of(&mut metadata, previous.and_then(Table::history)),
            })
        })
    }

    /// The file that this was read from.
    pub fn metadata_location(&self) -> &str {
        &self.metadata_location
    }

    /// The current schema, partition spec and sort order.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The time from which its snapshots show it to have had its current columns.
    pub fn columns_since(&self) -> Option<Time> {
        self.columns_since
    }

    /// The layout, so that secrets can be masked before the table is stored.
    pub fn layout_mut(&mut self) -> &mut Layout {
        &mut self.layout
    }

    /// What the snapshots say of the table's past, if it has any.
    pub fn history(&self) -> Option<&History> {
        match &self.contents {
            Contents::Snapshot { history, .. } => Some(history),
            _ => None,
        }
    }

    /// Every number that can be known.
    ///
    /// It opens the manifest list. It opens the manifests too if there are delete files, or if the
    /// list does not confirm the snapshot's summary.
    pub fn measure(&self, storage: &dyn Storage) -> Result<Numbers, Error> {
        let totals = match &self.contents {
            Contents::Unreadable(reason) => return Ok(Numbers::absent(*reason)),
            Contents::Empty => Totals::EMPTY,
            Contents::Snapshot {
                history,
                manifest_list,
            } => {
                let mut memory = storage.allowance().empty_claim();
                let manifests = match manifest_list {
                    Some(url) => read_manifest_list(storage, url, &mut memory)?,
                    None => self.read_inline_manifests(storage, &mut memory)?,
                };
                match Totals::from_summary(&history.current, &manifests) {
                    Some(totals) => totals,
                    None => Totals::from_manifests(storage, manifests, history)?,
                }
            }
        };
        let metrics = Metrics {
            row_count: totals.rows,
            size_bytes: Some(totals.bytes),
            updated_at: self.history().and_then(History::updated_at),
            file_count: Some(totals.data_files),
        };
        let health = StorageHealth {
            partitions: match self.is_partitioned {
                true => totals.partitions.unwrap_or(0),
                false => totals.data_files.min(1),
            },
            delete_files: totals.delete_files,
            snapshots: self.snapshots,
            ..StorageHealth::default()
        };
        Ok(Numbers::new(metrics, health, Reason::DeleteFiles))
    }

    /// Reads the metadata file again, since its list of manifests is too long to keep in a [`Table`].
    fn read_inline_manifests(
        &self,
        storage: &dyn Storage,
        memory: &mut Claim,
    ) -> Result<Vec<Manifest>, Error> {
        read_file(storage, &self.metadata_location, |stream| {
            let mut metadata = Metadata::read(stream, storage.allowance())?;
            let Some(ManifestSource::Inline(urls)) = metadata.take_current_manifests() else {
                return Err(Fault::Malformed("it changed between two reads"));
            };
            let mut manifests = Vec::new();
            for url in urls {
                Manifest::at(url).add_to(&mut manifests, memory)?;
            }
            Ok(manifests)
        })
    }
}

impl Contents {
    fn of(metadata: &mut Metadata, previous: Option<&History>) -> Self {
        if !matches!(metadata.format_version, Some(1..=3)) {
            return Self::Unreadable(Reason::UnsupportedFormat);
        }
        let Some(id) = metadata.current_snapshot() else {
            return Self::Empty;
        };
        let history = History::trace(&mut metadata.snapshots, id, previous);
        let Some((history, manifests)) = history.zip(metadata.take_current_manifests()) else {
            return Self::Unreadable(Reason::UnreadableMetadata);
        };
        let manifest_list = match manifests {
            ManifestSource::List(url) => Some(url),
            ManifestSource::Inline(_) => None,
        };
        Self::Snapshot {
            history,
            manifest_list,
        }
    }
}
