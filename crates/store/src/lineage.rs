//! The current edges into each table and view.

use std::collections::BTreeSet;

use athena_agent_model::{Lineage, LineageSource, TableName, Time, Upstream};
use rusqlite::Row;

use crate::encoding::{Blob, Key, Millis, digest, key_after};
use crate::{Error, HistoryStatus, Page, Revision, Transaction};

const RECORD: &str = "SELECT source, name, edges, changed_at, revision FROM lineage";

/// Every edge into one table or view, from one source.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LineageRecord {
    /// Where the edges were learned.
    pub source: LineageSource,
    /// The edges. If there are none, the last were withdrawn.
    pub lineage: Lineage,
    /// Which of their ends are views.
    pub views: BTreeSet<TableName>,
    /// When they last changed.
    pub changed_at: Time,
}

impl LineageRecord {
    fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        let Blob::<(Vec<Upstream>, BTreeSet<TableName>)>((upstreams, views)) = row.get(2)?;
        let is_history: bool = row.get(0)?;
        Ok(Self {
            source: if is_history {
                LineageSource::History
            } else {
                LineageSource::Views
            },
            lineage: Lineage {
                downstream: row.get::<_, Key<_>>(1)?.0,
                upstreams,
            },
            views,
            changed_at: row.get::<_, Millis>(3)?.0,
        })
    }
}

fn code(source: LineageSource) -> bool {
    source == LineageSource::History
}

impl Transaction<'_> {
    /// The edges into one table from one source.
    pub fn lineage_of(
        &self,
        source: LineageSource,
        name: &TableName,
    ) -> Result<Option<LineageRecord>, Error> {
        self.row(
            &format!("{RECORD} WHERE source = ?1 AND name = ?2"),
            (code(source), Key(name)),
            LineageRecord::read,
        )
    }

    /// The records that have an edge from `upstream`.
    pub fn lineage_from(&self, upstream: &TableName) -> Result<Vec<LineageRecord>, Error> {
        let sql = format!(
            "{RECORD} WHERE (source, name) IN (SELECT source, name FROM lineage_upstreams WHERE upstream = ?1)"
        );
        self.rows(&sql, [digest(upstream)], LineageRecord::read)
    }

    /// A page of the tables that have edges from `source`, and whose names follow `after`.
    pub fn lineage_by_name(
        &self,
        source: LineageSource,
        after: Option<&TableName>,
    ) -> Result<Vec<LineageRecord>, Error> {
        let sql =
            format!("{RECORD} WHERE source = ?1 AND name > ?2 AND NOT is_empty ORDER BY name");
        self.page(
            &sql,
            (code(source), Key(&key_after(after))),
            LineageRecord::read,
        )
    }

    /// A page of the records that last changed after `after`, and no later than `through`.
    pub fn lineage_by_revision(
        &self,
        source: LineageSource,
        after: Revision,
        through: Revision,
    ) -> Result<Page<LineageRecord>, Error> {
        let sql = format!(
            "{RECORD} WHERE source = ?1 AND revision > ?2 AND revision <= ?3 ORDER BY revision"
        );
        self.page(&sql, (code(source), after, through), |row| {
            Ok((row.get(4)?, LineageRecord::read(row)?))
        })
    }

    /// Stores a table's edges. They get a new revision only if they differ from the last.
    ///
    /// `oldest_at` is when the edge that will expire first was last seen.
    pub fn put_lineage(
        &mut self,
        record: &LineageRecord,
        oldest_at: Option<Time>,
    ) -> Result<(), Error> {
        let Lineage {
            downstream,
            upstreams,
        } = &record.lineage;
        let source = code(record.source);
        let oldest_at = oldest_at.map(Millis);
        let last = self.lineage_of(record.source, downstream)?;
        let is_unchanged = match &last {
            Some(last) => {
                last.lineage == record.lineage
                    && (upstreams.is_empty() || last.views == record.views)
            }
            None => upstreams.is_empty(),
        };
        if is_unchanged {
            let sql = "UPDATE lineage SET oldest_at = ?3 WHERE source = ?1 AND name = ?2 AND oldest_at IS NOT ?3";
            return self
                .execute(sql, (source, Key(downstream), oldest_at))
                .map(drop);
        }
        if let Some(last) = &last {
            self.unindex_upstreams(last)?;
            self.add_past_view_inputs(last, record.changed_at)?;
        }
        for upstream in upstreams {
            let values = (digest(&upstream.table), source, Key(downstream));
            self.execute(
                "INSERT OR IGNORE INTO lineage_upstreams VALUES (?1, ?2, ?3)",
                values,
            )?;
        }
        if record.source == LineageSource::Views {
            // A destination may send a view together with its edges, which can change without it:
            // when a table that it reads is first listed, say.
            let values = (Key(downstream), self.next_revision()?);
            self.execute("UPDATE tables SET revision = ?2 WHERE name = ?1", values)?;
        }
        let values = (
            source,
            Key(downstream),
            self.next_revision()?,
            Millis(record.changed_at),
            upstreams.is_empty(),
            oldest_at,
            Blob((upstreams, &record.views)),
        );
        self.execute(
            "REPLACE INTO lineage VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
            values,
        )
        .map(drop)
    }

    /// Deletes a table's edges and leaves no record of that, for a table that must not be named any more.
    pub fn forget_lineage(&mut self, record: &LineageRecord) -> Result<(), Error> {
        self.unindex_upstreams(record)?;
        let values = (code(record.source), Key(&record.lineage.downstream));
        self.execute(
            "DELETE FROM lineage WHERE source = ?1 AND name = ?2",
            values,
        )?;
        let revision = self.next_revision()?;
        self.update_singleton(|status: &mut HistoryStatus| {
            status.withdrawals_forgotten_through = revision
        })
    }

    /// Marks as stale each table with an edge that was last seen before `cutoff`.
    pub fn mark_old_lineage_stale(&mut self, cutoff: Time) -> Result<(), Error> {
        let sql =
            "INSERT OR IGNORE INTO stale_lineage SELECT name FROM lineage WHERE oldest_at < ?1";
        self.execute(sql, [Millis(cutoff)]).map(drop)
    }

    /// Marks as stale each table that has or had edges from writes.
    pub fn mark_all_lineage_stale(&mut self) -> Result<(), Error> {
        self.execute(
            "INSERT OR IGNORE INTO stale_lineage SELECT name FROM lineage WHERE source",
            [],
        )
        .map(drop)
    }

    fn unindex_upstreams(&mut self, record: &LineageRecord) -> Result<(), Error> {
        for upstream in &record.lineage.upstreams {
            let values = (
                digest(&upstream.table),
                code(record.source),
                Key(&record.lineage.downstream),
            );
            self.execute(
                "DELETE FROM lineage_upstreams WHERE (upstream, source, name) = (?1, ?2, ?3)",
                values,
            )?;
        }
        Ok(())
    }
}
