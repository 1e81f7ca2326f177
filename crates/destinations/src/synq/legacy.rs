//! The sending API of the binary's cycles, until they read from the store.
#![expect(missing_docs, reason = "it goes with the cycles that call it")]

use std::sync::Arc;

pub use athena_agent_engine::delivery::Origin;
use athena_agent_model::*;
use athena_agent_proto::ingest::IngestQueryLogsRequest;
use athena_agent_store::LineageRecord;
use prost::Message;
use tokio::sync::OnceCell;

use super::batch::{BatchSender, Encode, Envelope, Outcome};
use super::destination::Synq;
use super::error::Error;
use super::request::Method;
use super::wire::{self, Form};

pub type Uplink = Synq;

#[derive(Default)]
pub struct Receipt {
    pub accepted: usize,
    pub rejected: Vec<Rejected>,
}

pub struct Rejected {
    pub name: String,
    pub reason: String,
}

pub enum Replace {
    Merge,
    Database(DatabaseName),
    Connection,
}

#[derive(Clone)]
pub struct Upload {
    synq: Synq,
    origin: Origin,
    id: String,
    started: Time,
    envelope: Arc<OnceCell<Vec<u8>>>,
}

fn receipt<R>(outcome: Outcome<R>, name: fn(&R) -> String) -> Result<Receipt, Error> {
    let rejected = |(record, cause): &(R, Error)| Rejected {
        name: name(record),
        reason: cause.to_string(),
    };
    let receipt = Receipt {
        accepted: outcome.accepted,
        rejected: outcome.refused.iter().map(rejected).collect(),
    };
    outcome.general_refusal.map_or(Ok(receipt), Err)
}

fn encode_log(origin: &Origin, log: &QueryLog, form: Form) -> Vec<u8> {
    let log = log.clone();
    let query = Query {
        id: log.id,
        workgroup: log.workgroup,
        started_at: log.started_at,
        finished_at: log.finished_at,
        status: log.status,
        scanned_bytes: 0,
        cost_usd: None,
        principal: Principal::default(),
        sql: log.sql,
        statement: StatementSummary {
            kind: log.kind,
            is_redacted: log.is_redacted,
            is_truncated: log.is_truncated,
            sql_hash: log.sql_hash,
            normalized_hash: log.normalized_hash,
            default_database: log.default_database,
            inputs: log.inputs,
            outputs: log.outputs,
            has_complete_lineage: log.has_complete_lineage,
            ..Default::default()
        },
        details: QueryDetails::default(),
    };
    let fields = log.details.into_iter().map(|(key, detail)| match detail {
        Detail::Flag(flag) => (key.to_owned(), flag.into()),
        Detail::Number(number) => (key.to_owned(), number.into()),
        Detail::Text(text) => (key.to_owned(), text.into()),
    });
    let mut encoded = wire::query::query_log(origin, &query, form);
    encoded.metadata = Some(prost_types::Struct {
        fields: fields.collect(),
    });
    IngestQueryLogsRequest {
        query_logs: vec![encoded],
        ..Default::default()
    }
    .encode_to_vec()
}

impl Synq {
    pub fn bytes_sent(&self) -> u64 {
        self.transport.bytes_sent()
    }

    pub fn upload(&self, origin: &Origin, started: Time) -> Upload {
        Upload {
            synq: self.clone(),
            origin: origin.clone(),
            id: wire::upload_id(),
            started,
            envelope: Arc::default(),
        }
    }

    pub async fn query_logs(&self, origin: &Origin, logs: &[QueryLog]) -> Result<Receipt, Error> {
        let id = origin.connection_id.clone();
        let envelope = Arc::new(move || wire::query::envelope(&id));
        let mut sender = BatchSender::new(
            &self.transport,
            origin,
            Method::QueryLogs,
            envelope,
            encode_log,
        );
        receipt(sender.send(logs.to_vec()).await?, |log| log.id.clone())
    }

