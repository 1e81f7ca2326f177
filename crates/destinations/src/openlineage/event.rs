//! Turns a write, a view or a table into an event.

use std::collections::BTreeSet;

use athena_agent_engine::delivery::Origin;
use athena_agent_model::{
    LineageSource, ObjectKind, Query, QueryStatus, TableName, Time, Upstream,
};
use athena_agent_store::{Error, TableRecord, Transaction, WriteEffect};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::DatasetNames;
use super::dataset::{Columns, Dataset};
use super::facet::{Facet, Facets, PRODUCER};
use crate::timestamp;

const SCHEMA_URL: &str = "https://openlineage.io/spec/2-0-2/OpenLineage.json#/$defs/";
const CREATE_TABLE_AS: &str = "CREATE_TABLE_AS_SELECT";
const WRITE_KINDS: [&str; 5] = ["INSERT", "MERGE", "UPDATE", "DELETE", CREATE_TABLE_AS];

/// An event that is ready to be sent.
pub(super) struct Event {
    /// Events with the same subject are sent in order. It is a job's or a table's name.
    pub subject: String,
    pub body: Value,
}

/// Makes the events of one connection.
#[derive(Clone)]
pub(super) struct EventBuilder {
    pub origin: Origin,
    pub namespace: String,
    pub dataset_names: DatasetNames,
    pub dataset_events: bool,
}

/// The tables that a run read and wrote.
struct Flow {
    upstreams: Vec<Upstream>,
    target: Option<TableName>,
}

/// What differs between the run of a query and the one that stands for a view.
struct Run<'a> {
    id: Uuid,
    event_type: &'static str,
    at: Time,
    facets: Facets,
    job_name: String,
    job_type: &'static str,
    sql: &'a str,
    flow: Flow,
    creates_target: bool,
    target_columns: Columns,
}

/// False for most queries that get no event. It does not ask the store.
pub(super) fn may_be_write(query: &Query) -> bool {
    let statement = &query.statement;
    has_write_kind(query)
        // Such as a rename, or the `EXECUTE` of an `INSERT`. A view's event comes from the catalog.
        || statement.kind != "CREATE_VIEW" && (!statement.outputs.is_empty() || statement.precision.is_some())
}

fn has_write_kind(query: &Query) -> bool {
    WRITE_KINDS.contains(&query.statement.kind.as_str())
}

impl EventBuilder {
    /// The event of a finished query, if it wrote or tried to.
    pub fn of_query(&self, store: &Transaction<'_>, query: &Query) -> Result<Option<Event>, Error> {
        let Some(flow) = flow_of(store, query)? else {
            return Ok(None);
        };
        let client = query.statement.client.as_ref();
        let dbt_node = client.and_then(|client| client.dbt.as_ref()?.node_id.clone());
        let job_name = match (dbt_node, &flow.target) {
            (Some(node), _) => node,
            (None, Some(target)) => self.job_name(target),
            (None, None) if flow.upstreams.is_empty() => return Ok(None),
            (None, None) => format!("{}.unknown_target", self.origin.instance),
        };
        let mut facets = Facets::default();
        let external = json!({"externalQueryId": query.id, "source": "awsathena"});
        facets.add(Facet::EXTERNAL_QUERY, external);
        if query.status == QueryStatus::Failed {
            let name = query
                .details
                .error
                .as_ref()
                .and_then(|error| error.name.as_deref());
            let error = json!({"message": name.unwrap_or("FAILED"), "programmingLanguage": "SQL"});
            facets.add(Facet::ERROR_MESSAGE, error);
        }
        let run = Run {
            id: run_id(query.started_at, &[&query.id]),
            event_type: match query.status {
                QueryStatus::Success => "COMPLETE",
                QueryStatus::Failed => "FAIL",
                QueryStatus::Canceled => "ABORT",
            },
            at: query.finished_at,
            facets,
            job_name,
            job_type: "QUERY",
            sql: &query.sql,
            flow,
            creates_target: query.status == QueryStatus::Success
                && query.statement.kind == CREATE_TABLE_AS,
            target_columns: Columns::Latest,
        };
        self.run_event(store, run).map(Some)
    }

    /// False for a table that gets no event.
    pub fn has_event(&self, record: &TableRecord) -> bool {
        self.dataset_events || record.table.object.kind != ObjectKind::Table
    }

    /// The event of a new or changed table or view. A view's is a run, the only kind that every
    /// consumer takes.
    pub fn of_table(
        &self,
        store: &Transaction<'_>,
        record: &TableRecord,
    ) -> Result<Option<Event>, Error> {
        let name = &record.table.name;
        if record.table.object.kind == ObjectKind::Table {
            if name.is_short_lived() {
                return Ok(None);
            }
            let mut body = envelope("DatasetEvent", record.changed_at);
            body["dataset"] = json!(self.dataset(store, name, Columns::Listed)?);
            let subject = name.to_string();
            return Ok(Some(Event { subject, body }));
        }
        let lineage = store.lineage_of(LineageSource::Views, name)?;
        let sql = record.table.sql.as_deref().unwrap_or_default();
        let job_name = self.job_name(name);
        let run = Run {
            id: run_id(record.changed_at, &[&job_name, sql]),
            event_type: "COMPLETE",
            at: record.changed_at,
            facets: Facets::default(),
            job_name,
            job_type: "VIEW",
            sql,
            flow: Flow {
                upstreams: lineage
                    .map(|record| record.lineage.upstreams)
                    .unwrap_or_default(),
                target: Some(name.clone()),
            },
            creates_target: false,
            target_columns: Columns::Listed,
        };
        self.run_event(store, run).map(Some)
    }

