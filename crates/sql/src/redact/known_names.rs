//! Asks the catalog which words of a statement are real names.

use std::collections::BTreeSet;

use athena_agent_model::{DEFAULT_CATALOG, DataType, DatabaseName};
use foldhash::HashSet;

use crate::Schemas;
use crate::head::Name;
use crate::words::table_name;

/// Each table may cost a call to AWS. The columns of any further tables stay hidden.
const MAX_TABLES: usize = 100;

/// The names of those `tables` that exist, and of their catalogs, databases, columns and fields.
pub fn known_names(
    tables: &[Name],
    default: &DatabaseName,
    schemas: &dyn Schemas,
) -> HashSet<String> {
    let mut known =
        HashSet::from_iter([DEFAULT_CATALOG.to_lowercase(), default.catalog().to_owned()]);
    let tables: BTreeSet<_> = tables
        .iter()
        .filter_map(|name| table_name(name, default))
        .collect();
    for table in tables.iter().take(MAX_TABLES) {
        let columns = schemas.columns(table);
        if columns.is_some() || schemas.has_database(table.parent()) {
            known.extend([table.catalog(), table.database()].map(str::to_owned));
        }
        let Some(columns) = columns else { continue };
        known.insert(table.table().to_owned());
        for column in columns.iter() {
            known.insert(column.name.clone());
            add_fields(&column.data_type, &mut known);
        }
    }
    known
}

fn add_fields(data_type: &DataType, known: &mut HashSet<String>) {
    for field in data_type.fields() {
        known.insert(field.name.to_lowercase());
        add_fields(&field.data_type, known);
    }
}

/// Whether it could name a catalog, database or table, as a path, an address or a number could not.
pub fn has_shape_of_name(part: &str) -> bool {
    let name = part.strip_prefix("s3tablescatalog/").unwrap_or(part);
    name.contains(char::is_alphabetic)
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || "_-$".contains(c))
}
