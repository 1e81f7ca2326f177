//! The current definition of each table and view.

use athena_agent_model::{
    Column, Constraint, DatabaseName, Object, ObjectKind, Table, TableName, Time,
};
use rusqlite::Row;
use serde::{Deserialize, Serialize};

use crate::compression::compress_table;
use crate::encoding::{
    Blob, Bytes, Key, Millis, digest_bytes, encode, encode_after, key_after, key_range,
};
use crate::{Error, Page, Revision, Transaction};

const RECORD: &str = "SELECT name, object, definition, changed_at, version, revision FROM tables";

/// A table's row in one store.
pub type TableId = i64;

/// A table or view as the store holds it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TableRecord {
    /// Its definition.
    pub table: Table,
    /// What it takes to read a view's SQL again.
    pub view: Option<ViewSource>,
    /// When this definition was made, or else when it was first seen.
    pub changed_at: Time,
    /// How often Glue's entry has been replaced.
    pub version: Option<u32>,
}

/// Where a view's SQL comes from, and what it reads.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewSource {
    /// Where its unqualified names are looked up, if that database is in scope.
    pub default_database: Option<DatabaseName>,
    /// Whether Hive or Spark wrote it, in whose SQL a double-quoted word is a string.
    pub is_hive: bool,
    /// Whether its literals were replaced by `?`.
    pub is_redacted: bool,
    /// The tables in scope that it names, whether or not they exist.
    pub inputs: Vec<TableName>,
    /// A digest of its SQL as it was written, which shows a change that redaction hides.
    pub sql_digest: i64,
}

/// Some readers decode only its columns, or only the two fields after them.
#[derive(Deserialize)]
struct Definition {
    columns: Vec<Column>,
    sql: Option<String>,
    constraints: Vec<Constraint>,
    view: Option<ViewSource>,
}

/// What a listing needs to know of a stored table before it reads it again.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ListedTable {
    /// Its row.
    pub id: TableId,
    /// Equal to [`EncodedTable::digest`] while the definition is unchanged.
    pub digest: i64,
    /// What the last listing that met it noted.
    pub listing_state: ListingState,
    /// Whether the last listing lacked it.
    pub is_missing: bool,
}

/// What a listing records of a table, beside its definition. A change to it is not delivered.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListingState {
    /// Stands for all that its definition was made from. `None` where that cannot be told without reading it.
    pub fingerprint: Option<i64>,
    /// How often Glue's entry has been replaced.
    pub version: Option<u32>,
    /// Whether it belongs to another account or region, or to a federated source.
    pub is_foreign: bool,
    /// Whether the definition is second best, because the table's own metadata could not be read.
    pub is_degraded: bool,
    /// The scraper's own state.
    pub metadata: Option<Vec<u8>>,
}

/// A table that is ready to be written. Encoding takes longer than writing, so it is done before
/// the transaction.
pub struct EncodedTable {
    digest: i64,
    columns_bytes: usize,
    sql_bytes: usize,
    object: Vec<u8>,
    definition: Vec<u8>,
}

impl EncodedTable {
    /// Encodes a table, unless its digest is `unless_digest`.
    pub fn new(
        table: &Table,
        view: Option<&ViewSource>,
        unless_digest: Option<i64>,
    ) -> Option<Self> {
        let object = encode(&table.object);
        // The columns take about as much room as the DDL that repeats them.
        let sql_bytes = table.sql.as_ref().map_or(0, String::len);
        let columns = encode_after(Vec::with_capacity(2 * sql_bytes), &table.columns);
        let columns_bytes = columns.len();
        let definition = encode_after(columns, &(&table.sql, &table.constraints, view));
        let digest = digest_bytes(&[&object, &definition]);
        (Some(digest) != unless_digest).then(|| Self {
            digest,
            columns_bytes,
            sql_bytes,
            object: compress_table(&object),
            definition: compress_table(&definition),
        })
    }

