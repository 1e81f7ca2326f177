//! `show databases|tables|columns|metrics|definitions|constraints`.

use std::io::{Write, stdout};

use anyhow::Result;
use athena_agent_model::{Metrics, ObjectKind, Scope, Table, TableName};
use athena_agent_scraper::{Database, Description};
use futures::{StreamExt, stream};

use super::{Viewer, progress};
use crate::output::{Cell, Format, Sheet, printable, printable_lines};
use crate::walk::Walk;

/// Enough to keep every call slot busy, and few enough to hold while their tables are sorted.
const DATABASES_AT_ONCE: usize = 8;

impl Viewer {
    pub(super) async fn databases(&self, within: &Scope) -> Result<()> {
        let databases = self.walk(within).databases().await?;
        let mut sheet = Sheet::new(self.rows_format()?, ["catalog", "database"])?;
        for Database { name, .. } in databases {
            sheet.push(vec![
                Cell::text(name.catalog()),
                Cell::text(name.database()),
            ])?;
        }
        Ok(sheet.finish()?)
    }

    pub(super) async fn tables(&self, within: &Scope) -> Result<()> {
        self.sheet(
            within,
            &["kind", "format", "columns", "comment"],
            async |Description { table, .. }| {
                let kind = match table.object.kind {
                    ObjectKind::Table => "table",
                    ObjectKind::View => "view",
                    ObjectKind::MaterializedView => "materialized view",
                };
                let format = table
                    .object
                    .tags
                    .iter()
                    .find(|tag| tag.name == "format")
                    .map(|tag| &tag.value);
                let (columns, comment) = (
                    Cell::Count(table.columns.len() as u64),
                    Cell::maybe(table.object.comment.clone(), Cell::Text),
                );
                vec![vec![
                    Cell::text(kind),
                    Cell::maybe(format, Cell::text),
                    columns,
                    comment,
                ]]
            },
        )
        .await
    }

    pub(super) async fn columns(&self, within: &Scope) -> Result<()> {
        self.sheet(
            within,
            &["position", "column", "type", "comment"],
            async |Description { table, .. }| {
                let row = |(column, position): (athena_agent_model::Column, u64)| {
                    vec![
                        Cell::Count(position),
                        Cell::Text(column.name),
                        Cell::text(column.data_type),
                        Cell::maybe(column.comment, Cell::Text),
                    ]
                };
                table.columns.into_iter().zip(1..).map(row).collect()
            },
        )
        .await
    }

    pub(super) async fn metrics(&self, within: &Scope) -> Result<()> {
        self.sheet(
            within,
            &["row_count", "size_bytes", "updated_at"],
            async |Description { table, facts, .. }| {
                if !facts.has_storage() {
                    return Vec::new();
                }
                let (metrics, problem) = match self.scraper.measure(&table.name, &facts, None).await
                {
                    Ok(measured) => (measured.metrics, measured.problem),
                    Err(error) => (Metrics::default(), Some(error)),
                };
                problem
                    .iter()
                    .for_each(|error| self.problems.of_table(error));
                let Metrics {
                    row_count,
                    size_bytes,
                    updated_at,
                    ..
                } = metrics;
                vec![vec![
                    Cell::maybe(row_count, Cell::Count),
                    Cell::maybe(size_bytes, Cell::Bytes),
                    Cell::maybe(updated_at, Cell::Moment),
                ]]
            },
        )
        .await
    }

    pub(super) async fn constraints(&self, within: &Scope) -> Result<()> {
        self.sheet(
            within,
            &["type", "columns", "expression"],
            async |Description { table, .. }| {
                let row = |constraint: &athena_agent_model::Constraint| {
                    vec![
                        Cell::text(constraint.kind.label()),
                        Cell::Text(constraint.columns.join(", ")),
                        Cell::text(&constraint.expression),
                    ]
                };
                table.constraints.iter().map(row).collect()
            },
        )
        .await
    }

    pub(super) async fn definitions(&self, within: &Scope) -> Result<()> {
        if self.rows_format()? != Format::Table {
            return self
                .sheet(within, &["sql"], async |described| {
                    described
                        .table
                        .sql
                        .into_iter()
                        .map(|sql| vec![Cell::Text(sql)])
                        .collect()
                })
                .await;
        }
        let print = |name: TableName, table: Table| match table.sql {
            Some(sql) => writeln!(
                stdout(),
                "-- {}\n{};\n",
                printable(&name.to_string()),
                printable_lines(sql.trim_end())
            ),
            None => Ok(()),
        };
        self.each_table(within, async |described| described.table, print)
            .await
    }

    /// Reads each table with `read`, and gives the results to `take` in the order of their names.
    pub(super) async fn each_table<T>(
        &self,
        within: &Scope,
        read: impl AsyncFn(Description) -> T,
        mut take: impl FnMut(TableName, T) -> std::io::Result<()>,
    ) -> Result<()> {
        let walk = self.walk(within);
        let databases = walk.databases().await?;
        let bar = progress(databases.len(), "databases");
        let read_database = async |database: &Database| {
            let tables = walk.tables(std::slice::from_ref(database), &|_| None);
            let named =
                tables.map(async |described| (described.table.name.clone(), read(described).await));
            let mut tables: Vec<_> = named
                .buffer_unordered(self.scraper.settings().concurrency)
                .collect()
                .await;
            tables.sort_by(|a, b| a.0.cmp(&b.0));
            tables
        };
        let mut read = stream::iter(&databases)
            .map(read_database)
            .buffered(DATABASES_AT_ONCE);
        while let Some(tables) = read.next().await {
            bar.inc(1);
            bar.suspend(|| {
                tables
                    .into_iter()
                    .try_for_each(|(name, table)| take(name, table))
            })?;
        }
        Ok(())
    }

    async fn sheet(
        &self,
        within: &Scope,
        headers: &[&str],
        rows: impl AsyncFn(Description) -> Vec<Vec<Cell>>,
    ) -> Result<()> {
        let mut sheet = Sheet::new(
            self.rows_format()?,
            ["table"].iter().chain(headers).copied(),
        )?;
        let push = |name: TableName, rows: Vec<Vec<Cell>>| {
            rows.into_iter().try_for_each(|row| {
                sheet.push([Cell::text(&name)].into_iter().chain(row).collect())
            })
        };
        self.each_table(within, rows, push).await?;
        Ok(sheet.finish()?)
    }

    fn walk<'a>(&'a self, within: &'a Scope) -> Walk<'a> {
        Walk {
            scraper: &self.scraper,
            within,
            problems: &self.problems,
        }
    }
}