    fn run_event(&self, store: &Transaction<'_>, mut run: Run<'_>) -> Result<Event, Error> {
        let Flow {
            mut upstreams,
            target,
        } = run.flow;
        upstreams.retain(|upstream| Some(&upstream.table) != target.as_ref());
        let inputs = upstreams
            .iter()
            .map(|upstream| self.dataset(store, &upstream.table, Columns::Latest))
            .collect::<Result<Vec<_>, _>>()?;
        let mut output = target
            .map(|name| self.dataset(store, &name, run.target_columns))
            .transpose()?;
        if let Some(output) = &mut output {
            output.add_column_lineage(upstreams.iter().zip(&inputs));
            if run.creates_target {
                output
                    .facets
                    .add(Facet::LIFECYCLE, json!({"lifecycleStateChange": "CREATE"}));
            }
        }
        // DataHub fails on a producer that it does not know, unless this facet names it.
        let engine = json!({"name": "athena-agent", "version": env!("CARGO_PKG_VERSION")});
        run.facets.add(Facet::PROCESSING_ENGINE, engine);
        let mut job_facets = Facets::default();
        let job_type =
            json!({"processingType": "BATCH", "integration": "ATHENA", "jobType": run.job_type});
        job_facets.add(Facet::JOB_TYPE, job_type);
        if !run.sql.is_empty() {
            job_facets.add(Facet::SQL, json!({"query": run.sql}));
        }
        let mut body = envelope("RunEvent", run.at);
        body["eventType"] = json!(run.event_type);
        body["run"] = json!({"runId": run.id.to_string(), "facets": run.facets});
        body["job"] =
            json!({"namespace": self.namespace, "name": run.job_name, "facets": job_facets});
        body["inputs"] = json!(inputs);
        body["outputs"] = json!(output.as_slice());
        Ok(Event {
            subject: run.job_name,
            body,
        })
    }

    fn dataset(
        &self,
        store: &Transaction<'_>,
        name: &TableName,
        columns: Columns,
    ) -> Result<Dataset, Error> {
        Dataset::read(store, &self.origin, self.dataset_names, name, columns)
    }

    /// It holds the account and region, since tables of one name in two accounts are not the same table.
    fn job_name(&self, target: &TableName) -> String {
        format!("{}.{target}", self.origin.instance)
    }
}

/// What a query moved between lasting tables, or tried to. `None` if it gets no event.
fn flow_of(store: &Transaction<'_>, query: &Query) -> Result<Option<Flow>, Error> {
    let Some(write) = store.write_of(&query.id)? else {
        return Ok(has_write_kind(query).then(|| stated_flow(query)));
    };
    let Some(origins) = write.origins.filter(|_| write.is_lasting) else {
        return Ok(None);
    };
    let moves_rows = match write.trace.effect {
        WriteEffect::Fill => true,
        WriteEffect::Create | WriteEffect::Rename => {
            has_write_kind(query) || !origins.upstreams.is_empty()
        }
        WriteEffect::Alter | WriteEffect::Drop => false,
    };
    Ok(moves_rows.then_some(Flow {
        upstreams: origins.upstreams,
        target: Some(origins.downstream),
    }))
}

/// The tables that a statement names. It claims no flow between columns, since no row may have moved.
fn stated_flow(query: &Query) -> Flow {
    let is_lasting = |table: &&TableName| !table.is_short_lived();
    let upstream = |table: &TableName| Upstream {
        table: table.clone(),
        columns: BTreeSet::new(),
    };
    Flow {
        upstreams: query
            .statement
            .inputs
            .iter()
            .filter(is_lasting)
            .map(upstream)
            .collect(),
        target: query.statement.outputs.iter().find(is_lasting).cloned(),
    }
}

fn envelope(kind: &str, at: Time) -> Value {
    json!({
        "eventTime": timestamp(at),
        "producer": PRODUCER,
        "schemaURL": format!("{SCHEMA_URL}{kind}"),
    })
}

/// A UUIDv7 whose random bits are a hash, so that a resend repeats it.
fn run_id(at: Time, identity: &[&str]) -> Uuid {
    let hash = Sha256::digest(identity.join("\0"));
    let millis = u64::try_from(at.timestamp_millis()).unwrap_or_default();
    uuid::Builder::from_unix_timestamp_millis(millis, &std::array::from_fn(|index| hash[index]))
        .into_uuid()
}
