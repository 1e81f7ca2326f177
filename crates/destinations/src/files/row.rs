//! The rows of the archive. Their form is a promise to its readers: within one [`VERSION`], fields are
//! only ever added. Keep `ddl.rs` and `docs/archive.md` in step.

use athena_agent_engine::delivery::{Origin, Record};
use athena_agent_model::{
    Change, ConstraintKind, LineageSource, ObjectKind, Query, Reason, TableName, Tag, Time,
};
use athena_agent_store::{LineageRecord, MeasurementRecord, TableRecord, digest};
use chrono::NaiveDate;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::timestamp;

/// The `version` of every row that this release writes.
pub const VERSION: u32 = 1;

/// A record that the archive takes.
pub(super) trait Archived: Record {
    /// Its folder, and its table in the DDL.
    const KIND: &'static str;

    /// The table whose current state it is. `None` for an event, such as a query.
    fn state_of(&self) -> Option<&TableName>;

    /// The time whose day it is filed under. State is filed under the day that it is archived, as
    /// years of old definitions would otherwise make a small file for each day.
    fn filed_at(&self, now: Time) -> Time {
        now
    }

    /// The fields of its own kind.
    fn fields(&self) -> Value;

    /// Equal for two copies of a row, even if they come from different stores.
    fn fingerprint(&self, fields: &Value) -> i64 {
        digest(&fields.to_string())
    }

    /// A time that a new store may tell differently, so that it is no part of the fingerprint.
    fn changed_at(&self) -> Option<Time> {
        None
    }

    /// Whether it holds edges, which a later row may have to withdraw.
    fn has_edges(&self) -> bool {
        false
    }
}

/// One line of a file.
pub(super) struct Row {
    pub day: NaiveDate,
    pub fingerprint: String,
    pub json: Value,
}

impl Row {
    pub fn new<R: Archived>(record: &R, origin: &Origin, now: Time) -> Self {
        let fields = record.fields();
        let fingerprint = format!("{:016x}", record.fingerprint(&fields));
        let mut json = json!({
            "version": VERSION,
            "connection": origin.connection_id,
            "account": origin.account(),
            "region": origin.region(),
            "archived_at": timestamp(now),
            "fingerprint": fingerprint,
        });
        json = joined(json, fields);
        if let Some(time) = record.changed_at() {
            json["changed_at"] = json!(timestamp(time));
        }
        Self {
            day: record.filed_at(now).date_naive(),
            fingerprint,
            json,
        }
    }
}

/// As much of a row that is read back as it takes to recognise it.
#[derive(Deserialize)]
pub(super) struct WrittenRow {
    pub fingerprint: String,
    pub archived_at: Time,
    catalog: Option<String>,
    database: Option<String>,
    table: Option<String>,
    #[serde(default)]
    upstreams: Vec<serde::de::IgnoredAny>,
}

impl WrittenRow {
    pub fn table(&self) -> Option<TableName> {
        Some(TableName::new(
            self.catalog.as_ref()?,
            self.database.as_ref()?,
            self.table.as_ref()?,
        ))
    }

    pub fn has_edges(&self) -> bool {
        !self.upstreams.is_empty()
    }
}

fn name(table: &TableName) -> Value {
    json!({"catalog": table.catalog(), "database": table.database(), "table": table.table()})
}

fn tags(tags: &[Tag]) -> Value {
    list(tags, |tag| json!({"name": tag.name, "value": tag.value}))
}

fn list<T, V: Serialize>(items: impl IntoIterator<Item = T>, describe: impl Fn(T) -> V) -> Value {
    items
        .into_iter()
        .map(|item| json!(describe(item)))
        .collect()
}

/// The members of two objects.
fn joined(mut first: Value, second: Value) -> Value {
    if let (Some(members), Value::Object(more)) = (first.as_object_mut(), second) {
        members.extend(more);
    }
    first
}

impl Archived for TableRecord {
    const KIND: &'static str = "tables";

    fn state_of(&self) -> Option<&TableName> {
        Some(&self.table.name)
    }

    fn changed_at(&self) -> Option<Time> {
        Some(self.changed_at)
    }

    fn fields(&self) -> Value {
        let table = &self.table;
        let layout = |kind| {
            let constraint = table
                .constraints
                .iter()
                .find(|constraint| constraint.kind == kind)?;
            Some(&constraint.expression)
        };
        let fields = json!({
            "kind": match table.object.kind {
                ObjectKind::Table => "table",
                ObjectKind::View => "view",
                ObjectKind::MaterializedView => "materialized_view",
            },
            "comment": table.object.comment,
            "tags": tags(&table.object.tags),
            "columns": list(&table.columns, |column| json!({
                "name": column.name,
                "type": column.data_type.to_string(),
                "comment": column.comment,
                "tags": tags(&column.tags),
            })),
            "partitioned_by": layout(ConstraintKind::PartitionBy),
            "clustered_by": layout(ConstraintKind::ClusterBy),
            "sorted_by": layout(ConstraintKind::SortingKey),
            "sql": table.sql,
        });
        joined(name(&table.name), fields)
    }
}

