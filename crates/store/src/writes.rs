//! Successful statements that changed a table, from which the lineage of writes is worked out.

use std::ops::Range;

use athena_agent_model::{DatabaseName, Lineage, TableName, Time, Upstream};
use rusqlite::Row;
use serde::{Deserialize, Serialize};

use crate::encoding::{Blob, Key, Millis, compress, digest, digest_bytes, encode};
use crate::retention::day_of;
use crate::{Error, Transaction};

const RECORD: &str = "SELECT w.id, at, t.content, o.content, destination IS NOT NULL
                      FROM writes w JOIN traces t ON t.id = trace LEFT JOIN traces o ON o.id = origins";

/// A write's row in one store.
pub type WriteId = i64;

/// What a statement did to its target. The store holds a variant's position, so a new one goes last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum WriteEffect {
    /// It added to its rows, or changed them.
    Fill,
    /// It made the table, with or without rows.
    Create,
    /// It gave this name to its one upstream table.
    Rename,
    /// It changed its columns.
    Alter,
    /// It dropped it.
    Drop,
}

/// What one statement says by itself, with tables under the names that it gives them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WriteTrace {
    /// The table that it changed.
    pub target: TableName,
    /// How.
    pub effect: WriteEffect,
    /// The tables that it read.
    pub upstreams: Vec<Upstream>,
    /// The columns of a table that it made, where they can be told.
    pub created_columns: Option<Vec<String>>,
    /// Its redacted text and default database, if it is not traced to the column. The text is empty
    /// where the scope withholds it.
    pub untraced: Option<(String, DatabaseName)>,
}

/// One stored write.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Write {
    /// Its row.
    pub id: WriteId,
    /// When it ended.
    pub at: Time,
    /// What it says by itself.
    pub trace: WriteTrace,
    /// The lasting tables that its rows came from, and the table that they went into.
    /// `None` until it has been resolved.
    pub origins: Option<Lineage>,
    /// Whether the table that its rows went into is a lasting one.
    pub is_lasting: bool,
}

/// What resolving a write found, beside its origins.
#[derive(Debug, Clone, Copy, Default)]
pub struct Resolution {
    /// Whether earlier writes no longer feed its destination.
    pub starts_afresh: bool,
    /// Whether some origins wait for more history. The write then counts as untraced.
    pub lacks_origins: bool,
}

impl Write {
    fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            id: row.get(0)?,
            at: row.get::<_, Millis>(1)?.0,
            trace: row.get::<_, Blob<_>>(2)?.0,
            origins: row.get::<_, Option<Blob<_>>>(3)?.map(|origins| origins.0),
            is_lasting: row.get(4)?,
        })
    }
}

fn digest_of_write(query_id: &str) -> i64 {
    digest(&("write", query_id))
}

