//! Decides what is told of one query: its redacted text, its tables, its cost, or nothing at all.

use std::collections::BTreeMap;

use anyhow::Result;
use athena_agent_model::{
    Column, Detail, Lineage, QueryLog, QueryStatus, TableName, Time, fold_dbt_name,
};
use athena_agent_scraper::{Execution, Settings, ViewBody};
use athena_agent_sql::{
    Analysis, Analyzer, Dialect, Precision, Schemas, StatementKind, client_of, possible_names,
    redact, redact_failed,
};
use itertools::Itertools;

use super::Lookup;
use crate::config::Obfuscation;

/// What may be told of one finished query.
pub struct Digest {
    /// `None` where the scope keeps it in.
    pub log: Option<QueryLog>,
    /// The edges of a successful write, between tables in scope.
    pub lineage: Option<Lineage>,
    pub finished_at: Time,
    /// Whether it is a write whose edges could not all be traced to the column.
    pub is_untraced: bool,
}

impl Lookup {
    pub async fn digest(
        &self,
        queries: Vec<Execution>,
        obfuscation: Obfuscation,
    ) -> Result<Vec<Digest>> {
        if queries.is_empty() {
            return Ok(Vec::new());
        }
        let scraper = self.scraper().clone();
        self.analyze(move |analyzer, schemas| {
            let digest = |query: Execution| {
                let ran_at = query
                    .finished_at
                    .filter(|_| query.status == Some(QueryStatus::Success));
                let analysis = analyzer.analyze(
                    &query.sql,
                    &query.default_database(),
                    &schemas.as_of(ran_at),
                );
                Case {
                    query,
                    analysis: &analysis,
                    schemas,
                    settings: scraper.settings(),
                    obfuscation,
                }
                .digest()
            };
            queries.into_iter().map(digest).collect()
        })
        .await
    }
}

/// The edges into a view, and whether some could not be traced to the column.
pub fn trace_view(
    analyzer: &mut Analyzer,
    schemas: &dyn Schemas,
    view: &TableName,
    columns: &[Column],
    body: &ViewBody,
) -> (Lineage, bool) {
    let analysis = analyzer.analyze_view(
        view,
        columns,
        &body.sql,
        body.engine,
        &body.default_database,
        schemas,
    );
    let is_untraced = analysis.precision != Precision::Columns;
    if is_untraced {
        tracing::debug!(%view, precision = ?analysis.precision, "lineage is not known to the column");
    }
    let upstreams = analysis
        .lineage
        .iter()
        .flat_map(|lineage| lineage.upstreams.clone())
        .collect();
    let downstream = view.clone();
    (
        Lineage {
            downstream,
            upstreams,
        },
        is_untraced,
    )
}

struct Case<'a> {
    query: Execution,
    analysis: &'a Analysis,
    schemas: &'a dyn Schemas,
    settings: &'a Settings,
    obfuscation: Obfuscation,
}

#[derive(PartialEq)]
enum Disclosure {
    Whole,
    WithoutText,
    Nothing,
}

