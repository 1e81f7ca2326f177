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

/// Gives `visit` each page of tables, until it returns false. Reading a page takes about as long as
/// encoding it, so another thread reads the next one meanwhile.
pub(super) fn read_ahead(
    store: &Store,
    sections: &[Section],
    mut visit: impl FnMut(Vec<Table>) -> bool,
) -> Result<(), Error> {
    std::thread::scope(|threads| {
        let (sender, pages) = std::sync::mpsc::sync_channel(0);
        let read = move || {
            let mut after = None;
            loop {
                let page = next_tables(store, sections, &mut after)?;
                if page.is_empty() || sender.send(page).is_err() {
                    return Ok(());
                }
            }
        };
        let reader = std::thread::Builder::new().spawn_scoped(threads, read);
        let reader = reader.map_err(|_| Error::Internal)?;
        _ = pages.into_iter().all(&mut visit);
        reader.join().unwrap_or(Err(Error::Internal))
    })
}

/// The page of tables that follows `after`, which is moved past it. It is empty at the end.
///
/// The tables have only the parts that `sections` send. The schemas must be asked for by themselves.
pub(super) fn next_tables(
    store: &Store,
    sections: &[Section],
    after: &mut Option<TableName>,
) -> Result<Vec<Table>, Error> {
    let table = |name, object, columns| Table {
        name,
        object,
        columns,
        sql: None,
        constraints: Vec::new(),
    };
    let page: Vec<_> = store.blocking_read(|store| match sections {
        [Section::Schemas] => {
            let page = store.columns_by_name(after.as_ref())?.into_iter();
            Ok(page
                .map(|(name, columns)| table(name, Object::default(), columns))
                .collect())
        }
        [Section::Objects] => {
            let page = store.objects_by_name(after.as_ref())?.into_iter();
            Ok(page
                .map(|(name, object)| table(name, object, Vec::new()))
                .collect())
        }
        _ => store.tables_without_columns(after.as_ref()),
    })?;
    if let Some(last) = page.last() {
        *after = Some(last.name.clone());
    }
    Ok(page)
}
