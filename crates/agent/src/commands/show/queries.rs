//! `show queries`.

use std::cmp::Reverse;
use std::sync::Arc;

use anyhow::Result;
use athena_agent_engine::Cycle;
use athena_agent_insights::{NameFilter, TableReads, coverage, tables_called};
use athena_agent_model::{Client, Dbt, Query, QueryError, TableName, Time};
use athena_agent_store::{Error, QueryFilter, Store, Transaction};
use chrono::Utc;
use itertools::Itertools;
use serde_json::json;

use super::period::covers_queries;
use super::viewers::NoMatch;
use super::{Viewer, Viewers};
use crate::cli::{QueryFilters, Until};
use crate::config::{Invalid, Span};
use crate::output::{Cell, Format};

/// A header, and how to get its cell.
type Field = (&'static str, fn(&Query) -> Cell);

const TERMINAL_FIELDS: &[Field] = &[
    ("id", |query| Cell::text(&query.id)),
    ("finished_at", |query| Cell::Moment(query.finished_at)),
    ("workgroup", |query| Cell::text(&query.workgroup)),
    ("who", who),
    ("status", |query| Cell::text(query.status.label())),
    ("error", error_name),
    ("took", duration),
    ("scanned", |query| Cell::Bytes(query.scanned_bytes)),
    ("cost", |query| Cell::maybe(query.cost_usd, Cell::Dollars)),
    ("sql", |query| Cell::Statement(query.sql.clone())),
];
/// What a narrow terminal goes without, in this order.
const OPTIONAL_FIELDS: &[&str] = &["id", "workgroup", "who", "scanned", "took", "error"];

/// All that is sent of a query. New fields go last, as programs may read CSV by position.
#[rustfmt::skip]
const ALL_FIELDS: &[Field] = &[
    ("id", |query| Cell::text(&query.id)),
    ("finished_at", |query| Cell::Moment(query.finished_at)),
    ("workgroup", |query| Cell::text(&query.workgroup)),
    ("status", |query| Cell::text(query.status.label())),
    ("kind", |query| Cell::text(&query.statement.kind)),
    ("scanned_bytes", |query| Cell::Bytes(query.scanned_bytes)),
    ("cost_usd", |query| Cell::maybe(query.cost_usd, Cell::Dollars)),
    ("sql", |query| Cell::text(&query.sql)),
    ("started_at", |query| Cell::Moment(query.started_at)),
    ("duration_ms", duration),
    ("queue_ms", |query| millis(query.details.timings.queue_ms)),
    ("pre_processing_ms", |query| millis(query.details.timings.pre_processing_ms)),
    ("planning_ms", |query| millis(query.details.timings.planning_ms)),
    ("engine_ms", |query| millis(query.details.timings.engine_ms)),
    ("post_processing_ms", |query| millis(query.details.timings.post_processing_ms)),
    ("error", error_name),
    ("error_category", |query| error_code(query, |error| error.category)),
    ("error_type", |query| error_code(query, |error| error.number)),
    ("role", |query| text(&query.principal.role)),
    ("user", |query| text(&query.principal.user)),
    ("client", |query| Cell::maybe(client(query), |client| Cell::text(client.name.label()))),
    ("dashboard", |query| Cell::maybe(client(query), |client| text(&client.dashboard))),
    ("dbt_node_id", |query| Cell::maybe(dbt(query), |dbt| text(&dbt.node_id))),
    ("dbt_resource_type", |query| Cell::maybe(dbt(query), |dbt| text(&dbt.resource_type))),
    ("dbt_version", |query| Cell::maybe(dbt(query), |dbt| text(&dbt.version))),
    ("database", |query| Cell::maybe(query.statement.default_database.as_ref(), Cell::text)),
    ("inputs", |query| tables(&query.statement.inputs)),
    ("outputs", |query| tables(&query.statement.outputs)),
    ("has_complete_lineage", |query| Cell::Flag(query.statement.has_complete_lineage)),
    ("lineage_precision", |query| Cell::maybe(query.statement.precision, |it| Cell::text(it.label()))),
    ("statement_type", |query| text(&query.details.statement_type)),
    ("dpu_count", |query| Cell::maybe(query.details.dpu_count, Cell::Number)),
    ("is_reused", |query| Cell::Flag(query.details.is_reused)),
    ("is_agent_query", |query| Cell::Flag(query.details.is_own)),
    ("is_duckdb", |query| Cell::Flag(query.details.is_duckdb)),
    ("is_redacted", |query| Cell::Flag(query.statement.is_redacted)),
    ("is_truncated", |query| Cell::Flag(query.statement.is_truncated)),
    ("sql_hash", |query| text(&query.statement.sql_hash)),
    ("normalized_hash", |query| text(&query.statement.normalized_hash)),
];

impl Viewers<'_> {
    /// Rows stream out, one connection after another. A `--limit` keeps the newest of all the connections.
    pub(super) async fn queries(&self, filters: &QueryFilters) -> Result<()> {
        let fields = match self.rows_format()? {
            Format::Table => TERMINAL_FIELDS,
            _ => ALL_FIELDS,
        };
        let mut sheet = self
            .sheet(fields.iter().map(|(header, _)| *header))?
            .with_one_line_rows()
            .with_optional(OPTIONAL_FIELDS);
        let shared_limit = filters.limit.filter(|_| self.selection.is_group);
        let mut newest = Vec::new();
        self.each(
            async |viewer| viewer.open_history(filters).await,
            async |viewer, (store, within)| {
                let mut printed = Ok(());
                store.blocking_read(|store| {
                    each_match(store, &within, filters, |query| {
                        let row = viewer.row(fields.iter().map(|(_, cell)| cell(query)));
                        match shared_limit {
                            Some(_) => newest.push((query.finished_at, row)),
                            None => printed = sheet.push(row),
                        }
                        printed.is_ok()
                    })
                })?;
                newest.sort_by_key(|(at, _)| Reverse(*at));
                newest.truncate(shared_limit.unwrap_or_default());
                Ok(printed?)
            },
        )
        .await?;
        for (_, row) in newest {
            sheet.push(row)?;
        }
        sheet.finish()?;
        self.print_notes(None)
    }
}

