//! The four kinds of request that make up a catalog upload.

use athena_agent_model::{Object, Table, TableName};
use athena_agent_store::{CatalogSizes, Error, Store};

use crate::synq::batch::Encode;
use crate::synq::request::Method;
use crate::synq::wire::catalog as wire;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Section {
    Schemas,
    Definitions,
    Constraints,
    Objects,
}

impl Section {
    pub fn method(self) -> Method {
        match self {
            Self::Schemas => Method::Schemas,
            Self::Definitions => Method::Definitions,
            Self::Constraints => Method::Constraints,
            Self::Objects => Method::Objects,
        }
    }

    /// What one table's record is called in a warning.
    pub fn label(self) -> &'static str {
        match self {
            Self::Schemas => "schema",
            Self::Definitions => "definition",
            Self::Constraints => "constraints",
            Self::Objects => "list entry",
        }
    }

    pub fn encoder(self) -> Encode<Table> {
        match self {
            Self::Schemas => wire::schema,
            Self::Definitions => wire::definition,
            Self::Constraints => wire::constraints,
            Self::Objects => wire::object,
        }
    }

    /// Frees what this section does not send, since a part keeps its tables until it is accepted.
    pub fn drop_other_sections(self, table: &mut Table) {
        if self != Self::Schemas {
            table.columns = Vec::new();
        }
        if self != Self::Definitions {
            table.sql = None;
        }
        if self != Self::Objects {
            table.object = Object::default();
        }
    }

    /// Its size in the store. Its request is larger, so one that is too large by this need not be built.
    pub fn stored_bytes(self, sizes: &CatalogSizes) -> usize {
        let bytes = match self {
            Self::Schemas => sizes.columns_bytes,
            Self::Definitions => sizes.sql_bytes,
            // The store does not count them, and they are small.
            Self::Constraints => 0,
            Self::Objects => sizes.name_bytes + sizes.object_bytes,
        };
        usize::try_from(bytes).unwrap_or(usize::MAX)
    }
}

/// The page of tables that follows `after`, which is moved past it. It is empty at the end.
///
/// For the object list alone, the tables come without their columns, SQL and constraints.
pub(super) fn next_tables(
    store: &Store,
    sections: &[Section],
    after: &mut Option<TableName>,
) -> Result<Vec<Table>, Error> {
    let page: Vec<_> = if sections == [Section::Objects] {
        let objects = store.blocking_read(|store| store.objects_by_name(after.as_ref()))?;
        let table = |(name, object)| Table {
            name,
            object,
            columns: Vec::new(),
            sql: None,
            constraints: Vec::new(),
        };
        objects.into_iter().map(table).collect()
    } else {
        let records = store.blocking_read(|store| store.tables_by_name(after.as_ref()))?;
        records.into_iter().map(|record| record.table).collect()
    };
    if let Some(last) = page.last() {
        *after = Some(last.name.clone());
    }
    Ok(page)
}
