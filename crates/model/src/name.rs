//! Names of databases and tables, lower-cased once because Athena ignores case.
//!
//! They are copied and decoded for every record, so a short part is held without an allocation.

use std::borrow::Cow;
use std::fmt;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

/// The account's own Glue catalog, as Athena spells it.
pub const DEFAULT_CATALOG: &str = "AwsDataCatalog";

/// The text in lower case. Nearly every name is already, and is then not copied.
pub fn lowercase(text: &str) -> Cow<'_, str> {
    match text.is_ascii() && !text.bytes().any(|byte| byte.is_ascii_uppercase()) {
        true => text.into(),
        false => text.to_lowercase().into(),
    }
}

/// A Glue database within a data catalog.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DatabaseName {
    catalog: CompactString,
    database: CompactString,
}

impl DatabaseName {
    /// Names a database, in any letter case.
    pub fn new(catalog: &str, database: &str) -> Self {
        Self {
            catalog: lowercase(catalog).into(),
            database: lowercase(database).into(),
        }
    }

    /// The data catalog.
    pub fn catalog(&self) -> &str {
        &self.catalog
    }

    /// The database alone.
    pub fn database(&self) -> &str {
        &self.database
    }

    /// Names a table of this database, in any letter case.
    pub fn table(&self, table: &str) -> TableName {
        TableName {
            parent: self.clone(),
            table: lowercase(table).into(),
        }
    }
}

/// Leaves the default catalog out.
impl fmt::Display for DatabaseName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.catalog.eq_ignore_ascii_case(DEFAULT_CATALOG) {
            write!(f, "{}.", self.catalog)?;
        }
        f.write_str(&self.database)
    }
}

/// A table or view.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    parent: DatabaseName,
    table: CompactString,
}

impl TableName {
    /// Names a table, in any letter case.
    pub fn new(catalog: &str, database: &str, table: &str) -> Self {
        Self {
            parent: DatabaseName::new(catalog, database),
            table: lowercase(table).into(),
        }
    }

    /// The database that holds it.
    pub fn parent(&self) -> &DatabaseName {
        &self.parent
    }

    /// The data catalog.
    pub fn catalog(&self) -> &str {
        self.parent.catalog()
    }

    /// The database alone.
    pub fn database(&self) -> &str {
        self.parent.database()
    }

    /// The table alone.
    pub fn table(&self) -> &str {
        &self.table
    }
}

/// Leaves the default catalog out.
impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.parent, self.table)
    }
}
