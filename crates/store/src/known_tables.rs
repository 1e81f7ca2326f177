//! What is known of a table that some SQL names: from the last listing, or from asking Glue since.

use std::sync::Arc;

use athena_agent_model::{Column, DatabaseName, TableName, Time};
use serde::{Deserialize, Serialize};

use crate::encoding::{Blob, Key, Millis, key_range};
use crate::{Error, Transaction};

/// What Glue said when it was asked for one table.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lookup {
    /// It exists.
    Found(TableShape),
    /// It does not.
    Missing,
    /// Glue would not tell.
    Refused,
}

/// As much of a table as lineage needs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableShape {
    /// Whether it is a view.
    pub is_view: bool,
    /// Its columns. Empty if they are not known.
    pub columns: Arc<[Column]>,
    /// The time from which it is known to have had exactly these columns.
    pub columns_since: Time,
}

/// The latest that is known of one table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KnownTable {
    /// What Glue said.
    pub answer: Lookup,
    /// It was asked no earlier than this.
    pub as_of: Time,
}

impl TableShape {
    /// Whether lineage would be the same with either: their kinds and the names of their columns agree.
    pub fn is_like(&self, other: &Self) -> bool {
        let names = self.columns.iter().map(|column| &column.name);
        self.is_view == other.is_view && names.eq(other.columns.iter().map(|column| &column.name))
    }
}

impl Lookup {
    /// The table's shape, if it exists.
    pub fn shape(&self) -> Option<&TableShape> {
        match self {
            Self::Found(shape) => Some(shape),
            Self::Missing | Self::Refused => None,
        }
    }
}

impl Transaction<'_> {
    /// The latest that is known of a table. `None` if it was neither listed nor looked up.
    pub fn known_table(&self, name: &TableName) -> Result<Option<KnownTable>, Error> {
        if let Some(known) = self.looked_up_table(name)? {
            return Ok(Some(known));
        }
        let listed_at = self.database(name.parent())?.listed_at;
        Ok(match self.listed_shape(name)? {
            Some(shape) => Some(KnownTable {
                as_of: listed_at.unwrap_or_default().max(shape.columns_since),
                answer: Lookup::Found(shape),
            }),
            None => listed_at.map(|as_of| KnownTable {
                answer: Lookup::Missing,
                as_of,
            }),
        })
    }

    /// A table's shape in the last listing.
    pub fn listed_shape(&self, name: &TableName) -> Result<Option<TableShape>, Error> {
        let sql = "SELECT is_view, definition, columns_since FROM tables WHERE name = ?1";
        self.row(sql, [Key(name)], |row| {
            Ok(TableShape {
                is_view: row.get(0)?,
                // A definition starts with its columns, and the rest need not be decoded.
                columns: row.get::<_, Blob<Vec<Column>>>(1)?.0.into(),
                columns_since: row.get::<_, Millis>(2)?.0,
            })
        })
    }

    /// What Glue said of a table since its database was last listed.
    pub fn looked_up_table(&self, name: &TableName) -> Result<Option<KnownTable>, Error> {
        self.row(
            "SELECT answer, at FROM lookups WHERE name = ?1",
            [Key(name)],
            |row| {
                Ok(KnownTable {
                    answer: row.get::<_, Blob<_>>(0)?.0,
                    as_of: row.get::<_, Millis>(1)?.0,
                })
            },
        )
    }

    /// Keeps what Glue said of a table.
    pub fn put_lookup(&mut self, name: &TableName, known: &KnownTable) -> Result<(), Error> {
        let is_found = (known.answer != Lookup::Refused).then(|| known.answer != Lookup::Missing);
        let values = (
            Key(name),
            Millis(known.as_of),
            is_found,
            Blob(&known.answer),
        );
        self.execute("REPLACE INTO lookups VALUES (?1, ?2, ?3, ?4)", values)
            .map(drop)
    }

    /// Removes a database's lookups from before a listing, and gives them.
    pub fn take_lookups(
        &mut self,
        database: &DatabaseName,
        before: Time,
    ) -> Result<Vec<(TableName, Lookup)>, Error> {
        let (first, end) = key_range(database);
        let sql =
            "DELETE FROM lookups WHERE name >= ?1 AND name < ?2 AND at < ?3 RETURNING name, answer";
        self.rows(sql, (first, end, Millis(before)), |row| {
            Ok((row.get::<_, Key<_>>(0)?.0, row.get::<_, Blob<_>>(1)?.0))
        })
    }

    /// The tables that lookups found before `found_before`, or were refused before `refused_before`.
    pub fn old_lookups(
        &self,
        found_before: Time,
        refused_before: Time,
        limit: u32,
    ) -> Result<Vec<TableName>, Error> {
        let sql = "SELECT name FROM lookups WHERE is_found AND at < ?1 OR is_found IS NULL AND at < ?2 ORDER BY at LIMIT ?3";
        self.rows(
            sql,
            (Millis(found_before), Millis(refused_before), limit),
            |row| Ok(row.get::<_, Key<_>>(0)?.0),
        )
    }

    /// Forgets what Glue said of a table, as a listing has told more.
    pub fn remove_lookup(&mut self, name: &TableName) -> Result<(), Error> {
        self.execute("DELETE FROM lookups WHERE name = ?1", [Key(name)])
            .map(drop)
    }

    /// Keeps the columns that a table had until it changed or was dropped, some time after `until`.
    pub fn add_past_columns(
        &mut self,
        name: &TableName,
        shape: &TableShape,
        until: Time,
    ) -> Result<(), Error> {
        let values = (
            Key(name),
            Millis(shape.columns_since),
            Millis(until),
            Blob(&shape.columns),
        );
        self.execute("INSERT INTO past_columns VALUES (?1, ?2, ?3, ?4)", values)
            .map(drop)
    }

    /// The columns that a table is known to have had at `at`, and has no more.
    pub fn past_columns(&self, name: &TableName, at: Time) -> Result<Option<Arc<[Column]>>, Error> {
        let sql =
            "SELECT columns FROM past_columns WHERE name = ?1 AND until >= ?2 AND since <= ?2";
        Ok(self
            .value::<Blob<_>>(sql, (Key(name), Millis(at)))?
            .map(|columns| columns.0))
    }

    /// Forgets the lookups and past columns of each table for which `is_kept` is false.
    pub fn retain_known_tables(
        &mut self,
        is_kept: impl Fn(&Self, &TableName) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        let sql = "SELECT name FROM lookups UNION SELECT name FROM past_columns";
        let names: Vec<TableName> = self.rows(sql, [], |row| Ok(row.get::<_, Key<_>>(0)?.0))?;
        for name in &names {
            if !is_kept(self, name)? {
                self.remove_lookup(name)?;
                self.execute("DELETE FROM past_columns WHERE name = ?1", [Key(name)])?;
            }
        }
        Ok(())
    }
}
