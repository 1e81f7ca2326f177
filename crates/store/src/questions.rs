//! Reads that only questions about the past and about the whole catalog need.

use std::collections::BTreeSet;

use athena_agent_model::{LineageSource, Metrics, StatementSummary, TableName, Time};

use crate::encoding::{Blob, Key, Millis, digest};
use crate::retention::day_of;
use crate::{Error, LineageRecord, StatementId, Transaction};

/// One set of a table's numbers, and when it was seen to hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MetricsPeriod {
    /// The numbers.
    pub metrics: Metrics,
    /// When they were first measured.
    pub first_seen: Time,
    /// When the last cycle that still found them began.
    pub last_seen: Time,
}

impl Transaction<'_> {
    /// Gives `visit` the name of each table and view.
    pub fn each_table_name(&self, mut visit: impl FnMut(TableName)) -> Result<(), Error> {
        self.each_row("SELECT name FROM tables", [], |row| {
            visit(row.get::<_, Key<_>>(0)?.0);
            Ok(true)
        })
    }

    /// The tables that the last listing lacked, and that Glue has not confirmed to be gone.
    pub fn all_missing_tables(&self) -> Result<BTreeSet<TableName>, Error> {
        let sql = "SELECT name FROM tables WHERE missing_since IS NOT NULL";
        self.rows(sql, [], |row| Ok(row.get::<_, Key<_>>(0)?.0))
    }

    /// The tables that belong to another account or region, or to a federated source.
    pub fn foreign_tables(&self) -> Result<BTreeSet<TableName>, Error> {
        let sql = "SELECT name FROM tables WHERE is_foreign";
        self.rows(sql, [], |row| Ok(row.get::<_, Key<_>>(0)?.0))
    }

    /// Gives `visit` each statement that a query has had since the day of `since`, in the order of
    /// their ids, until it fails.
    ///
    /// This is several times as quick as asking for each by its id.
    pub fn each_statement(
        &self,
        since: Time,
        mut visit: impl FnMut(StatementId, StatementSummary) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut outcome = Ok(());
        let sql = "SELECT id, summary FROM statements WHERE last_day >= ?1 ORDER BY id";
        self.each_row(sql, [day_of(since)], |row| {
            outcome = visit(row.get(0)?, row.get::<_, Blob<_>>(1)?.0);
            Ok(outcome.is_ok())
        })?;
        outcome
    }

    /// When the oldest numbers that are kept of a table were first seen.
    pub fn first_measured_at(&self, name: &TableName) -> Result<Option<Time>, Error> {
        let sql = "SELECT at FROM past_metrics WHERE table_id = (SELECT id FROM tables WHERE name = ?1) ORDER BY at LIMIT 1";
        Ok(self.value::<Millis>(sql, [Key(name)])?.map(|at| at.0))
    }

    /// Each set of numbers that a table has had, oldest first. The last held at `measured_at`.
    pub fn metrics_periods(
        &self,
        name: &TableName,
        measured_at: Time,
    ) -> Result<Vec<MetricsPeriod>, Error> {
        let sql = "SELECT metrics, at, max(at, lead(coalesce(previous_cycle_at, 0), 1, ?2) OVER (ORDER BY at))
                   FROM past_metrics WHERE table_id = (SELECT id FROM tables WHERE name = ?1) ORDER BY at";
        self.rows(sql, (Key(name), Millis(measured_at)), |row| {
            Ok(MetricsPeriod {
                metrics: row.get::<_, Blob<_>>(0)?.0,
                first_seen: row.get::<_, Millis>(1)?.0,
                last_seen: row.get::<_, Millis>(2)?.0,
            })
        })
    }

    /// Each view that has since changed or gone, with each table that it read, as [`digest`]s of their names.
    pub fn past_view_inputs(&self) -> Result<Vec<(i64, i64)>, Error> {
        self.rows("SELECT view, input FROM past_view_inputs", [], |row| {
            Ok((row.get(0)?, row.get(1)?))
        })
    }

    /// Remembers what a view read until its edges were replaced, since past queries went through it.
    pub(crate) fn add_past_view_inputs(
        &mut self,
        replaced: &LineageRecord,
        until: Time,
    ) -> Result<(), Error> {
        if replaced.source != LineageSource::Views {
            return Ok(());
        }
        let view = digest(&replaced.lineage.downstream);
        for upstream in &replaced.lineage.upstreams {
            let values = (view, digest(&upstream.table), Millis(until));
            self.execute("REPLACE INTO past_view_inputs VALUES (?1, ?2, ?3)", values)?;
        }
        Ok(())
    }
}