impl Transaction<'_> {
    /// Stores a write as stale, unless that of this query is there. Tells whether it was new.
    pub fn add_write(
        &mut self,
        query_id: &str,
        at: Time,
        trace: &WriteTrace,
    ) -> Result<bool, Error> {
        let query = digest_of_write(query_id);
        let sql = "SELECT 1 FROM writes WHERE id = ?1";
        if self.row_by_digest(sql, query, |_| Ok(()))?.is_some() {
            return Ok(false);
        }
        let trace_id = self.put_trace(trace, at)?;
        let sql = "INSERT INTO writes (digest, at, target, starts_afresh, trace, is_stale) VALUES (?1, ?2, ?3, ?4, ?5, 1)";
        let is_new_table = matches!(trace.effect, WriteEffect::Create | WriteEffect::Rename);
        let values = (
            query,
            Millis(at),
            digest(&trace.target),
            is_new_table,
            trace_id,
        );
        self.execute(sql, values)?;
        self.index_new_row(query);
        Ok(true)
    }

    /// Stores what a write has been resolved to, and clears its mark.
    pub fn resolve_write(&mut self, write: &Write, resolution: Resolution) -> Result<(), Error> {
        self.add_sources(write)?;
        let trace = self.put_trace(&write.trace, write.at)?;
        let origins = write
            .origins
            .as_ref()
            .map(|origins| self.put_trace(origins, write.at))
            .transpose()?;
        let destination = write
            .origins
            .as_ref()
            .filter(|_| write.is_lasting)
            .map(|origins| digest(&origins.downstream));
        let sql =
            "UPDATE writes SET (trace, origins, destination, starts_afresh, is_untraced, is_stale)
                   = (?2, ?3, ?4, ?5, ?6, 0) WHERE id = ?1";
        let is_untraced = write.trace.untraced.is_some() || resolution.lacks_origins;
        let values = (
            write.id,
            trace,
            origins,
            destination,
            resolution.starts_afresh,
            is_untraced,
        );
        self.execute(sql, values).map(drop)
    }

    /// Each row lands on a page of its own. So they are added when writes are resolved, many in one
    /// transaction, and not with each page of history.
    fn add_sources(&mut self, write: &Write) -> Result<(), Error> {
        let swap_target = write.trace.target.dbt_swap_target();
        let upstreams = write.trace.upstreams.iter().map(|upstream| &upstream.table);
        for source in upstreams.chain(&swap_target) {
            self.execute(
                "INSERT OR IGNORE INTO write_sources VALUES (?1, ?2, ?3)",
                (digest(source), Millis(write.at), write.id),
            )?;
        }
        Ok(())
    }

    fn put_trace(&mut self, content: &impl Serialize, at: Time) -> Result<i64, Error> {
        let encoded = encode(content);
        let digest = digest_bytes(&[b"trace", &encoded]);
        let day = day_of(at);
        if let Some(id) = self.use_shared_row("traces", digest, day)? {
            return Ok(id);
        }
        let values = (digest, day, compress(&encoded));
        self.execute("INSERT INTO traces VALUES (NULL, ?1, ?2, ?3)", values)?;
        Ok(self.index_new_row(digest))
    }

    /// The write that a query made, if it made one.
    pub fn write_of(&self, query_id: &str) -> Result<Option<Write>, Error> {
        self.row_by_digest(
            &format!("{RECORD} WHERE w.id = ?1"),
            digest_of_write(query_id),
            Write::read,
        )
    }

    /// The earliest write that must be resolved again.
    pub fn first_stale_write(&self) -> Result<Option<Write>, Error> {
        self.row(
            &format!("{RECORD} WHERE is_stale ORDER BY at LIMIT 1"),
            [],
            Write::read,
        )
    }

    /// A page of the writes that follow the row `after`.
    pub fn writes_by_id(&self, after: WriteId) -> Result<Vec<Write>, Error> {
        self.page(
            &format!("{RECORD} WHERE w.id > ?1 ORDER BY w.id"),
            [after],
            Write::read,
        )
    }

    /// Gives `visit` the writes into `target` during `period`, latest first, until it returns false.
    pub fn each_write_into(
        &self,
        target: &TableName,
        period: Range<Time>,
        mut visit: impl FnMut(Write) -> bool,
    ) -> Result<(), Error> {
        let sql = format!("{RECORD} WHERE target = ?1 AND at >= ?2 AND at < ?3 ORDER BY at DESC");
        let values = (digest(target), Millis(period.start), Millis(period.end));
        self.each_row(&sql, values, |row| Ok(visit(Write::read(row)?)))
    }

    /// Whether some resolved write in `period` read `source`.
    pub fn has_reader(&self, source: &TableName, period: Range<Time>) -> Result<bool, Error> {
        let sql = "SELECT 1 FROM write_sources WHERE source = ?1 AND at >= ?2 AND at < ?3";
        let values = (digest(source), Millis(period.start), Millis(period.end));
        Ok(self.value::<bool>(sql, values)?.is_some())
    }

    /// When `target` was next made anew after `after`.
    pub fn next_fresh_start(&self, target: &TableName, after: Time) -> Result<Option<Time>, Error> {
        let sql = "SELECT at FROM writes WHERE target = ?1 AND at > ?2 AND starts_afresh ORDER BY at LIMIT 1";
        Ok(self
            .value::<Millis>(sql, (digest(target), Millis(after)))?
            .map(|at| at.0))
    }

    /// The distinct origins of the writes that still feed a lasting table, each with its latest time.
    pub fn origins_of(
        &self,
        destination: &TableName,
        since: Time,
    ) -> Result<Vec<(Lineage, Time)>, Error> {
        let sql = "SELECT content, last_at FROM traces JOIN (
                       SELECT origins, max(at) AS last_at FROM writes
                       WHERE destination = ?1 AND at >= max(?2, ifnull(
                           (SELECT max(at) FROM writes WHERE destination = ?1 AND starts_afresh), 0))
                       GROUP BY origins
                   ) ON id = origins";
        self.rows(sql, (digest(destination), Millis(since)), |row| {
            Ok((row.get::<_, Blob<_>>(0)?.0, row.get::<_, Millis>(1)?.0))
        })
    }

    /// Whether any write is stored.
    pub fn has_writes(&self) -> Result<bool, Error> {
        Ok(self.value::<bool>("SELECT 1 FROM writes", [])?.is_some())
    }

    /// Marks the writes that read `source` during `period` to be resolved again.
    pub fn mark_readers_stale(
        &mut self,
        source: &TableName,
        period: Range<Time>,
    ) -> Result<(), Error> {
        let sql = "UPDATE writes SET is_stale = 1 WHERE NOT is_stale
                   AND id IN (SELECT write FROM write_sources WHERE source = ?1 AND at >= ?2 AND at < ?3)";
        self.execute(
            sql,
            (digest(source), Millis(period.start), Millis(period.end)),
        )
        .map(drop)
    }

    /// Marks every write to be resolved again.
    pub fn mark_all_writes_stale(&mut self) -> Result<(), Error> {
        self.execute("UPDATE writes SET is_stale = 1 WHERE NOT is_stale", [])
            .map(drop)
    }

    /// Marks the writes since `since` that are not traced to the column to be resolved again.
    pub fn mark_untraced_writes_stale(&mut self, since: Time) -> Result<(), Error> {
        let sql = "UPDATE writes SET is_stale = 1 WHERE is_untraced AND at >= ?1 AND NOT is_stale";
        self.execute(sql, [Millis(since)]).map(drop)
    }

    /// Marks every write that reads or changes a table to be resolved again, and the edges from it to be
    /// worked out again. Those may come from writes that read it only through a short-lived table.
    pub fn mark_writes_stale(&mut self, table: &TableName) -> Result<(), Error> {
        // Lineage passes through a short-lived table whether or not it still exists.
        if table.is_short_lived() {
            return Ok(());
        }
        self.mark_readers_stale(table, Time::MIN_UTC..Time::MAX_UTC)?;
        self.execute(
            "INSERT OR IGNORE INTO stale_lineage SELECT name FROM lineage_upstreams WHERE upstream = ?1 AND source",
            [digest(table)],
        )?;
        self.execute(
            "UPDATE writes SET is_stale = 1 WHERE target = ?1 AND NOT is_stale",
            [digest(table)],
        )
        .map(drop)
    }

    /// Replaces what a write says, and marks it to be resolved again. `None` deletes it.
    /// Call [`Self::remove_unused_traces`] afterwards.
    pub fn replace_write(
        &mut self,
        write: &Write,
        trace: Option<&WriteTrace>,
    ) -> Result<(), Error> {
        match trace {
            Some(trace) => {
                let trace = self.put_trace(trace, write.at)?;
                let sql = "UPDATE writes SET (trace, origins, destination, is_stale) = (?2, NULL, NULL, 1) WHERE id = ?1";
                self.execute(sql, [write.id, trace])
            }
            None => self.execute("DELETE FROM writes WHERE id = ?1", [write.id]),
        }
        .map(drop)
    }

    /// Deletes the traces that no write has any more.
    pub fn remove_unused_traces(&mut self) -> Result<(), Error> {
        self.execute(
            "DELETE FROM write_sources WHERE write NOT IN (SELECT id FROM writes)",
            [],
        )?;
        let sql = "DELETE FROM traces WHERE id NOT IN (SELECT trace FROM writes UNION SELECT ifnull(origins, 0) FROM writes)";
        self.execute(sql, []).map(drop)
    }

    /// Records that a table's edges must be worked out again from its writes.
    pub fn mark_lineage_stale(&mut self, table: &TableName) -> Result<(), Error> {
        self.execute(
            "INSERT OR IGNORE INTO stale_lineage VALUES (?1)",
            [Key(table)],
        )
        .map(drop)
    }

    /// Removes the mark from some tables, and gives them.
    pub fn take_stale_lineage(&mut self, limit: u32) -> Result<Vec<TableName>, Error> {
        let sql = "DELETE FROM stale_lineage WHERE name IN (SELECT name FROM stale_lineage LIMIT ?1) RETURNING name";
        self.rows(sql, [limit], |row| Ok(row.get::<_, Key<_>>(0)?.0))
    }
}
