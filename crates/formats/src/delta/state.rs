//! What the actions of a log add up to.

use std::collections::BTreeMap;

use athena_agent_model::{Metrics, PartitionField, Time};
use serde::{Deserialize, Serialize};

use super::action::{Action, DomainMetadata, Metadata, Protocol};
use crate::error::Fault;
use crate::schema::{Dialect, Schema};
use crate::{Layout, limits};

/// The reader features under which the log still gives the right numbers. `catalogManaged` is not
/// one: the newest commits of such a table are not in its log.
const KNOWN_FEATURES: [&str; 8] = [
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantShredding",
    "variantType",
];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    layout: Layout,
    has_metadata: bool,
    /// Whether the protocol is one that is known here, once there is one.
    is_understood: Option<bool>,
    /// Empty without column mapping.
    names_by_physical: BTreeMap<String, String>,
    physical_clustering: Vec<String>,
    files: BTreeMap<u128, LiveFile>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct LiveFile {
    size: Option<u64>,
    rows: Option<u64>,
}

impl State {
    pub fn new(location: &str) -> Self {
        let mut state = Self::default();
        state.layout.location = Some(location.to_owned());
        state
    }

    pub fn location(&self) -> &str {
        self.layout.location.as_deref().unwrap_or_default()
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn metrics(&self, updated_at: Option<Time>) -> Metrics {
        if self.is_understood != Some(true) {
            return Metrics::default();
        }
        let total = |of: fn(&LiveFile) -> Option<u64>| {
            (self.files.values()).try_fold(0u64, |sum, file| sum.checked_add(of(file)?))
        };
        Metrics {
            row_count: total(|file| file.rows),
            size_bytes: total(|file| file.size),
            updated_at,
            file_count: None,
        }
    }

    pub fn apply(&mut self, action: Action) -> Result<(), Fault> {
        if let Some(remove) = action.remove {
            self.files.remove(&remove.key(self.location()));
        }
        if let Some(add) = action.add {
            let file = LiveFile {
                size: add.size.and_then(|size| size.try_into().ok()),
                rows: add.live_rows(),
            };
            self.files.insert(add.key(self.location()), file);
        }
        if let Some(protocol) = action.protocol {
            self.is_understood = Some(is_understood(&protocol));
        }
        if let Some(metadata) = action.meta_data {
            self.define(metadata)?;
        }
        if let Some(domain) = action.domain_metadata
            && domain.domain == "delta.clustering"
        {
            self.physical_clustering = clustering(&domain).unwrap_or_default();
        }
        limits::LIVE_FILES.check(self.files.len())
    }

    /// Ends a run of actions, which may come in any order.
    pub fn settle(&mut self) -> Result<(), Fault> {
        if !self.has_metadata || self.is_understood.is_none() {
            return Err(Fault::Malformed("it has no schema or no protocol"));
        }
        let names = self.physical_clustering.iter().map(|physical| {
            if self.names_by_physical.is_empty() {
                return Some(physical.to_lowercase());
            }
            self.names_by_physical.get(physical).cloned()
        });
        self.layout.clustering = names.collect::<Option<_>>().unwrap_or_default();
        Ok(())
    }

    fn define(&mut self, metadata: Metadata) -> Result<(), Fault> {
        let schema = Schema::read(&metadata.schema_string, Dialect::Delta)?;
        let partitions = metadata.partition_columns.iter().flatten();
        let properties = metadata.configuration.into_iter().flatten();
        self.layout.columns = schema.columns;
        self.layout.comment = metadata.description.filter(|text| !text.is_empty());
        self.layout.partitioning = partitions
            .map(|name| PartitionField::identity(name))
            .collect();
        self.layout.properties = properties
            .filter_map(|(key, value)| Some((key, value?)))
            .collect();
        self.names_by_physical = schema.names;
        self.has_metadata = true;
        Ok(())
    }
}

fn is_understood(protocol: &Protocol) -> bool {
    let mut features = protocol.reader_features.iter().flatten();
    protocol.min_reader_version <= 3
        && features.all(|name| KNOWN_FEATURES.contains(&name.trim_end_matches("-preview")))
}

fn clustering(domain: &DomainMetadata) -> Option<Vec<String>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Configuration {
        clustering_columns: Vec<Vec<String>>,
    }

    let json = domain
        .configuration
        .as_ref()
        .filter(|_| domain.removed != Some(true))?;
    let paths = serde_json::from_str::<Configuration>(json)
        .ok()?
        .clustering_columns;
    Some(paths.iter().map(|path| path.join(".")).collect())
}
