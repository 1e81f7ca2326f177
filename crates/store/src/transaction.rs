//! One transaction on the store. The other modules add its methods, each for its own tables.

use rusqlite::types::FromSql;
use rusqlite::{Connection, OptionalExtension, Params, Row};

use crate::digest_index::DigestIndex;
use crate::{Error, Revision};

/// A page of records ends at this many, or once their stored size passes [`MAX_PAGE_BYTES`].
pub(crate) const MAX_PAGE_ROWS: usize = 1000;
/// Records grow about tenfold when they are decompressed and decoded.
pub(crate) const MAX_PAGE_BYTES: usize = 256 << 10;

/// Some records in the order of their revisions. It is empty only where there are no more.
pub type Page<T> = Vec<(Revision, T)>;

/// Reads and writes the store. All that it does takes effect together, or not at all.
pub struct Transaction<'a> {
    sqlite: &'a mut Connection,
    /// The last revision that this transaction handed out.
    last_revision: Option<Revision>,
    pub(crate) digests: &'a mut DigestIndex,
}

impl<'a> Transaction<'a> {
    pub(crate) fn new(sqlite: &'a mut Connection, digests: &'a mut DigestIndex) -> Self {
        Self {
            sqlite,
            last_revision: None,
            digests,
        }
    }

    /// The revision of the latest write.
    pub fn revision(&self) -> Result<Revision, Error> {
        match self.last_revision {
            Some(revision) => Ok(revision),
            None => Ok(self
                .value("SELECT revision FROM clock", [])?
                .unwrap_or_default()),
        }
    }

    /// Takes the next revision.
    pub fn next_revision(&mut self) -> Result<Revision, Error> {
        let next = self.revision()? + 1;
        self.last_revision = Some(next);
        Ok(next)
    }

    /// Saves the last revision, and a full batch of digests.
    pub(crate) fn finish(&mut self) -> Result<(), Error> {
        if let Some(revision) = self.last_revision {
            self.execute("UPDATE clock SET revision = ?1", [revision])?;
        }
        self.write_digests_if_many()
    }

    pub(crate) fn connection(&self) -> &Connection {
        self.sqlite
    }

    /// The id of the row that was last inserted. `RETURNING` takes several times as long as an insert.
    pub(crate) fn last_inserted_row(&self) -> i64 {
        self.sqlite.last_insert_rowid()
    }

    /// Gives the number of rows changed.
    pub(crate) fn execute(&mut self, sql: &str, parameters: impl Params) -> Result<usize, Error> {
        Ok(self.sqlite.prepare_cached(sql)?.execute(parameters)?)
    }

    /// The first column of the first row.
    pub(crate) fn value<T: FromSql>(
        &self,
        sql: &str,
        parameters: impl Params,
    ) -> Result<Option<T>, Error> {
        self.row(sql, parameters, |row| row.get(0))
    }

    pub(crate) fn row<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>, Error> {
        Ok(self
            .sqlite
            .prepare_cached(sql)?
            .query_row(parameters, read)
            .optional()?)
    }

    pub(crate) fn rows<T, C: FromIterator<T>>(
        &self,
        sql: &str,
        parameters: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<C, Error> {
        let mut statement = self.sqlite.prepare_cached(sql)?;
        let rows = statement.query_map(parameters, read)?;
        Ok(rows.collect::<rusqlite::Result<C>>()?)
    }

    /// Gives `visit` each row, until it returns false.
    pub(crate) fn each_row(
        &self,
        sql: &str,
        parameters: impl Params,
        mut visit: impl FnMut(&Row<'_>) -> rusqlite::Result<bool>,
    ) -> Result<(), Error> {
        let mut statement = self.sqlite.prepare_cached(sql)?;
        let mut rows = statement.query(parameters)?;
        while let Some(row) = rows.next()?
            && visit(row)?
        {}
        Ok(())
    }

    /// The first rows, as many as fit in a page.
    pub(crate) fn page<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        mut read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, Error> {
        let mut page = Vec::new();
        let mut bytes = 0;
        self.each_row(sql, parameters, |row| {
            bytes += stored_bytes(row);
            page.push(read(row)?);
            Ok(page.len() < MAX_PAGE_ROWS && bytes < MAX_PAGE_BYTES)
        })?;
        Ok(page)
    }
}

pub(crate) fn stored_bytes(row: &Row<'_>) -> usize {
    let values = (0..row.as_ref().column_count()).filter_map(|index| row.get_ref(index).ok());
    values
        .filter_map(|value| value.as_blob().ok())
        .map(<[u8]>::len)
        .sum()
}