    pub async fn lineage(
        &self,
        origin: &Origin,
        at: Time,
        source: LineageSource,
        replace: Replace,
        lineage: &[Lineage],
        is_view: &(dyn Fn(&TableName) -> bool + Sync),
    ) -> Result<Receipt, Error> {
        let state_at = self.transport.state_at(at).await?;
        let envelope = |scope: Option<wire::lineage::Replace>| -> Envelope {
            let origin = origin.clone();
            Arc::new(move || wire::lineage::envelope(&origin, state_at, source, scope.as_ref()))
        };
        let record = |lineage: &Lineage| {
            let ends = lineage
                .upstreams
                .iter()
                .map(|upstream| &upstream.table)
                .chain([&lineage.downstream]);
            LineageRecord {
                source,
                lineage: lineage.clone(),
                views: ends.filter(|name| is_view(name)).cloned().collect(),
                changed_at: at,
            }
        };
        let records = lineage.iter().map(record).collect();
        let mut sender = BatchSender::new(
            &self.transport,
            origin,
            Method::Lineage,
            envelope(None),
            wire::lineage::edges,
        );
        let scope = match replace {
            Replace::Merge => None,
            Replace::Database(name) => Some(wire::lineage::Replace::Database(name)),
            Replace::Connection => Some(wire::lineage::Replace::Connection),
        };
        let outcome = match scope {
            None => sender.send(records).await?,
            scope => sender.send_after(&envelope(scope), records).await?,
        };
        receipt(outcome, |record| record.lineage.downstream.to_string())
    }
}

fn tables<T: Clone>(records: &[(TableName, T)], set: fn(&mut Table, T)) -> Vec<Table> {
    let table = |(name, part): (TableName, T)| {
        let mut table = Table {
            name,
            object: Object::default(),
            columns: Vec::new(),
            sql: None,
            constraints: Vec::new(),
        };
        set(&mut table, part);
        table
    };
    records.iter().cloned().map(table).collect()
}

fn table_name(table: &Table) -> String {
    table.name.to_string()
}

impl Upload {
    pub fn id(&self) -> &str {
        &self.id
    }

    pub async fn schemas(&self, records: &[(TableName, Vec<Column>)]) -> Result<Receipt, Error> {
        let tables = tables(records, |table, columns| table.columns = columns);
        self.send(Method::Schemas, tables, wire::catalog::schema, table_name)
            .await
    }

    pub async fn definitions(&self, records: &[(TableName, String)]) -> Result<Receipt, Error> {
        let tables = tables(records, |table, sql| table.sql = Some(sql));
        self.send(
            Method::Definitions,
            tables,
            wire::catalog::definition,
            table_name,
        )
        .await
    }

    pub async fn constraints(
        &self,
        records: &[(TableName, Vec<Constraint>)],
    ) -> Result<Receipt, Error> {
        let tables = tables(records, |table, constraints| {
            table.constraints = constraints
        });
        self.send(
            Method::Constraints,
            tables,
            wire::catalog::constraints,
            table_name,
        )
        .await
    }

    pub async fn objects(&self, records: &[(TableName, Object)]) -> Result<Receipt, Error> {
        let tables = tables(records, |table, object| table.object = object);
        self.send(Method::Objects, tables, wire::catalog::object, table_name)
            .await
    }

    pub async fn metrics(&self, records: &[(TableName, Metrics)]) -> Result<Receipt, Error> {
        let encode: Encode<(TableName, Metrics)> =
            |origin, (name, metrics), _| wire::catalog::metrics(origin, name, metrics);
        self.send(Method::Metrics, records.to_vec(), encode, |(name, _)| {
            name.to_string()
        })
        .await
    }

    async fn send<R: Send + Sync + 'static>(
        &self,
        method: Method,
        records: Vec<R>,
        encode: Encode<R>,
        name: fn(&R) -> String,
    ) -> Result<Receipt, Error> {
        if records.is_empty() && method != Method::Objects {
            return Ok(Receipt::default());
        }
        let transport = &self.synq.transport;
        let seal = || async {
            let state_at = transport.state_at(self.started).await?;
            Ok::<_, Error>(wire::catalog::envelope(&self.origin, &self.id, state_at))
        };
        let envelope = self.envelope.get_or_try_init(seal).await?.clone();
        if records.is_empty() {
            transport.send_empty(method, envelope.clone()).await?;
        }
        let mut sender = BatchSender::new(
            transport,
            &self.origin,
            method,
            Arc::new(move || envelope.clone()),
            encode,
        );
        receipt(sender.send(records).await?, name)
    }
}
