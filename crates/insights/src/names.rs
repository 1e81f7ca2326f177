//! Finds tables by the names that people type.

use std::collections::BTreeSet;

use athena_agent_model::{DEFAULT_CATALOG, TableName};
use athena_agent_store::{Error, Transaction};

/// `TABLE`, `DATABASE.TABLE` or `CATALOG.DATABASE.TABLE`, in any letter case.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NameFilter(String);

impl NameFilter {
    /// Takes the name as it was typed.
    pub fn new(text: &str) -> Self {
        Self(text.to_lowercase())
    }

    /// Whether this is one of the ways to write `name`.
    pub fn matches(&self, name: &TableName) -> bool {
        let mut rest = self.0.as_str();
        for part in [name.table(), name.database(), name.catalog()] {
            match rest.strip_suffix(part) {
                Some("") => return true,
                Some(outer) if outer.ends_with('.') => rest = &outer[..outer.len() - 1],
                _ => return false,
            }
        }
        false
    }
}

/// The tables that `text` may name: those in the catalog, and those that only lineage knows of.
///
/// `DATABASE.TABLE` means the default catalog, if that has such a table.
pub fn tables_called(store: &Transaction<'_>, text: &str) -> Result<BTreeSet<TableName>, Error> {
    let in_full = match text.split('.').collect::<Vec<_>>()[..] {
        [database, table] => Some(TableName::new(DEFAULT_CATALOG, database, table)),
        [catalog, database, table] => Some(TableName::new(catalog, database, table)),
        _ => None,
    };
    if let Some(name) = in_full
        && (store.is_view(&name)?.is_some() || !store.lineage_from(&name)?.is_empty())
    {
        return Ok(BTreeSet::from([name]));
    }
    let filter = NameFilter::new(text);
    let mut found = BTreeSet::new();
    store.each_table_name(|name| found.extend(filter.matches(&name).then_some(name)))?;
    Ok(found)
}
