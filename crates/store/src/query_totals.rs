//! Running totals of the account's queries, which only ever grow.

use std::collections::BTreeMap;

use athena_agent_model::{QueryStatus, Time};
use serde::{Deserialize, Serialize};

use crate::encoding::Millis;
use crate::queries::Status;
use crate::{Error, Revision, Singleton, Transaction};

/// What some queries add up to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct QueryTotal {
    /// How many there were.
    pub queries: u64,
    /// The bytes that they read.
    pub scanned_bytes: u64,
    /// What those with a price cost.
    pub cost_usd: f64,
}

/// Totals by workgroup and status.
pub type QueryTotals = BTreeMap<String, BTreeMap<QueryStatus, QueryTotal>>;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct RunningTotals {
    /// Earlier queries are left out, so that reading a backlog does not look like a jump in spend.
    since: Option<Time>,
    counted_through: Revision,
    totals: QueryTotals,
}

impl Singleton for RunningTotals {
    const KEY: &'static str = "query totals";
}

impl Transaction<'_> {
    /// The totals of the queries that have finished since the `now` of the first call, for each
    /// workgroup that is being read.
    pub fn update_query_totals(&mut self, now: Time) -> Result<QueryTotals, Error> {
        let mut running = self.singleton::<RunningTotals>()?;
        let since = *running.since.get_or_insert(now);
        let sql =
            "SELECT workgroup, status, count(*), sum(scanned_bytes), total(cost_usd), max(revision)
                   FROM queries WHERE revision > ?1 AND +finished_at >= ?2 GROUP BY 1, 2";
        self.each_row(sql, (running.counted_through, Millis(since)), |row| {
            let of_workgroup = running.totals.entry(row.get(0)?).or_default();
            let total = of_workgroup.entry(row.get::<_, Status>(1)?.0).or_default();
            total.queries += row.get::<_, i64>(2)?.cast_unsigned();
            total.scanned_bytes += row.get::<_, i64>(3)?.cast_unsigned();
            total.cost_usd += row.get::<_, f64>(4)?;
            running.counted_through = running.counted_through.max(row.get(5)?);
            Ok(true)
        })?;
        let workgroups = self.history_windows()?;
        let of_workgroup = |name: String| {
            let totals = running.totals.get(&name).cloned().unwrap_or_default();
            (name, totals)
        };
        let totals = workgroups.into_keys().map(of_workgroup).collect();
        self.update_singleton(|stored| *stored = running)?;
        Ok(totals)
    }
}