impl Viewer<'_> {
    /// The store, and the period that the filters ask for.
    async fn open_history(&self, filters: &QueryFilters) -> Result<(Arc<Store>, QueryFilter)> {
        let now = Utc::now();
        let until = filters.until.map(|until| match until {
            Until::At(at) => at,
            Until::Ago(span) => now - span.delta(),
        });
        // With only `--until`, the period is as long as usual, and ends there.
        let lookback = self.config.query_logs.lookback;
        let before_until = until.and_then(|until| (now - until).to_std().ok());
        let since = filters
            .since
            .since
            .or(before_until.map(|age| Span(age + lookback.0)));
        if since
            .zip(before_until)
            .is_some_and(|(since, age)| since.0 <= age)
        {
            return Err(Invalid("`--until` must be later than `--since`".to_owned()).into());
        }
        let background: &[Cycle] = match filters.table {
            Some(_) => &[Cycle::Catalog],
            None => &[],
        };
        let open = self
            .store_opener()
            .open_with(&[Cycle::QueryLogs], background, since)
            .await?;
        let period = open.since..until.unwrap_or(Time::MAX_UTC);
        let known = open.store.read(coverage).await?;
        self.note(&covers_queries(&known, &period), &known);
        let within = QueryFilter {
            since: period.start,
            until: period.end,
        };
        if let Some(table) = &filters.table {
            let nearest = open
                .store
                .blocking_read(|store| nearest_to_unknown(store, &within, table))?;
            if let Some(nearest) = nearest {
                return Err(NoMatch(format!(
                    "no table in scope and no query of the period has the name `{table}`: the nearest name is `{nearest}`"
                ))
                .into());
            }
        }
        Ok((open.store, within))
    }
}

