//! Objects, schemas, definitions, constraints and metrics, each as a request that holds only it.
//! A table that has nothing of a kind gives no bytes.

use athena_agent_model::{ConstraintKind, DataType, Metrics, ObjectKind, Table, TableName, Tag};
use athena_agent_proto::ingest as proto;
use prost::Message;
use prost_types::Timestamp;

use super::{Form, Origin, fqn, timestamp};

/// Protobuf decoders stop at 100 levels and JSON parsers near 128, of which a field takes two.
/// The type's text still shows what lies deeper.
const MAX_FIELD_DEPTH: usize = 50;

/// It fits all five requests, whose first three fields are the same.
pub(crate) fn envelope(origin: &Origin, upload_id: &str, state_at: Timestamp) -> Vec<u8> {
    proto::IngestSchemasRequest {
        connection_id: origin.connection_id.clone(),
        upload_id: upload_id.to_owned(),
        state_at: Some(state_at),
        schemas: Vec::new(),
    }
    .encode_to_vec()
}

pub(crate) fn object(origin: &Origin, table: &Table, form: Form) -> Vec<u8> {
    let Table { name, object, .. } = table;
    let is_table = object.kind == ObjectKind::Table;
    proto::IngestObjectInformationRequest {
        objects: vec![proto::ObjectInformation {
            fqn: Some(fqn(origin, name)),
            object_native_type: if is_table { "BASE TABLE" } else { "VIEW" }.to_owned(),
            is_view: !is_table,
            is_table,
            tags: form.detail(|| tags(&object.tags)),
            description: form.detail(|| object.comment.clone()),
        }],
        ..Default::default()
    }
    .encode_to_vec()
}

pub(crate) fn schema(origin: &Origin, table: &Table, form: Form) -> Vec<u8> {
    let Table { name, columns, .. } = table;
    if columns.is_empty() {
        return Vec::new();
    }
    let columns = (1..)
        .zip(columns)
        .map(|(position, column)| proto::SchemaColumn {
            name: column.name.clone(),
            native_type: column.data_type.to_string(),
            ordinal_position: position,
            description: form.detail(|| column.comment.clone()),
            tags: form.detail(|| tags(&column.tags)),
            is_struct: !column.data_type.fields().is_empty(),
            is_repeated: matches!(column.data_type, DataType::Array(_)),
            fields: form.detail(|| fields(&column.data_type, MAX_FIELD_DEPTH)),
        });
    proto::IngestSchemasRequest {
        schemas: vec![proto::Schema {
            fqn: Some(fqn(origin, name)),
            columns: columns.collect(),
        }],
        ..Default::default()
    }
    .encode_to_vec()
}

fn fields(parent: &DataType, levels: usize) -> Vec<proto::SchemaColumnField> {
    if levels == 0 {
        return Vec::new();
    }
    (1..)
        .zip(parent.fields())
        .map(|(position, field)| proto::SchemaColumnField {
            name: field.name.clone(),
            native_type: field.data_type.to_string(),
            description: field.comment.clone(),
            ordinal_position: position,
            is_struct: !field.data_type.fields().is_empty(),
            is_repeated: matches!(field.data_type, DataType::Array(_)),
            fields: fields(&field.data_type, levels - 1),
        })
        .collect()
}

fn tags(tags: &[Tag]) -> Vec<proto::Tag> {
    let tag = |tag: &Tag| proto::Tag {
        tag_name: tag.name.clone(),
        tag_value: tag.value.clone(),
    };
    tags.iter().map(tag).collect()
}

pub(crate) fn definition(origin: &Origin, table: &Table, _: Form) -> Vec<u8> {
    let Table {
        name,
        sql: Some(sql),
        ..
    } = table
    else {
        return Vec::new();
    };
    proto::IngestSqlDefinitionsRequest {
        sql_definitions: vec![proto::SqlDefinition {
            fqn: Some(fqn(origin, name)),
            sql: sql.clone(),
        }],
        ..Default::default()
    }
    .encode_to_vec()
}

pub(crate) fn constraints(origin: &Origin, table: &Table, _: Form) -> Vec<u8> {
    let Table {
        name, constraints, ..
    } = table;
    if constraints.is_empty() {
        return Vec::new();
    }
    let constraints = constraints.iter().map(|constraint| proto::TableConstraint {
        name: match constraint.kind {
            ConstraintKind::PartitionBy => "partition_by",
            ConstraintKind::ClusterBy => "cluster_by",
            ConstraintKind::SortingKey => "sorting_key",
        }
        .to_owned(),
        r#type: constraint.kind.label().to_owned(),
        columns: constraint.columns.clone(),
        expression: constraint.expression.clone(),
        ..Default::default()
    });
    proto::IngestTableConstraintsRequest {
        table_constraints: vec![proto::TableConstraints {
            fqn: Some(fqn(origin, name)),
            constraints: constraints.collect(),
        }],
        ..Default::default()
    }
    .encode_to_vec()
}

pub(crate) fn metrics(origin: &Origin, name: &TableName, metrics: &Metrics) -> Vec<u8> {
    if metrics.row_count.is_none() && metrics.size_bytes.is_none() && metrics.updated_at.is_none() {
        return Vec::new();
    }
    let signed = |number: Option<u64>| number?.try_into().ok();
    proto::IngestObjectMetricsRequest {
        metrics: vec![proto::ObjectMetrics {
            fqn: Some(fqn(origin, name)),
            row_count: signed(metrics.row_count),
            updated_at: metrics.updated_at.map(timestamp),
            size_bytes: signed(metrics.size_bytes),
        }],
        ..Default::default()
    }
    .encode_to_vec()
}
