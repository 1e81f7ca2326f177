//! The tables that a listing has lost, and that Glue has not confirmed to be gone.

use athena_agent_model::{DatabaseName, TableName, Time};

use crate::encoding::{Key, Millis, digest, key_range};
use crate::{Error, TableId, Transaction};

impl Transaction<'_> {
    /// The databases of which a table is stored, whether or not their listing ever ended.
    pub fn databases_with_tables(&self) -> Result<Vec<DatabaseName>, Error> {
        let sql = "SELECT name FROM tables WHERE name >= ?1 ORDER BY name LIMIT 1";
        let mut databases = Vec::new();
        let mut from = String::new();
        while let Some(Key(first)) = self.value::<Key<TableName>>(sql, [&from])? {
            from = key_range(first.parent()).1;
            databases.push(first.parent().clone());
        }
        Ok(databases)
    }

    /// A database's tables other than `seen`, which must be sorted.
    pub fn tables_except(
        &self,
        database: &DatabaseName,
        seen: &[TableId],
    ) -> Result<Vec<TableName>, Error> {
        let mut names = Vec::new();
        let sql = "SELECT id, name FROM tables WHERE name >= ?1 AND name < ?2";
        self.each_row(sql, key_range(database), |row| {
            if seen.binary_search(&row.get(0)?).is_err() {
                names.push(row.get::<_, Key<_>>(1)?.0);
            }
            Ok(true)
        })?;
        Ok(names)
    }

    /// Records that a listing lacked the table, unless an earlier one did too.
    pub fn mark_missing(&mut self, name: &TableName, now: Time) -> Result<(), Error> {
        let sql = "UPDATE tables SET missing_since = ?2 WHERE name = ?1 AND missing_since IS NULL";
        self.execute(sql, (Key(name), Millis(now))).map(drop)
    }

    /// A database's tables that listings have lacked since before `cutoff`.
    pub fn missing_tables(
        &self,
        database: &DatabaseName,
        cutoff: Time,
    ) -> Result<Vec<TableName>, Error> {
        let (first, end) = key_range(database);
        let sql = "SELECT name FROM tables WHERE name >= ?1 AND name < ?2 AND missing_since IS NOT NULL AND missing_since < ?3";
        self.rows(sql, (first, end, Millis(cutoff)), |row| {
            Ok(row.get::<_, Key<_>>(0)?.0)
        })
    }

    /// Records that a table left the store although Glue did not confirm its drop.
    pub fn add_unconfirmed_drop(&mut self, name: &TableName, now: Time) -> Result<(), Error> {
        let sql = "REPLACE INTO unconfirmed_drops VALUES (?1, ?2)";
        self.execute(sql, (digest(name), Millis(now))).map(drop)
    }

    /// Removes that record, and tells whether there was one.
    pub fn take_unconfirmed_drop(&mut self, name: &TableName) -> Result<bool, Error> {
        let sql = "DELETE FROM unconfirmed_drops WHERE name = ?1";
        Ok(self.execute(sql, [digest(name)])? > 0)
    }
}
