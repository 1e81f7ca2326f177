//! The edges into one object, as a request that holds only them.

use athena_agent_model::{ColumnFlow, Lineage, LineageSource, TableName};
use athena_agent_proto::ingest::{self as proto, lineage_scope::Scope};
use prost::Message;
use prost_types::Timestamp;

use super::{Form, Origin, upload_id};
use crate::synq::Replace;

/// Each has a new `upload_id`, as the backend drops a request whose id it has seen.
pub(crate) fn envelope(
    origin: &Origin,
    state_at: Timestamp,
    source: LineageSource,
    replace: &Replace,
) -> Vec<u8> {
    let source = match source {
        LineageSource::Views => proto::LineageSource::ViewDefinition,
        LineageSource::History => proto::LineageSource::QueryHistory,
    };
    let scope = match replace {
        Replace::Merge => None,
        Replace::Database(name) => {
            let schema = format!("{}.{}", origin.catalog(name.catalog()), name.database());
            let schemas = vec![schema];
            Some(Scope::Schemas(proto::SchemasScope { schemas }))
        }
        Replace::Connection => Some(Scope::WholeConnection(proto::WholeConnectionScope {})),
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

pub(crate) fn edges(
    origin: &Origin,
    lineage: &Lineage,
    form: Form,
    is_view: &dyn Fn(&TableName) -> bool,
) -> Vec<u8> {
    let node = |name: &TableName| proto::LineageNode {
        fqn: Some(origin.fqn(name)),
        domain: match is_view(name) {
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
