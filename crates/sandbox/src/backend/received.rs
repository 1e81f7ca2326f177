//! What has arrived, and the state that it adds up to.

use std::collections::BTreeMap;

use athena_agent_proto::{
    agent::ConnectRequest,
    ingest::{lineage_scope::Scope, *},
};

/// Accepted requests, oldest first.
#[derive(Clone, Debug, Default)]
pub struct Received {
    /// Object lists.
    pub objects: Vec<IngestObjectInformationRequest>,
    /// Columns.
    pub schemas: Vec<IngestSchemasRequest>,
    /// SQL definitions.
    pub definitions: Vec<IngestSqlDefinitionsRequest>,
    /// Table constraints.
    pub constraints: Vec<IngestTableConstraintsRequest>,
    /// Row counts, sizes and freshness.
    pub metrics: Vec<IngestObjectMetricsRequest>,
    /// Query logs, less the batches that repeated an `upload_id`.
    pub query_logs: Vec<IngestQueryLogsRequest>,
    /// Lineage, less the batches that repeated an `upload_id`.
    pub lineage: Vec<IngestLineageRequest>,
    /// Task results that came outside the stream.
    pub task_results: Vec<IngestTaskResultsRequest>,
    /// Messages from every task stream.
    pub stream: Vec<ConnectRequest>,
    /// The method of each ingest request, such as `IngestSchemas`.
    pub order: Vec<&'static str>,
    /// How many requests each ingest method took.
    pub requests: BTreeMap<&'static str, usize>,
    /// How many records those requests held.
    pub records: BTreeMap<&'static str, usize>,
    /// Breaches of the contract, as `method: rule`. Each was refused.
    pub violations: Vec<String>,
    /// The method of each request that was refused for its size.
    pub oversized: Vec<&'static str>,
    /// How many tokens were handed out.
    pub sign_ins: usize,
    /// The backend's state, by connection id.
    pub held: BTreeMap<String, Held>,
}

impl Received {
    /// Forgets the requests and counts. [`Self::held`] stays, as it would at a real backend.
    pub fn clear(&mut self) {
        let held = std::mem::take(&mut self.held);
        *self = Self {
            held,
            ..Self::default()
        };
    }
}

/// What the backend knows of one connection. Objects are keyed by [`dotted`] name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Held {
    /// Catalog uploads, in the order they began.
    pub uploads: Vec<Upload>,
    /// The metrics that arrived last for each table.
    pub metrics: BTreeMap<String, ObjectMetrics>,
    /// The live edges into each downstream object, by source.
    pub lineage: BTreeMap<LineageSource, BTreeMap<String, Vec<LineageEdge>>>,
}

/// The catalog records that share an `upload_id`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Upload {
    /// The `upload_id`.
    pub id: String,
    /// The object list, once any part of it has arrived.
    pub objects: Option<BTreeMap<String, ObjectInformation>>,
    /// Columns.
    pub schemas: BTreeMap<String, Schema>,
    /// SQL definitions.
    pub definitions: BTreeMap<String, SqlDefinition>,
    /// Table constraints.
    pub constraints: BTreeMap<String, TableConstraints>,
}

impl Held {
    /// The last upload that has an object list.
    pub fn catalog(&self) -> Option<&Upload> {
        self.uploads.iter().rfind(|upload| upload.objects.is_some())
    }

    pub(super) fn upload(&mut self, id: &str) -> &mut Upload {
        let known = self.uploads.iter().rposition(|upload| upload.id == id);
        let index = known.unwrap_or_else(|| {
            self.uploads.push(Upload {
                id: id.into(),
                ..Upload::default()
            });
            self.uploads.len() - 1
        });
        &mut self.uploads[index]
    }

    pub(super) fn apply_lineage(&mut self, batch: &IngestLineageRequest) {
        let live = self.lineage.entry(batch.source()).or_default();
        if batch.replace_mode() == LineageReplaceMode::ReplaceScope
            && let Some(scope) = batch.scope.as_ref().and_then(|scope| scope.scope.as_ref())
        {
            live.retain(|_, edges| {
                !edges
                    .iter()
                    .flat_map(downstream)
                    .any(|to| covers(scope, to))
            });
        }
        let mut fresh = BTreeMap::<_, Vec<_>>::new();
        for edge in &batch.edges {
            let name = dotted(downstream(edge));
            fresh.entry(name).or_default().push(edge.clone());
        }
        live.extend(fresh);
    }
}

fn downstream(edge: &LineageEdge) -> Option<&Fqn> {
    edge.downstream.as_ref()?.fqn.as_ref()
}

fn covers(scope: &Scope, fqn: &Fqn) -> bool {
    match scope {
        Scope::WholeConnection(_) => true,
        Scope::Databases(scope) => scope.databases.contains(&fqn.database_name),
        Scope::Schemas(scope) => {
            let schema = format!("{}.{}", fqn.database_name, fqn.schema_name);
            scope.schemas.contains(&schema)
        }
    }
}

/// A name as `catalog.database.table`, such as `AwsDataCatalog.shop.orders`.
pub fn dotted<'a>(fqn: impl Into<Option<&'a Fqn>>) -> String {
    fqn.into().map_or_else(String::new, |fqn| {
        [&*fqn.database_name, &fqn.schema_name, &fqn.object_name].join(".")
    })
}
