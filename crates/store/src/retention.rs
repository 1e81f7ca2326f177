//! Deletes history once it is older than it is kept for.

use athena_agent_model::Time;

use crate::encoding::Millis;
use crate::{Error, HistoryStatus, Revision, Transaction};

/// Rows that are shared by many queries note only the day of the last, so that most uses write nothing.
pub(crate) fn day_of(time: Time) -> i64 {
    time.timestamp().div_euclid(86_400)
}

/// The last revisions that every destination has had.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Delivered {
    /// Among queries.
    pub queries: Revision,
    /// Among changes.
    pub changes: Revision,
}

impl Transaction<'_> {
    /// Deletes the queries, numbers and changes from before `cutoff`, and the writes from before
    /// `writes_cutoff`, which must be no later. What has not been `delivered` lasts as long as
    /// writes do. SQLite uses the freed pages again, so the file stops growing.
    pub fn prune(
        &mut self,
        cutoff: Time,
        writes_cutoff: Time,
        delivered: Delivered,
    ) -> Result<(), Error> {
        let sql =
            "DELETE FROM queries WHERE finished_at < ?1 AND (revision <= ?3 OR finished_at < ?2)";
        let deleted_queries = self.execute(
            sql,
            (Millis(cutoff), Millis(writes_cutoff), delivered.queries),
        )?;
        let oldest = self
            .value::<Option<Millis>>("SELECT min(finished_at) FROM queries", [])?
            .flatten();
        let first_day = oldest.map_or(i64::MAX, |oldest| day_of(oldest.0));
        let sql = "DELETE FROM changes WHERE at < ?1 AND (revision <= ?3 OR at < ?2)";
        self.execute(
            sql,
            (Millis(cutoff), Millis(writes_cutoff), delivered.changes),
        )?;
        let sql = "DELETE FROM past_metrics WHERE at < ?1
                   AND at IS NOT (SELECT changed_at FROM measurements m WHERE m.table_id = past_metrics.table_id)";
        self.execute(sql, [Millis(cutoff)])?;
        for sql in [
            "DELETE FROM history_progress WHERE at < ?1",
            "DELETE FROM unconfirmed_drops WHERE at < ?1",
            "DELETE FROM writes WHERE at < ?1",
            "DELETE FROM write_sources WHERE at < ?1",
            "DELETE FROM past_columns WHERE until < ?1",
            "DELETE FROM past_view_inputs WHERE until < ?1",
            "DELETE FROM lookups WHERE at < ?1 AND NOT is_found",
        ] {
            self.execute(sql, [Millis(writes_cutoff)])?;
        }
        self.execute("DELETE FROM statements WHERE last_day < ?1", [first_day])?;
        self.execute(
            "DELETE FROM traces WHERE last_day < ?1",
            [day_of(writes_cutoff)],
        )?;

        let sql = "DELETE FROM lineage WHERE is_empty AND changed_at < ?1 RETURNING revision";
        let withdrawals: Vec<Revision> =
            self.rows(sql, [Millis(writes_cutoff)], |row| row.get(0))?;
        let last = withdrawals.into_iter().max().unwrap_or_default();
        self.update_singleton(|status: &mut HistoryStatus| {
            status.withdrawals_forgotten_through = status.withdrawals_forgotten_through.max(last);
            status.changes_deleted_before = status.changes_deleted_before.max(Some(cutoff));
            if deleted_queries > 0 {
                status.queries_lost_before = status.queries_lost_before.max(Some(cutoff));
            }
        })
    }
}
