//! Writes what the store knows as one HTML page that works offline: spend, findings, changes and tables.
//!
//! All but the list of tables is plain HTML. The tables are JSON inside the page, which its script shows
//! a few at a time. Every other list has a limit, so only that JSON grows with the account.
//!
//! ```
//! use athena_agent_report::Report;
//! use athena_agent_store::{OpenFiles, Store};
//! use chrono::{TimeDelta, Utc};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let store = Store::temporary(&OpenFiles::default())?;
//! let last_month = Utc::now() - TimeDelta::days(30)..Utc::now();
//! let report = store.blocking_read(|store| Report::read(store, "lake", &last_month))?;
//! let mut page = Vec::new();
//! report.write_html(&mut page)?;
//! assert!(page.starts_with(b"<!doctype html>"));
//! # Ok(())
//! # }
//! ```

mod chart;
mod findings;
mod graph;
mod overview;
mod page;
mod spend;
mod tables;
mod text;

use athena_agent_insights::{Coverage, Period, changes, coverage};
use athena_agent_model::{Change, Time};
use athena_agent_store::{Error, Settings, Transaction};

use findings::FindingList;
pub use overview::OverviewWriter;
use spend::{Comparison, Spending};
use tables::TableList;

const MAX_CHANGES: usize = 200;

/// All that the page shows.
pub struct Report {
    connection: String,
    /// `ACCOUNT.REGION`.
    instance: Option<String>,
    made_at: Time,
    /// The period of the spend. It is as much of what was asked for as history is complete for.
    period: Period,
    is_complete: bool,
    coverage: Coverage,
    spending: Spending,
    comparison: Option<Comparison>,
    findings: FindingList,
    /// The newest changes.
    changes: Vec<Change>,
    has_older_changes: bool,
    tables: TableList,
}

impl Report {
    /// Reads the report of one connection. `asked` is the period to cover, and ends now.
    pub fn read(store: &Transaction<'_>, connection: &str, asked: &Period) -> Result<Self, Error> {
        let coverage = coverage(store)?;
        let complete = coverage.complete_part(asked);
        let is_complete = complete.is_some();
        let period = complete.unwrap_or_else(|| asked.clone());
        let mut tables = TableList::read(store, asked)?;

        // Laying the graphs out needs no store, so it runs beside the passes over history.
        let links = tables.read_links(store)?;
        let (graphs, answers) = std::thread::scope(|scope| {
            let graphs = scope.spawn(|| graph::draw_each(&links));
            let answers = Spending::read(store, &period).and_then(|spending| {
                let comparison = Comparison::read(store, &coverage, &period)?;
                Ok((
                    spending,
                    comparison,
                    athena_agent_insights::findings(store)?,
                ))
            });
            (graphs.join(), answers)
        });
        let (spending, comparison, findings) = answers?;
        tables.add_lineage(&links, graphs.map_err(|_| Error::Internal)?);
        tables.add_spend(&spending.usd_by_table);
        tables.add_findings(&findings.found);

        let mut changes = changes(store, asked.start, |_| true, MAX_CHANGES + 1)?;
        let has_older_changes = changes.len() > MAX_CHANGES;
        changes.truncate(MAX_CHANGES);
        Ok(Self {
            connection: connection.to_owned(),
            instance: store.singleton::<Settings>()?.instance,
            made_at: asked.end,
            period,
            is_complete,
            coverage,
            spending,
            comparison,
            findings: FindingList::of(findings),
            changes,
            has_older_changes,
            tables,
        })
    }

    /// What the page holds, in one line.
    pub fn summary(&self) -> String {
        format!(
            "{} for {} in {}, {}, {} and {}",
            text::total_usd(self.spending.total.usd),
            text::counted(self.spending.total.queries, "query", "queries"),
            text::span(&self.period),
            text::counted(self.findings.count, "finding", "findings"),
            self.change_count(),
            text::counted(self.tables.listed, "table or view", "tables and views"),
        )
    }

    fn change_count(&self) -> String {
        let over = if self.has_older_changes { "over " } else { "" };
        format!(
            "{over}{}",
            text::counted(self.changes.len() as u64, "change", "changes")
        )
    }
}
