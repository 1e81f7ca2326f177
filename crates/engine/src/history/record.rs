//! Decides what is stored of one finished query: a redacted record, and the trace of a write.

use std::collections::BTreeSet;

use athena_agent_model::{
    DatabaseName, LineagePrecision, Query, QueryDetails, QueryError, QueryStatus, StatementSummary,
    TableName, Upstream,
};
use athena_agent_sql::{
    Analysis, Precision, Redacted, Schemas, Statement, StatementKind, TableChange, client_of,
    has_shape_of_name, redact_statement,
};
use athena_agent_store::{WriteEffect, WriteTrace, digest};

use super::process::{FinishedQuery, StoreResult, finished_at};
use crate::collection::Collection;
use crate::privacy::{Disclosure, ResolvedScope, dialect_of, disclosure_of};
use crate::schemas::SchemaResolver;

pub(super) type Processed = (Option<Query>, Option<WriteTrace>);

pub(super) struct QueryProcessor<'r, 'a, 't> {
    pub collection: &'r Collection,
    pub scope: &'r ResolvedScope<'a>,
    pub schemas: &'r SchemaResolver<'a, 't>,
    pub secret: &'r str,
    pub query: &'r FinishedQuery,
    /// Its text, and that of the prepared statement that it ran.
    pub statement: &'r Statement<'r>,
    pub prepared: Option<&'r Statement<'r>>,
    pub default: DatabaseName,
    pub analysis: &'r Analysis,
}

