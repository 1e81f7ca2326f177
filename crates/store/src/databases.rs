//! Databases, and the resource links among databases and tables.

use std::collections::BTreeMap;

use athena_agent_model::{DatabaseName, TableName, Time};
use rusqlite::Row;

use crate::encoding::{Key, Millis};
use crate::{Error, Transaction};

/// What listings have shown of one database.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct DatabaseState {
    /// When the last listing that reached its end began.
    pub listed_at: Option<Time>,
    /// Since when it has been denied or hidden.
    pub unreadable_since: Option<Time>,
}

impl DatabaseState {
    fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        let time = |index| {
            row.get::<_, Option<Millis>>(index)
                .map(|at| at.map(|at| at.0))
        };
        Ok(Self {
            listed_at: time(0)?,
            unreadable_since: time(1)?,
        })
    }
}

impl Transaction<'_> {
    /// Every database that a listing has met, and that is not known to be gone.
    pub fn databases(&self) -> Result<BTreeMap<DatabaseName, DatabaseState>, Error> {
        self.rows(
            "SELECT listed_at, unreadable_since, name FROM databases",
            [],
            |row| Ok((row.get::<_, Key<_>>(2)?.0, DatabaseState::read(row)?)),
        )
    }

    /// One database's state. It is the default if the database is not known.
    pub fn database(&self, name: &DatabaseName) -> Result<DatabaseState, Error> {
        let sql = "SELECT listed_at, unreadable_since FROM databases WHERE name = ?1";
        Ok(self
            .row(sql, [Key(name)], DatabaseState::read)?
            .unwrap_or_default())
    }

    /// Sets a database's state.
    pub fn put_database(&mut self, name: &DatabaseName, state: DatabaseState) -> Result<(), Error> {
        let values = (
            Key(name),
            state.listed_at.map(Millis),
            state.unreadable_since.map(Millis),
        );
        self.execute("REPLACE INTO databases VALUES (?1, ?2, ?3)", values)
            .map(drop)
    }

    /// Forgets a database. Remove its tables first.
    pub fn remove_database(&mut self, name: &DatabaseName) -> Result<(), Error> {
        self.execute("DELETE FROM databases WHERE name = ?1", [Key(name)])
            .map(drop)
    }

    /// Each database that is a resource link, with its target.
    pub fn database_links(&self) -> Result<BTreeMap<DatabaseName, DatabaseName>, Error> {
        self.rows("SELECT name, target FROM database_links", [], |row| {
            Ok((row.get::<_, Key<_>>(0)?.0, row.get::<_, Key<_>>(1)?.0))
        })
    }

    /// Records what a database links to. `None` says that it is no link.
    pub fn set_database_link(
        &mut self,
        name: &DatabaseName,
        target: Option<&DatabaseName>,
    ) -> Result<(), Error> {
        match target {
            Some(target) => {
                let sql = "INSERT INTO database_links VALUES (?1, ?2) ON CONFLICT DO UPDATE SET target = ?2 WHERE target != ?2";
                self.execute(sql, [Key(name), Key(target)])
            }
            None => self.execute("DELETE FROM database_links WHERE name = ?1", [Key(name)]),
        }
        .map(drop)
    }

    /// Each table that is a resource link, with its target.
    pub fn table_links(&self) -> Result<BTreeMap<TableName, TableName>, Error> {
        self.rows("SELECT name, target FROM table_links", [], |row| {
            Ok((row.get::<_, Key<_>>(0)?.0, row.get::<_, Key<_>>(1)?.0))
        })
    }

    /// The table that a resource link stands for.
    pub fn table_link(&self, name: &TableName) -> Result<Option<TableName>, Error> {
        let target = self.value::<Key<_>>(
            "SELECT target FROM table_links WHERE name = ?1",
            [Key(name)],
        )?;
        Ok(target.map(|target| target.0))
    }

    /// Records what a table links to. `None` says that it is no link.
    ///
    /// A link that has been dropped stays noted, since past queries went through it.
    pub fn set_table_link(
        &mut self,
        name: &TableName,
        target: Option<&TableName>,
    ) -> Result<(), Error> {
        match target {
            Some(target) => {
                let sql = "INSERT INTO table_links VALUES (?1, ?2) ON CONFLICT DO UPDATE SET target = ?2 WHERE target != ?2";
                self.execute(sql, [Key(name), Key(target)])
            }
            None => self.execute("DELETE FROM table_links WHERE name = ?1", [Key(name)]),
        }
        .map(drop)
    }
}
