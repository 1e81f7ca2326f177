//! The current schema, partition spec, sort order and properties.

use athena_agent_model::{PartitionField, SortField, Transform};
use serde::Deserialize;

use super::metadata::Metadata;
use crate::error::Fault;
use crate::schema::{Dialect, JSON_EXPANSION, Schema};
use crate::{Allowance, Layout, json};

/// A partition spec or a sort order.
#[derive(Deserialize)]
struct Keys {
    #[serde(rename = "spec-id", alias = "order-id")]
    id: i64,
    fields: Vec<Key>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Key {
    source_id: Option<i64>,
    /// Version 3's spelling.
    #[serde(default)]
    source_ids: Vec<i64>,
    transform: String,
    direction: Option<String>,
}

pub fn read(metadata: &Metadata, allowance: &Allowance) -> Result<Layout, Fault> {
    let text = metadata.schema();
    let text = text.ok_or(Fault::Malformed("it has no current schema"))?;
    let _memory = allowance.claim(text.len() * JSON_EXPANSION)?;
    let schema = Schema::read(text, Dialect::Iceberg)?;

    let spec = match default_keys(metadata, "partition-specs", "default-spec-id")? {
        Some(keys) => keys,
        None => metadata.member("partition-spec")?.unwrap_or_default(),
    };
    let partitioning: Option<Vec<_>> = spec
        .iter()
        .filter(|key| key.transform != "void")
        .map(|key| key.resolve(&schema))
        .collect();
    let order = default_keys(metadata, "sort-orders", "default-sort-order-id")?;
    let sort_order: Option<Vec<_>> = order
        .iter()
        .flatten()
        .map(|key| {
            Some(SortField {
                key: key.resolve(&schema)?,
                descending: key.direction.as_deref() == Some("desc"),
            })
        })
        .collect();

    let mut properties = json::as_texts(metadata.member("properties")?.unwrap_or_default());
    Ok(Layout {
        columns: schema.columns,
        comment: properties.remove("comment").filter(|text| !text.is_empty()),
        // If one key names no known column, the rest would mislead, so all are left out.
        partitioning: partitioning.unwrap_or_default(),
        sort_order: sort_order.unwrap_or_default(),
        clustering: Vec::new(),
        location: metadata.member("location")?,
        properties,
    })
}

/// Old files keep the spec that they were written with, so the current spec alone does not tell.
pub fn was_ever_partitioned(metadata: &Metadata) -> Result<bool, Fault> {
    let specs: Vec<Keys> = metadata.member("partition-specs")?.unwrap_or_default();
    let only_spec: Vec<Key> = metadata.member("partition-spec")?.unwrap_or_default();
    Ok(!only_spec.is_empty() || specs.iter().any(|spec| !spec.fields.is_empty()))
}

fn default_keys(metadata: &Metadata, list: &str, id: &str) -> Result<Option<Vec<Key>>, Fault> {
    let id = metadata.member(id)?;
    let list: Vec<Keys> = metadata.member(list)?.unwrap_or_default();
    let default = list.into_iter().find(|keys| Some(keys.id) == id);
    Ok(default.map(|keys| keys.fields))
}

impl Key {
    fn resolve(&self, schema: &Schema) -> Option<PartitionField> {
        let source = match self.source_ids[..] {
            [] => self.source_id?,
            [only] => only,
            _ => return None,
        };
        let name = self.transform.to_lowercase();
        let transform = match name.strip_suffix(']').and_then(|rest| rest.split_once('[')) {
            Some((function, size)) => Transform::Sized(function.to_owned(), size.parse().ok()?),
            None if name == "identity" => Transform::Identity,
            None => Transform::Unary(name),
        };
        let column = schema.names.get(&source.to_string())?.clone();
        Some(PartitionField { column, transform })
    }
}
