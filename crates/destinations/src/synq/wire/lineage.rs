//! The edges into one object, as a request that holds only them.

use athena_agent_model::{ColumnFlow, DatabaseName, LineageSource, TableName};
use athena_agent_proto::ingest::{self as proto, lineage_scope::Scope};
use athena_agent_store::LineageRecord;
use prost::Message;
use prost_types::Timestamp;

use super::{Form, Origin, fqn, upload_id};

/// The scope in which the backend expires all the edges that it holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Replace {
    Database(DatabaseName),
    Connection,
}

/// Without `replace`, it merges. Each has a new `upload_id`, as the backend drops a request whose id it has seen.
pub(crate) fn envelope(
    origin: &Origin,
    state_at: Timestamp,
    source: LineageSource,
    replace: Option<&Replace>,
) -> Vec<u8> {
    let source = match source {
        LineageSource::Views => proto::LineageSource::ViewDefinition,
        LineageSource::History => proto::LineageSource::QueryHistory,
    };
    let scope = match replace {
        None => None,
        Some(Replace::Database(name)) => {
            let schema = format!(
                "{}.{}",
                origin.catalog_spelling(name.catalog()),
                name.database()
            );
            let schemas = vec![schema];
            Some(Scope::Schemas(proto::SchemasScope { schemas }))
        }
        Some(Replace::Connection) => Some(Scope::WholeConnection(proto::WholeConnectionScope {})),
    };
    let mode = match scope {
        Some(_) => proto::LineageReplaceMode::ReplaceScope,
        None => proto::LineageReplaceMode::Merge,
    };
    proto::IngestLineageRequest {
        connection_id: origin.connection_id.clone(),
        upload_id: upload_id(),
        state_at: Some(state_at),
        source: source.into(),
        replace_mode: mode.into(),
        scope: scope.map(|scope| proto::LineageScope { scope: Some(scope) }),
        edges: Vec::new(),
    }
    .encode_to_vec()
}

pub(crate) fn edges(origin: &Origin, record: &LineageRecord, form: Form) -> Vec<u8> {
    let lineage = &record.lineage;
    let node = |name: &TableName| proto::LineageNode {
        fqn: Some(fqn(origin, name)),
        domain: match record.views.contains(name) {
            true => proto::LineageObjectDomain::View.into(),
            false => proto::LineageObjectDomain::Table.into(),
        },
    };
    let column_edge = |flow: &ColumnFlow| proto::LineageColumnEdge {
        upstream_column: flow.upstream.clone(),
        downstream_column: flow.downstream.clone(),
    };
    let downstream = node(&lineage.downstream);
    let edges = lineage.upstreams.iter().map(|upstream| proto::LineageEdge {
        upstream: Some(node(&upstream.table)),
        downstream: Some(downstream.clone()),
        column_edges: form.detail(|| upstream.columns.iter().map(column_edge).collect()),
        meta: None,
    });
    proto::IngestLineageRequest {
        edges: edges.collect(),
        ..Default::default()
    }
    .encode_to_vec()
}