impl QueryProcessor<'_, '_, '_> {
    pub fn run(&self) -> StoreResult<Processed> {
        let execution = &self.query.execution;
        let dialect = dialect_of(execution.is_duckdb);
        self.want_tables()?;
        let disclosure_of = |sql: &str| {
            let text = (sql, dialect, &self.default);
            self.schemas.read(|store| {
                disclosure_of(store, self.scope, text, self.analysis, self.has_succeeded())
            })
        };
        let mut disclosure = disclosure_of(&execution.sql)?;
        if let Some(prepared) = &self.query.prepared_sql {
            disclosure = disclosure.min(disclosure_of(prepared)?);
        }
        let redact = |statement: &Statement<'_>| {
            let has_failed = !self.has_succeeded();
            (disclosure == Disclosure::Whole).then(|| {
                redact_statement(statement, has_failed, &self.default, &self.schemas.latest())
            })
        };
        let redacted = redact(self.statement);
        let prepared = self.prepared.and_then(redact);
        let trace = self.write_trace(prepared.as_ref().or(redacted.as_ref()))?;
        let query = match disclosure {
            Disclosure::Nothing => None,
            _ => Some(self.record(redacted, prepared)?),
        };
        Ok((query, trace))
    }

    fn has_succeeded(&self) -> bool {
        self.query.execution.status == Some(QueryStatus::Success)
    }

    /// Whether it changed a table's rows, columns or existence. A view's edges come from the catalog.
    fn is_write(&self) -> bool {
        use StatementKind::{AlterView, CreateView, DropView};
        self.has_succeeded()
            && !matches!(self.analysis.kind, CreateView | AlterView | DropView)
            && (self
                .analysis
                .lineage
                .as_ref()
                .is_some_and(|lineage| !lineage.upstreams.is_empty())
                || self.analysis.change.is_some())
    }

    /// A write needs its tables as they were when it ran. A scope needs to know if one is a link or a copy.
    fn want_tables(&self) -> StoreResult<()> {
        let at = finished_at(&self.query.execution);
        let has_exclusions = !self.scope.policy.scope.exclude.is_empty();
        for name in &self.analysis.named_tables {
            if !self.has_succeeded() && is_value(name) {
                continue;
            }
            let is_copy_in_doubt = name.is_dbt_copy() && !self.scope.is_everything();
            if self.is_write() {
                self.schemas.want_as_of(name, at)?;
                name.dbt_swap_target()
                    .iter()
                    .try_for_each(|target| self.schemas.want_as_of(target, at))?;
            }
            if has_exclusions || is_copy_in_doubt || !self.has_succeeded() {
                self.schemas
                    .want_unless_found(&name.without_dbt_suffixes(), at)?;
            }
        }
        Ok(())
    }

    fn write_trace(&self, redacted: Option<&Redacted>) -> StoreResult<Option<WriteTrace>> {
        if !self.is_write() {
            return Ok(None);
        }
        let lineage = self.analysis.lineage.as_ref();
        let mut upstreams = lineage
            .map(|lineage| lineage.upstreams.clone())
            .unwrap_or_default();
        let mut created_columns = None;
        let (target, effect) = match (&self.analysis.change, lineage) {
            // It did nothing if the table was there, so it replaces no earlier write.
            (
                Some(TableChange::Created {
                    table,
                    if_not_exists: true,
                    ..
                }),
                _,
            ) => (table, WriteEffect::Fill),
            (Some(TableChange::Created { table, columns, .. }), _) => {
                created_columns.clone_from(columns);
                (table, WriteEffect::Create)
            }
            (Some(TableChange::Renamed { from, to }), _) => {
                upstreams = vec![Upstream {
                    table: from.clone(),
                    columns: BTreeSet::new(),
                }];
                (to, WriteEffect::Rename)
            }
            (Some(TableChange::Dropped(table)), _) => (table, WriteEffect::Drop),
            (Some(TableChange::ColumnsChanged(table)), _) => (table, WriteEffect::Alter),
            (None, Some(lineage)) => (&lineage.downstream, WriteEffect::Fill),
            (None, None) => return Ok(None),
        };
        let is_traceable = |name: &TableName| {
            self.schemas
                .read(|store| self.scope.is_traceable(store, name))
        };
        if !is_traceable(target)? {
            return Ok(None);
        }
        let mut traceable = Vec::new();
        for upstream in upstreams {
            traceable.extend(is_traceable(&upstream.table)?.then_some(upstream));
        }
        let text = || {
            (
                redacted
                    .map(|redacted| redacted.text.clone())
                    .unwrap_or_default(),
                self.default.clone(),
            )
        };
        Ok(Some(WriteTrace {
            target: target.clone(),
            effect,
            upstreams: traceable,
            created_columns,
            untraced: (self.analysis.precision != Precision::Columns).then(text),
        }))
    }

    /// Without `redacted`, the record has neither text nor tables.
    fn record(&self, redacted: Option<Redacted>, prepared: Option<Redacted>) -> StoreResult<Query> {
        let execution = &self.query.execution;
        let analysis = self.analysis;
        let precision = match analysis.precision {
            Precision::Unknown => Some(LineagePrecision::Unknown),
            Precision::Tables => analysis.lineage.as_ref().map(|_| LineagePrecision::Tables),
            Precision::Columns => analysis.lineage.as_ref().map(|_| LineagePrecision::Columns),
        };
        let mut query = Query {
            id: execution.id.clone(),
            workgroup: execution.workgroup.clone(),
            started_at: execution.submitted_at,
            finished_at: finished_at(execution),
            status: execution.status.unwrap_or(QueryStatus::Failed),
            scanned_bytes: execution.scanned_bytes,
            cost_usd: self
                .collection
                .settings()
                .prices
                .of_query(execution, analysis.kind.scans_data()),
            principal: self.query.principal.clone(),
            sql: String::new(),
            statement: StatementSummary {
                kind: execution
                    .substatement_type
                    .clone()
                    .unwrap_or_else(|| analysis.kind.label().to_owned()),
                is_redacted: self.scope.policy.redacts_queries,
                is_truncated: true,
                precision,
                ..StatementSummary::default()
            },
            details: QueryDetails {
                statement_type: execution.statement_type.clone(),
                timings: execution.timings,
                dpu_count: execution.dpu_count,
                error: execution.failure.as_ref().map(|failure| QueryError {
                    name: failure.name.clone(),
                    category: failure.category,
                    number: failure.number,
                }),
                is_reused: execution.is_reused,
                is_own: execution.is_own(),
                is_duckdb: execution.is_duckdb,
                exact_hash: None,
            },
        };
        if let Some(redacted) = redacted {
            self.add_text(&mut query, redacted, prepared)?;
            self.add_tables(&mut query.statement)?;
        }
        Ok(query)
    }

    fn add_text(
        &self,
        query: &mut Query,
        redacted: Redacted,
        prepared: Option<Redacted>,
    ) -> StoreResult<()> {
        let execution = &self.query.execution;
        let statement = &mut query.statement;
        statement.is_truncated = statement.is_redacted && redacted.is_truncated;
        query.sql = if statement.is_redacted {
            redacted.text
        } else {
            execution.sql.clone()
        };
        statement.sql_hash = Some(redacted.hash);
        statement.normalized_hash = Some(redacted.normalized_hash);
        statement.default_database = Some(self.default.clone())
            .filter(|name| execution.database.is_some() && self.scope.reaches_database(name));
        statement.client = client_of(self.statement);
        if self.has_succeeded() {
            // Only names that the stored text has too, as redaction may have hidden an alias.
            let text = prepared
                .as_ref()
                .map_or(&query.sql, |it| &it.text)
                .to_lowercase();
            statement.filter_names = self
                .analysis
                .filter_names
                .iter()
                .filter(|name| text.contains(*name))
                .cloned()
                .collect();
            let is_plain_read = self.analysis.kind == StatementKind::Select
                && prepared.is_none()
                && !execution.sql.contains('?');
            query.details.exact_hash =
                is_plain_read.then(|| digest(&(self.secret, &self.default, &execution.sql)));
        }
        let is_write = !self.analysis.outputs.is_empty();
        self.schemas.read(|store| {
            self.scope
                .filter_client(store, &mut statement.client, &self.default, is_write)
        })
    }

    fn add_tables(&self, statement: &mut StatementSummary) -> StoreResult<()> {
        let analysis = self.analysis;
        // A write into one of dbt's copies counts for the model's table.
        let fold = |name: &TableName| {
            if analysis.lineage.is_some() {
                name.without_dbt_suffixes()
            } else {
                name.clone()
            }
        };
        let inputs: BTreeSet<_> = analysis.inputs.iter().map(fold).collect();
        let outputs: BTreeSet<_> = analysis.outputs.iter().map(fold).collect();
        statement.inputs = self
            .schemas
            .read(|store| self.scope.visible_among(store, &inputs))?;
        statement.outputs = self
            .schemas
            .read(|store| self.scope.visible_among(store, &outputs))?;
        if !self.has_succeeded() {
            // In a failed query, a name that no table has may be anything.
            let exists =
                |name: &TableName| !is_value(name) && self.schemas.latest().columns(name).is_some();
            statement.inputs.retain(exists);
            statement.outputs.retain(exists);
            return Ok(());
        }
        let has_all =
            statement.inputs.len() == inputs.len() && statement.outputs.len() == outputs.len();
        statement.has_complete_lineage = analysis.precision != Precision::Unknown && has_all;
        // Folded, dbt's insert from its copy would read as the table feeding itself.
        let outputs = &statement.outputs;
        statement
            .inputs
            .retain(|name| !outputs.contains(name) || analysis.inputs.contains(name));
        Ok(())
    }
}

/// A failed query can have a path or an address in a table's place. Redaction hides it, so it must
/// not be asked of Glue or stored with the answer.
fn is_value(name: &TableName) -> bool {
    let parts = [name.database(), name.table()];
    !parts
        .iter()
        .flat_map(|part| part.split(['.', ' ']))
        .all(has_shape_of_name)
}
