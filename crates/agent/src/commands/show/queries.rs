//! `show queries`, and the pass over history that `costs` shares with it.

use anyhow::Result;
use athena_agent_engine::Cycle;
use athena_agent_model::{Query, Time};
use athena_agent_store::QueryFilter;
use itertools::Itertools;

use super::Viewer;
use crate::cli::Since;
use crate::output::{Cell, Format, Sheet};

const SQL_WIDTH: usize = 80;

impl Viewer<'_> {
    pub(super) async fn queries(&self, since: Since) -> Result<()> {
        let format = self.rows_format()?;
        let headers = [
            "id",
            "finished_at",
            "workgroup",
            "status",
            "kind",
            "scanned_bytes",
            "cost_usd",
            "sql",
        ];
        let mut sheet = Sheet::new(format, headers)?;
        self.each_query(since, |query| {
            sheet.push(vec![
                Cell::text(&query.id),
                Cell::Moment(query.finished_at),
                Cell::text(&query.workgroup),
                Cell::text(query.status.label()),
                Cell::text(&query.statement.kind),
                Cell::Bytes(query.scanned_bytes),
                Cell::maybe(query.cost_usd, Cell::Dollars),
                Cell::Text(if format == Format::Table {
                    one_line(&query.sql)
                } else {
                    query.sql
                }),
            ])
        })
        .await?;
        Ok(sheet.finish()?)
    }

    /// Gives `visit` each finished query, newest first.
    pub(super) async fn each_query(
        &self,
        since: Since,
        mut visit: impl FnMut(Query) -> std::io::Result<()>,
    ) -> Result<()> {
        let open = self
            .store_opener()
            .open(&[Cycle::QueryLogs], since.since)
            .await?;
        let filter = QueryFilter {
            since: open.since,
            until: Time::MAX_UTC,
        };
        let mut outcome = Ok(());
        open.store.blocking_read(|store| {
            store.each_query(&filter, |query| {
                outcome = visit(query);
                outcome.is_ok()
            })
        })?;
        Ok(outcome?)
    }
}

/// The start of a statement, to fit a table's row.
pub(super) fn one_line(sql: &str) -> String {
    let line = sql.split_whitespace().take(SQL_WIDTH).join(" ");
    match line.char_indices().nth(SQL_WIDTH) {
        Some((cut, _)) => format!("{}…", &line[..cut]),
        None => line,
    }
}