    /// A digest of the whole definition.
    pub fn digest(&self) -> i64 {
        self.digest
    }
}

/// The size of the whole catalog, before compression.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct CatalogSizes {
    /// The number of tables and views.
    pub tables: u64,
    /// Their names.
    pub name_bytes: u64,
    /// Their kinds, comments and tags. Long ones count as they are compressed.
    pub object_bytes: u64,
    /// Their columns' names, types and comments.
    pub columns_bytes: u64,
    /// Their SQL.
    pub sql_bytes: u64,
}

impl TableRecord {
    fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        let Blob::<Definition>(definition) = row.get(2)?;
        Ok(Self {
            table: Table {
                name: row.get::<_, Key<_>>(0)?.0,
                object: row.get::<_, Blob<_>>(1)?.0,
                columns: definition.columns,
                sql: definition.sql,
                constraints: definition.constraints,
            },
            view: definition.view,
            changed_at: row.get::<_, Millis>(3)?.0,
            version: row.get(4)?,
        })
    }
}

impl Transaction<'_> {
    /// One table or view.
    pub fn table(&self, name: &TableName) -> Result<Option<TableRecord>, Error> {
        self.row(
            &format!("{RECORD} WHERE name = ?1"),
            [Key(name)],
            TableRecord::read,
        )
    }

    /// A page of the tables and views whose names follow `after`.
    pub fn tables_by_name(&self, after: Option<&TableName>) -> Result<Vec<TableRecord>, Error> {
        let sql = format!("{RECORD} WHERE name > ?1 ORDER BY name");
        self.page(&sql, [Key(&key_after(after))], TableRecord::read)
    }

    /// As [`Self::tables_by_name`], but only their entries in the object list, which is quicker.
    pub fn objects_by_name(
        &self,
        after: Option<&TableName>,
    ) -> Result<Vec<(TableName, Object)>, Error> {
        let sql = "SELECT name, object FROM tables WHERE name > ?1 ORDER BY name";
        self.page(sql, [Key(&key_after(after))], |row| {
            Ok((row.get::<_, Key<_>>(0)?.0, row.get::<_, Blob<_>>(1)?.0))
        })
    }

    /// A page of the tables and views that last changed after `after`, and no later than `through`.
    pub fn tables_by_revision(
        &self,
        after: Revision,
        through: Revision,
    ) -> Result<Page<TableRecord>, Error> {
        let sql = format!("{RECORD} WHERE revision > ?1 AND revision <= ?2 ORDER BY revision");
        self.page(&sql, [after, through], |row| {
            Ok((row.get(5)?, TableRecord::read(row)?))
        })
    }

    /// The size of the whole catalog.
    pub fn catalog_sizes(&self) -> Result<CatalogSizes, Error> {
        let sql = "SELECT count(*), total(length(name)), total(length(object)), total(columns_bytes), total(sql_bytes) FROM tables";
        let sizes = self.row(sql, [], |row| {
            let number = |index| row.get::<_, f64>(index).map(|number| number as u64);
            Ok(CatalogSizes {
                tables: number(0)?,
                name_bytes: number(1)?,
                object_bytes: number(2)?,
                columns_bytes: number(3)?,
                sql_bytes: number(4)?,
            })
        })?;
        Ok(sizes.unwrap_or_default())
    }

    /// The number of tables and views.
    pub fn table_count(&self) -> Result<u32, Error> {
        Ok(self
            .value("SELECT count(*) FROM tables", [])?
            .unwrap_or_default())
    }

    /// Whether the last listings have this table, and if so whether it is a view.
    pub fn is_view(&self, name: &TableName) -> Result<Option<bool>, Error> {
        self.value("SELECT is_view FROM tables WHERE name = ?1", [Key(name)])
    }

    /// Whether any database has a table of this name.
    pub fn has_table_called(&self, bare_name: &str) -> Result<bool, Error> {
        // It steps from database to database. An index for this would double the time of a first listing's writes.
        let sql = "SELECT name FROM tables WHERE name >= ?1 ORDER BY name LIMIT 1";
        let mut next_key = String::new();
        while let Some(Key::<TableName>(first)) = self.value(sql, [&next_key])? {
            if self.is_view(&first.parent().table(bare_name))?.is_some() {
                return Ok(true);
            }
            next_key = key_range(first.parent()).1;
        }
        Ok(false)
    }

    /// What a listing needs to know of a table.
    pub fn listed_table(&self, name: &TableName) -> Result<Option<ListedTable>, Error> {
        let sql = "SELECT id, digest, version, metadata, missing_since IS NOT NULL, is_degraded, is_foreign, fingerprint FROM tables WHERE name = ?1";
        self.row(sql, [Key(name)], |row| {
            Ok(ListedTable {
                id: row.get(0)?,
                digest: row.get(1)?,
                listing_state: ListingState {
                    fingerprint: row.get(7)?,
                    version: row.get(2)?,
                    is_foreign: row.get(6)?,
                    is_degraded: row.get(5)?,
                    metadata: row.get::<_, Option<Bytes>>(3)?.map(|metadata| metadata.0),
                },
                is_missing: row.get(4)?,
            })
        })
    }

    /// Stores a new or changed definition, whose columns are known to hold from `columns_since`.
    pub fn put_table(
        &mut self,
        table: &Table,
        encoded: &EncodedTable,
        changed_at: Time,
        columns_since: Time,
        listing_state: &ListingState,
    ) -> Result<TableId, Error> {
        const COLUMNS: &str = "name, revision, digest, is_view, changed_at, columns_since, columns_bytes, sql_bytes,
                               object, definition, version, is_degraded, metadata, is_foreign, fingerprint";
        const VALUES: &str = "?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15";
        let stored = self.value("SELECT id FROM tables WHERE name = ?1", [Key(&table.name)])?;
        let sql = match stored {
            None => format!("INSERT INTO tables ({COLUMNS}) VALUES ({VALUES})"),
            Some(_) => format!("UPDATE tables SET ({COLUMNS}) = ({VALUES}) WHERE name = ?1"),
        };
        let values = (
            Key(&table.name),
            self.next_revision()?,
            encoded.digest,
            table.object.kind != ObjectKind::Table,
            Millis(changed_at),
            Millis(columns_since),
            encoded.columns_bytes as i64,
            encoded.sql_bytes as i64,
            &encoded.object,
            &encoded.definition,
            listing_state.version,
            listing_state.is_degraded,
            listing_state.metadata.as_deref().map(compress_table),
            listing_state.is_foreign,
            listing_state.fingerprint,
        );
        self.execute(&sql, values)?;
        Ok(stored.unwrap_or_else(|| self.last_inserted_row()))
    }

    /// Records that a listing met the table. Its revision stays.
    pub fn set_listed(&mut self, id: TableId, listing_state: &ListingState) -> Result<(), Error> {
        let sql = "UPDATE tables SET (version, is_degraded, metadata, is_foreign, fingerprint, missing_since)
                   = (?2, ?3, ?4, ?5, ?6, NULL) WHERE id = ?1";
        let metadata = listing_state.metadata.as_deref().map(compress_table);
        self.execute(
            sql,
            (
                id,
                listing_state.version,
                listing_state.is_degraded,
                metadata,
                listing_state.is_foreign,
                listing_state.fingerprint,
            ),
        )
        .map(drop)
    }

    /// Removes a table with its numbers.
    pub fn remove_table(&mut self, name: &TableName) -> Result<(), Error> {
        let removed = self.value::<TableId>(
            "DELETE FROM tables WHERE name = ?1 RETURNING id",
            [Key(name)],
        )?;
        if let Some(id) = removed {
            self.execute("DELETE FROM measurements WHERE table_id = ?1", [id])?;
            self.execute("DELETE FROM past_metrics WHERE table_id = ?1", [id])?;
        }
        Ok(())
    }
}