impl Archived for MeasurementRecord {
    const KIND: &'static str = "metrics";

    fn state_of(&self) -> Option<&TableName> {
        Some(&self.table)
    }

    fn changed_at(&self) -> Option<Time> {
        Some(self.changed_at)
    }

    /// The store gives a record only when its numbers change, so only they count.
    fn fingerprint(&self, _: &Value) -> i64 {
        digest(&(&self.table, &self.measurement.metrics))
    }

    fn fields(&self) -> Value {
        let metrics = &self.measurement.metrics;
        let absences = &self.measurement.absences;
        let fields = json!({
            "row_count": metrics.row_count,
            "size_bytes": metrics.size_bytes,
            "file_count": metrics.file_count,
            "updated_at": metrics.updated_at.map(timestamp),
            "row_count_reason": absences.row_count.map(Reason::label),
            "size_bytes_reason": absences.size_bytes.map(Reason::label),
            "updated_at_reason": absences.updated_at.map(Reason::label),
        });
        joined(name(&self.table), fields)
    }
}

impl Archived for LineageRecord {
    const KIND: &'static str = "lineage";

    fn state_of(&self) -> Option<&TableName> {
        Some(&self.lineage.downstream)
    }

    fn changed_at(&self) -> Option<Time> {
        Some(self.changed_at)
    }

    fn has_edges(&self) -> bool {
        !self.lineage.upstreams.is_empty()
    }

    fn fields(&self) -> Value {
        let upstreams = list(&self.lineage.upstreams, |upstream| {
            let flows = list(
                &upstream.columns,
                |flow| json!({"upstream": flow.upstream, "downstream": flow.downstream}),
            );
            joined(name(&upstream.table), json!({"columns": flows}))
        });
        let source = match self.source {
            LineageSource::Views => "view",
            LineageSource::History => "writes",
        };
        let fields = json!({"source": source, "upstreams": upstreams});
        joined(name(&self.lineage.downstream), fields)
    }
}

impl Archived for Change {
    const KIND: &'static str = "changes";

    fn state_of(&self) -> Option<&TableName> {
        None
    }

    fn filed_at(&self, _: Time) -> Time {
        self.at
    }

    /// A tighter scope rewrites what a change affects, and it is still the same change.
    fn fingerprint(&self, _: &Value) -> i64 {
        digest(&self.id())
    }

    fn fields(&self) -> Value {
        let fields = json!({
            "at": timestamp(self.at),
            "kind": self.kind.label(),
            "column": self.column,
            "before": self.before,
            "after": self.after,
            "affects": list(&self.affects, |affected| {
                joined(name(&affected.table), json!({"columns": affected.columns}))
            }),
        });
        joined(name(&self.table), fields)
    }
}

impl Archived for Query {
    const KIND: &'static str = "queries";

    fn state_of(&self) -> Option<&TableName> {
        None
    }

    fn filed_at(&self, _: Time) -> Time {
        self.finished_at
    }

    fn fingerprint(&self, _: &Value) -> i64 {
        digest(&self.id)
    }

    fn fields(&self) -> Value {
        let statement = &self.statement;
        let details = &self.details;
        let client = statement.client.as_ref();
        let error = details.error.as_ref();
        json!({
            "query_id": self.id,
            "workgroup": self.workgroup,
            "started_at": timestamp(self.started_at),
            "finished_at": timestamp(self.finished_at),
            "status": self.status.label(),
            "kind": statement.kind,
            "sql": self.sql,
            "is_redacted": statement.is_redacted,
            "is_truncated": statement.is_truncated,
            "normalized_hash": statement.normalized_hash,
            "inputs": list(&statement.inputs, name),
            "outputs": list(&statement.outputs, name),
            "has_complete_lineage": statement.has_complete_lineage,
            "scanned_bytes": self.scanned_bytes,
            "cost_usd": self.cost_usd,
            "dpu_count": details.dpu_count,
            "is_reused": details.is_reused,
            "total_ms": details.timings.total_ms,
            "queue_ms": details.timings.queue_ms,
            "planning_ms": details.timings.planning_ms,
            "engine_ms": details.timings.engine_ms,
            "error_name": error.and_then(|error| error.name.as_ref()),
            "error_number": error.and_then(|error| error.number),
            "role": self.principal.role,
            "user": self.principal.user,
            "client": client.map(|client| client.name.label()),
            "dashboard": client.and_then(|client| client.dashboard.as_ref()),
            "dbt_node": client.and_then(|client| client.dbt.as_ref()?.node_id.as_ref()),
        })
    }
}
