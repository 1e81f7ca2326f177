//! Reads one part of each table, for a destination that sends the whole catalog.
//!
//! Decoding takes far longer than reading. So it is done outside the transaction, where several parts
//! can be decoded at once, and one table at a time, which keeps the work in the processor's cache.

use athena_agent_model::{Object, Table, TableName};
use rusqlite::types::{FromSqlError, FromSqlResult, Type};

use crate::compression::decompress;
use crate::encoding::{Key, decode, key_after};
use crate::{Error, Store};

/// What is decoded of a table, beside its name. The rest is left empty.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TablePart {
    /// Its columns.
    Columns,
    /// Its entry in the object list.
    Object,
    /// All but its columns.
    AllButColumns,
}

struct CompressedTable {
    name: TableName,
    object: Vec<u8>,
    definition: Vec<u8>,
    columns_bytes: u32,
}

impl CompressedTable {
    fn decode(self, part: TablePart) -> FromSqlResult<Table> {
        let plain = |stored: &[u8]| decompress(stored).ok_or(FromSqlError::InvalidType);
        let mut table = Table {
            name: self.name,
            object: Object::default(),
            columns: Vec::new(),
            sql: None,
            constraints: Vec::new(),
        };
        match part {
            TablePart::Columns => table.columns = decode(&plain(&self.definition)?)?,
            TablePart::Object => table.object = decode(&plain(&self.object)?)?,
            TablePart::AllButColumns => {
                let definition = plain(&self.definition)?;
                let rest = definition.get(self.columns_bytes as usize..);
                (table.sql, table.constraints) = decode(rest.unwrap_or_default())?;
                table.object = decode(&plain(&self.object)?)?;
            }
        }
        Ok(table)
    }
}

impl Store {
    /// The page of tables and views whose names follow `after`, which is moved past it. It is empty at
    /// the end. This blocks.
    pub fn next_table_parts<'a>(
        &'a self,
        part: TablePart,
        after: &mut Option<TableName>,
    ) -> Result<impl ExactSizeIterator<Item = Result<Table, Error>> + use<'a>, Error> {
        let sql = "SELECT name, object, definition, columns_bytes FROM tables WHERE name > ?1 ORDER BY name";
        let page = self.blocking_read(|store| {
            store.page(sql, [Key(&key_after(after.as_ref()))], |row| {
                Ok(CompressedTable {
                    name: row.get::<_, Key<_>>(0)?.0,
                    object: row.get(1)?,
                    definition: row.get(2)?,
                    columns_bytes: row.get(3)?,
                })
            })
        })?;
        if let Some(last) = page.last() {
            *after = Some(last.name.clone());
        }
        Ok(page.into_iter().map(move |table| {
            table.decode(part).map_err(|cause| {
                self.mark_damaged();
                rusqlite::Error::FromSqlConversionFailure(0, Type::Blob, cause.into()).into()
            })
        }))
    }
}