/// The table whose name is most like `wanted`, unless a table has that name or a query uses it.
fn nearest_to_unknown(
    store: &Transaction<'_>,
    within: &QueryFilter,
    wanted: &str,
) -> Result<Option<TableName>, Error> {
    if !tables_called(store, wanted)?.is_empty() {
        return Ok(None);
    }
    // A table that was dropped is known only to its queries.
    let by_table = QueryFilters {
        table: Some(wanted.to_owned()),
        ..QueryFilters::default()
    };
    let mut is_used = false;
    each_match(store, within, &by_table, |_| {
        is_used = true;
        false
    })?;
    if is_used {
        return Ok(None);
    }
    let wanted = wanted.to_lowercase();
    let mut nearest = None;
    store.each_table_name(|name| {
        let spelling = if wanted.contains('.') {
            name.to_string()
        } else {
            name.table().to_owned()
        };
        let distance = strsim::damerau_levenshtein(&spelling, &wanted);
        if nearest.as_ref().is_none_or(|(least, _)| distance < *least) {
            nearest = Some((distance, name));
        }
    })?;
    Ok(nearest.map(|(_, name)| name))
}

/// Gives `visit` each query that passes the filters, newest first, until it returns false.
fn each_match(
    store: &Transaction<'_>,
    within: &QueryFilter,
    filters: &QueryFilters,
    mut visit: impl FnMut(&Query) -> bool,
) -> Result<(), Error> {
    let table = filters.table.as_deref().map(NameFilter::new);
    let mut reads = TableReads::new(store);
    let mut is_match = |query: &Query| {
        let has_fields = filters.status.is_none_or(|status| status == query.status)
            && filters
                .workgroup
                .as_ref()
                .is_none_or(|name| name.eq_ignore_ascii_case(&query.workgroup));
        match &table {
            Some(table) if has_fields => {
                reads.touches(&query.statement, |name| table.matches(name))
            }
            _ => Ok(has_fields),
        }
    };
    let mut left = filters.limit.unwrap_or(usize::MAX);
    let mut outcome = Ok(());
    store.each_query(within, |query| match is_match(&query) {
        Ok(true) if left > 0 => {
            left -= 1;
            visit(&query) && left > 0
        }
        Ok(_) => left > 0,
        Err(error) => {
            outcome = Err(error);
            false
        }
    })?;
    outcome
}

fn text(text: &Option<String>) -> Cell {
    Cell::maybe(text.as_ref(), Cell::text)
}

fn millis(millis: Option<u64>) -> Cell {
    Cell::maybe(millis, Cell::Millis)
}

fn duration(query: &Query) -> Cell {
    let elapsed = (query.finished_at - query.started_at).num_milliseconds();
    millis(query.details.timings.total_ms.or(elapsed.try_into().ok()))
}

fn error_name(query: &Query) -> Cell {
    Cell::maybe(query.details.error.as_ref(), |error| text(&error.name))
}

fn error_code(query: &Query, code: fn(&QueryError) -> Option<i32>) -> Cell {
    let code = query.details.error.as_ref().and_then(code);
    Cell::maybe(code.and_then(|code| code.try_into().ok()), Cell::Count)
}

fn client(query: &Query) -> Option<&Client> {
    query.statement.client.as_ref()
}

fn dbt(query: &Query) -> Option<&Dbt> {
    client(query)?.dbt.as_ref()
}

/// The person, else the role, else the program.
fn who(query: &Query) -> Cell {
    let principal = query
        .principal
        .user
        .as_deref()
        .or(query.principal.role.as_deref());
    Cell::maybe(
        principal.or(client(query).map(|client| client.name.label())),
        Cell::text,
    )
}

fn tables(names: &[TableName]) -> Cell {
    Cell::List {
        text: names.iter().join(", "),
        items: names.iter().map(|name| json!(name.to_string())).collect(),
    }
}
