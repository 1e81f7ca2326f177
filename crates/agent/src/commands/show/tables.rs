//! `show databases|tables|columns|metrics|definitions|constraints`.

use std::io::{self, Write, stdout};
use std::sync::Arc;

use anyhow::Result;
use athena_agent_engine::{Mode, Runner};
use athena_agent_model::{
    Column, Constraint, DatabaseName, ObjectKind, Pattern, Reason, Rule, Scope, Table, TableName,
};
use athena_agent_store::{Measurement, Store};
use itertools::Itertools;

use super::progress::spinner;
use super::viewers::NoMatch;
use super::{Viewer, Viewers};
use crate::connection::Connection;
use crate::output::{Cell, Format, Sheet, printable, printable_lines};

/// What is read of each table.
#[derive(Clone, Copy, PartialEq)]
enum Depth {
    Shape,
    /// Athena's own DDL costs a query for each table, so it is fetched only to be shown.
    Definition,
    Numbers,
}

impl Viewers<'_> {
    pub(super) async fn databases(&self, within: &Scope) -> Result<()> {
        let mut sheet = self.sheet(["catalog", "database"])?;
        self.each(
            async |viewer| viewer.databases(within).await,
            async |viewer, databases| {
                for name in databases {
                    sheet.push(viewer.row([name.catalog(), name.database()].map(Cell::text)))?;
                }
                Ok(())
            },
        )
        .await?;
        Ok(sheet.finish()?)
    }

    pub(super) async fn tables(&self, within: &Scope) -> Result<()> {
        let row = |table: Table| {
            let kind = match table.object.kind {
                ObjectKind::Table => "table",
                ObjectKind::View => "view",
                ObjectKind::MaterializedView => "materialized view",
            };
            let format = table.object.tags.iter().find(|tag| tag.name == "format");
            vec![vec![
                Cell::text(kind),
                Cell::maybe(format, |tag| Cell::text(&tag.value)),
                Cell::Count(table.columns.len() as u64),
                Cell::maybe(table.object.comment, Cell::Text),
            ]]
        };
        self.table_rows(
            within,
            Depth::Shape,
            &["kind", "format", "columns", "comment"],
            row,
        )
        .await
    }

    pub(super) async fn columns(&self, within: &Scope) -> Result<()> {
        let row = |(column, position): (Column, u64)| {
            vec![
                Cell::Count(position),
                Cell::Text(column.name),
                Cell::text(column.data_type),
                Cell::maybe(column.comment, Cell::Text),
            ]
        };
        let rows = |table: Table| table.columns.into_iter().zip(1..).map(row).collect();
        self.table_rows(
            within,
            Depth::Shape,
            &["position", "column", "type", "comment"],
            rows,
        )
        .await
    }

    pub(super) async fn constraints(&self, within: &Scope) -> Result<()> {
        let row = |constraint: &Constraint| {
            vec![
                Cell::text(constraint.kind.label()),
                Cell::Text(constraint.columns.join(", ")),
                Cell::text(&constraint.expression),
            ]
        };
        let rows = |table: Table| table.constraints.iter().map(row).collect();
        self.table_rows(
            within,
            Depth::Shape,
            &["type", "columns", "expression"],
            rows,
        )
        .await
    }

    pub(super) async fn definitions(&self, within: &Scope) -> Result<()> {
        if self.rows_format()? != Format::Table {
            let rows = |table: Table| {
                table
                    .sql
                    .into_iter()
                    .map(|sql| vec![Cell::Text(sql)])
                    .collect()
            };
            return self
                .table_rows(within, Depth::Definition, &["sql"], rows)
                .await;
        }
        self.each(
            async |viewer| viewer.read(within, Depth::Definition).await,
            async |viewer, store| each_table(&store, |table| viewer.print_definition(table)).await,
        )
        .await
    }

    pub(super) async fn metrics(&self, within: &Scope) -> Result<()> {
        let mut sheet = self.sheet([
            "table",
            "row_count",
            "size_bytes",
            "updated_at",
            "file_count",
            "note",
        ])?;
        self.each(
            async |viewer| viewer.read(within, Depth::Numbers).await,
            async |viewer, store| viewer.push_metrics(&store, &mut sheet).await,
        )
        .await?;
        Ok(sheet.finish()?)
    }

    async fn table_rows(
        &self,
        within: &Scope,
        depth: Depth,
        headers: &[&str],
        rows: impl Fn(Table) -> Vec<Vec<Cell>>,
    ) -> Result<()> {
        let mut sheet = self.sheet(["table"].iter().chain(headers).copied())?;
        self.each(
            async |viewer| viewer.read(within, depth).await,
            async |viewer, store| {
                let push = |table: Table| {
                    let name = Cell::text(&table.name);
                    let with_name = |row| viewer.row([name.clone()].into_iter().chain(row));
                    let mut rows = rows(table).into_iter().map(with_name);
                    rows.try_for_each(|row| sheet.push(row))
                };
                each_table(&store, push).await
            },
        )
        .await?;
        Ok(sheet.finish()?)
    }
}