impl Case<'_> {
    fn digest(self) -> Digest {
        let (scope, finished_at) = (
            &self.settings.scope,
            self.query.finished_at.unwrap_or(self.query.submitted_at),
        );
        // A view's edges come from the catalog, where they end with the view.
        let is_write = self.succeeded() && self.analysis.kind != StatementKind::CreateView;
        let mut lineage = self
            .analysis
            .lineage
            .clone()
            .filter(|lineage| is_write && scope.contains(&lineage.downstream));
        lineage.iter_mut().for_each(|lineage| {
            lineage
                .upstreams
                .retain(|upstream| scope.contains(&upstream.table))
        });
        let disclosure = self.disclosure();
        let log = (disclosure != Disclosure::Nothing)
            .then(|| self.log(disclosure == Disclosure::Whole, finished_at));
        Digest {
            log,
            lineage: lineage.filter(|lineage| !lineage.upstreams.is_empty()),
            finished_at,
            is_untraced: is_write
                && !self.analysis.outputs.is_empty()
                && self.analysis.precision != Precision::Columns,
        }
    }

    fn disclosure(&self) -> Disclosure {
        let (analysis, scope) = (self.analysis, &self.settings.scope);
        if scope.is_everything() {
            return Disclosure::Whole;
        }
        let mut named: Vec<_> = analysis
            .named_tables
            .iter()
            .flat_map(|name| [name.clone(), fold_dbt_name(name)])
            .collect();
        let is_real = |name: &TableName| self.succeeded() || self.schemas.columns(name).is_some();
        let names_one_in_scope = scope.include.is_empty()
            || named
                .iter()
                .any(|name| scope.contains(name) && is_real(name));
        if !self.succeeded() {
            named.extend(possible_names(
                &self.query.sql,
                Dialect::Athena,
                &self.query.default_database(),
            ));
        }
        if named.iter().any(|name| scope.excludes(name))
            || analysis
                .named_databases
                .iter()
                .any(|name| scope.excludes_database(name))
        {
            Disclosure::Nothing
        } else if analysis.precision == Precision::Unknown {
            Disclosure::WithoutText
        } else if names_one_in_scope {
            Disclosure::Whole
        } else {
            Disclosure::Nothing
        }
    }

    fn succeeded(&self) -> bool {
        self.query.status == Some(QueryStatus::Success)
    }

    fn log(&self, with_text: bool, finished_at: Time) -> QueryLog {
        let (query, is_redacted) = (&self.query, self.obfuscation == Obfuscation::RedactLiterals);
        let mut log = QueryLog {
            id: query.id.clone(),
            workgroup: query.workgroup.clone(),
            started_at: query.submitted_at,
            finished_at,
            status: query.status.unwrap_or(QueryStatus::Failed),
            kind: query
                .substatement_type
                .clone()
                .unwrap_or_else(|| self.analysis.kind.label().to_owned()),
            sql: String::new(),
            is_redacted,
            is_truncated: true,
            sql_hash: None,
            normalized_hash: None,
            default_database: None,
            inputs: Vec::new(),
            outputs: Vec::new(),
            has_complete_lineage: false,
            details: self.details(),
        };
        if !with_text {
            return log;
        }
        let default = query.default_database();
        // Only a run shows that each double-quoted word was a name.
        let redacted = if self.succeeded() && self.analysis.kind != StatementKind::Prepare {
            redact(&query.sql)
        } else {
            redact_failed(&query.sql, &default, self.schemas)
        };
        (log.sql, log.is_truncated) = if is_redacted {
            (redacted.text, redacted.is_truncated)
        } else {
            (query.sql.clone(), false)
        };
        (log.sql_hash, log.normalized_hash) = (Some(redacted.hash), Some(redacted.normalized_hash));
        log.default_database = Some(default)
            .filter(|name| query.database.is_some() && self.settings.scope.reaches_database(name));
        // dbt marks a model's side queries with its id too, though they name no table.
        let names_excluded = |id: &str| {
            id.rsplit('.').next().is_some_and(|model| {
                self.settings
                    .scope
                    .excludes(&query.default_database().table(model))
            })
        };
        let dbt = client_of(&query.sql)
            .and_then(|client| client.dbt)
            .unwrap_or_default();
        log.details.extend(
            [
                ("dbt_version", dbt.version),
                ("dbt_resource_type", dbt.resource_type),
                ("dbt_node_id", dbt.node_id),
            ]
            .into_iter()
            .filter_map(|(key, value)| Some((key, value?)))
            .filter(|(key, value)| *key != "dbt_node_id" || !names_excluded(value))
            .map(|(key, value)| (key, Detail::Text(value))),
        );
        self.add_tables(&mut log);
        log
    }

    fn add_tables(&self, log: &mut QueryLog) {
        let (analysis, scope) = (self.analysis, &self.settings.scope);
        let real = |name: &TableName| {
            if analysis.lineage.is_some() {
                fold_dbt_name(name)
            } else {
                name.clone()
            }
        };
        let tell = |names: &std::collections::BTreeSet<TableName>| -> Vec<_> {
            names
                .iter()
                .map(real)
                .filter(|name| scope.contains(name))
                .unique()
                .collect()
        };
        log.inputs = tell(&analysis.inputs);
        if !self.succeeded() {
            return log
                .inputs
                .retain(|name| self.schemas.columns(name).is_some());
        }
        log.outputs = tell(&analysis.outputs);
        // Folded, dbt's copy from its short-lived table would read as the table feeding itself.
        log.inputs
            .retain(|name| !log.outputs.contains(name) || analysis.inputs.contains(name));
        let is_all_told = analysis
            .inputs
            .iter()
            .chain(&analysis.outputs)
            .all(|name| scope.contains(&real(name)));
        log.has_complete_lineage = analysis.precision != Precision::Unknown && is_all_told;
    }

    fn details(&self) -> BTreeMap<&'static str, Detail> {
        let (query, failure) = (&self.query, self.query.failure.as_ref());
        let numbers = [
            ("data_scanned_bytes", Some(query.scanned_bytes as f64)),
            (
                "estimated_cost_usd",
                self.settings
                    .prices
                    .of_query(query, self.analysis.kind.scans_data()),
            ),
            ("dpu_count", query.dpu_count),
            (
                "error_category",
                failure.and_then(|failure| failure.category).map(f64::from),
            ),
            (
                "error_type",
                failure.and_then(|failure| failure.number).map(f64::from),
            ),
        ];
        let precision = match self.analysis.precision {
            Precision::Columns => "columns",
            Precision::Tables => "tables",
            Precision::Unknown => "unknown",
        };
        let has_precision =
            self.analysis.lineage.is_some() || self.analysis.precision == Precision::Unknown;
        let texts = [
            ("workgroup", Some(query.workgroup.as_str())),
            ("statement_type", query.statement_type.as_deref()),
            (
                "error_code",
                failure.and_then(|failure| failure.name.as_deref()),
            ),
            ("lineage_precision", has_precision.then_some(precision)),
        ];
        let flags = [
            ("reused_result", query.is_reused),
            ("agent_query", query.is_own()),
        ];
        (numbers
            .into_iter()
            .filter_map(|(key, number)| Some((key, Detail::Number(number?)))))
        .chain(
            query
                .timings
                .named()
                .map(|(key, millis)| (key, Detail::Number(millis as f64))),
        )
        .chain(
            texts
                .into_iter()
                .filter_map(|(key, text)| Some((key, Detail::Text(text?.to_owned())))),
        )
        .chain(
            flags
                .into_iter()
                .filter(|(_, is_set)| *is_set)
                .map(|(key, _)| (key, Detail::Flag(true))),
        )
        .collect()
    }
}
