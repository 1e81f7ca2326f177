//! A table's schema, properties, protocol and clustering.

use std::collections::BTreeMap;

use athena_agent_model::{PartitionField, Time};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::action::{DomainMetadata, Metadata, Protocol};
use crate::error::Fault;
use crate::schema::{Dialect, JSON_EXPANSION, Schema};
use crate::{Allowance, Layout, json, limits};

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
pub struct Definition {
    /// It stays the same for the table's whole life.
    pub id: Option<String>,
    /// `None` while the table has no schema, as after the first commit of Databricks' pipelines.
    pub layout: Option<Layout>,
    /// When the commit or checkpoint was written that the last `metaData` action was read from.
    pub since: Option<Time>,
    has_metadata: bool,
    /// `None` until a `protocol` action is read.
    has_known_protocol: Option<bool>,
    /// Empty without column mapping.
    names_by_physical: BTreeMap<String, String>,
    physical_clustering: Vec<String>,
}

impl Definition {
    pub fn is_supported(&self) -> bool {
        self.has_known_protocol == Some(true)
    }

    pub fn set_protocol(&mut self, protocol: &Protocol) {
        let mut features = protocol.reader_features.iter().flatten();
        let is_known = |name: &String| KNOWN_FEATURES.contains(&name.trim_end_matches("-preview"));
        self.has_known_protocol = Some(protocol.min_reader_version <= 3 && features.all(is_known));
    }

    pub fn set_domain(&mut self, domain: &DomainMetadata) {
        if domain.domain == "delta.clustering" {
            self.physical_clustering = clustering(domain).unwrap_or_default();
        }
    }

    /// Ends a run of actions, which may come in any order. `metadata` is the last among them.
    pub fn finish(
        &mut self,
        metadata: Option<Metadata>,
        location: &str,
        allowance: &Allowance,
    ) -> Result<(), Fault> {
        if let Some(metadata) = metadata {
            self.set_metadata(metadata, location, allowance)?;
        }
        if !self.has_metadata || self.has_known_protocol.is_none() {
            return Err(Fault::Malformed(
                "it has no `metaData` or no `protocol` action",
            ));
        }
        let names = self.physical_clustering.iter().map(|physical| {
            if self.names_by_physical.is_empty() {
                return Some(physical.to_lowercase());
            }
            self.names_by_physical.get(physical).cloned()
        });
        if let Some(layout) = &mut self.layout {
            layout.clustering = names.collect::<Option<_>>().unwrap_or_default();
        }
        Ok(())
    }

    fn set_metadata(
        &mut self,
        metadata: Metadata,
        location: &str,
        allowance: &Allowance,
    ) -> Result<(), Fault> {
        self.has_metadata = true;
        self.id = metadata.id;
        self.layout = None;
        let Some(text) = metadata.schema_string.filter(|text| !text.is_empty()) else {
            return Ok(());
        };
        limits::DEFINITION.check(text.len())?;
        let _memory = allowance.claim(text.len() * JSON_EXPANSION)?;
        let schema = Schema::read(&text, Dialect::Delta)?;
        let partitions = metadata.partition_columns.iter().flatten();
        let properties = match metadata.configuration {
            Some(Value::Object(properties)) => json::as_texts(properties),
            _ => BTreeMap::new(),
        };
        self.names_by_physical = schema.names;
        self.layout = (!schema.columns.is_empty()).then(|| Layout {
            columns: schema.columns,
            comment: metadata.description.filter(|text| !text.is_empty()),
            partitioning: partitions
                .map(|name| PartitionField::identity(name))
                .collect(),
            location: Some(location.to_owned()),
            properties,
            ..Layout::default()
        });
        Ok(())
    }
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