impl Viewer<'_> {
    async fn databases(&self, within: &Scope) -> Result<Vec<DatabaseName>> {
        let runner = self.runner(Depth::Shape).await?;
        let databases = runner.databases(within, &self.counters).await?;
        if databases.is_empty() {
            self.explain_no_match(&runner, within).await?;
        }
        Ok(databases)
    }

    fn print_definition(&self, table: Table) -> io::Result<()> {
        let Some(sql) = table.sql else {
            return Ok(());
        };
        let title = self.titled(&table.name.to_string());
        let sql = printable_lines(sql.trim_end());
        writeln!(stdout(), "-- {}\n{sql};\n", printable(&title))
    }

    async fn push_metrics(&self, store: &Arc<Store>, sheet: &mut Sheet) -> Result<()> {
        let agents = self.store_opener().agents_store().await;
        let mut after: Option<TableName> = None;
        loop {
            let page = store
                .read(move |store| store.measurements_by_name(after.as_ref()))
                .await?;
            after = page.last().map(|record| record.table.clone());
            if after.is_none() {
                return Ok(());
            }
            for record in page {
                let measurement =
                    with_agents_progress(agents.as_ref(), &record.table, record.measurement).await;
                let metrics = measurement.metrics;
                sheet.push(self.row([
                    Cell::text(&record.table),
                    Cell::maybe(metrics.row_count, Cell::Count),
                    Cell::maybe(metrics.size_bytes, Cell::Bytes),
                    Cell::maybe(metrics.updated_at, Cell::Moment),
                    Cell::maybe(metrics.file_count, Cell::Count),
                    Cell::maybe(note(&measurement), Cell::Text),
                ]))?;
            }
        }
    }

    /// Reads the matching tables into a temporary store, so that they pass the same policy as those that are sent.
    async fn read(&self, within: &Scope, depth: Depth) -> Result<Arc<Store>> {
        let runner = self.runner(depth).await?;
        let _spinner = (!self.is_in_group).then(|| spinner("reading tables"));
        let store = match depth {
            Depth::Numbers => runner.measure_tables(within, &self.counters).await?,
            _ => runner.read_tables(within, &self.counters).await?,
        };
        if store.read(|store| store.table_count()).await? == 0 {
            self.explain_no_match(&runner, within).await?;
        }
        Ok(store)
    }

    async fn runner(&self, depth: Depth) -> Result<Runner> {
        let mut builder = Connection::builder(self.loaded, self.process, self.id, self.config)?;
        builder.scraper_settings.show_create_table &= depth == Depth::Definition;
        builder.scraper_settings.show_create_view &= depth == Depth::Definition;
        let connection = builder.without_state().await?;
        Ok(Runner::start(
            connection.engine,
            Mode::Once,
            &[],
            Arc::new(()),
        ))
    }

    /// Fails with the nearest name, unless the pattern is right and there is just nothing in it.
    async fn explain_no_match(&self, runner: &Runner, within: &Scope) -> Result<()> {
        let [rule] = within.include.as_slice() else {
            return Ok(());
        };
        let matches_all = rule.schema.matches_all() && rule.table.matches_all();
        if matches_all || self.counters.counts().unreadable > 0 {
            return Ok(());
        }
        let databases = runner.databases(&Scope::default(), &self.counters).await?;
        let (wanted, names): (String, Vec<String>) =
            if !databases.iter().any(|name| rule.reaches(name)) {
                (
                    rule.schema.as_str().to_owned(),
                    databases.iter().map(ToString::to_string).collect(),
                )
            } else if rule.table.matches_all() {
                return Ok(());
            } else {
                let whole_databases = Scope {
                    include: vec![Rule {
                        table: Pattern::default(),
                        ..rule.clone()
                    }],
                    exclude: Vec::new(),
                };
                let mut names = Vec::new();
                let store = runner.read_tables(&whole_databases, &self.counters).await?;
                each_table(&store, |table| {
                    names.push(table.name.to_string());
                    Ok(())
                })
                .await?;
                (
                    format!("{}.{}", rule.schema.as_str(), rule.table.as_str()),
                    names,
                )
            };
        let lower = wanted.to_lowercase();
        let nearest = names
            .iter()
            .min_by_key(|name| strsim::damerau_levenshtein(name, &lower));
        let hint = nearest
            .map(|name| format!(": the nearest name is `{name}`"))
            .unwrap_or_default();
        Err(NoMatch(format!("nothing in scope matches `{wanted}`{hint}")).into())
    }
}

async fn each_table(
    store: &Arc<Store>,
    mut visit: impl FnMut(Table) -> io::Result<()>,
) -> Result<()> {
    let mut after: Option<TableName> = None;
    loop {
        let page = store
            .read(move |store| store.tables_by_name(after.as_ref()))
            .await?;
        after = page.last().map(|record| record.table.name.clone());
        if after.is_none() {
            return Ok(());
        }
        page.into_iter()
            .try_for_each(|record| visit(record.table))?;
    }
}

/// A table that takes several cycles cannot be finished by one command, but the agent may have come further.
async fn with_agents_progress(
    agents: Option<&Arc<Store>>,
    name: &TableName,
    fresh: Measurement,
) -> Measurement {
    let is_pending = reasons(&fresh)
        .any(|reason| matches!(reason, Reason::FootersPending | Reason::ListingPending));
    let Some(store) = agents.filter(|_| is_pending) else {
        return fresh;
    };
    let name = name.clone();
    let Ok(Some(mut stored)) = store.read(move |store| store.measurement(&name)).await else {
        return fresh;
    };
    let detail = stored.measurement.detail.take();
    Measurement {
        detail: Some(
            detail
                .into_iter()
                .chain(["from the agent's last cycle".to_owned()])
                .join("; "),
        ),
        ..stored.measurement
    }
}

fn reasons(measurement: &Measurement) -> impl Iterator<Item = Reason> {
    measurement
        .absences
        .by_number()
        .into_iter()
        .filter_map(|(_, reason)| reason)
        .unique()
}

/// Why numbers are absent, and what would fix that.
fn note(measurement: &Measurement) -> Option<String> {
    let mut parts: Vec<&str> = reasons(measurement).map(Reason::advice).collect();
    parts.extend(measurement.detail.as_deref());
    let note = parts.join("; ");
    Some(note).filter(|note| !note.is_empty())
}
