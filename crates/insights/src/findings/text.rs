//! Writes names into evidence and fixes, and finds names in SQL.

use athena_agent_model::{DEFAULT_CATALOG, TableName};
use athena_agent_sql::{quote_hive_identifier, quote_identifier};
use foldhash::HashSet;
use itertools::Itertools;

/// A table's name for Hive's DDL, such as `DROP TABLE`.
pub(super) fn ddl_name(name: &TableName) -> String {
    parts(name).map(quote_hive_identifier).join(".")
}

/// A table's name for `OPTIMIZE` and `VACUUM`. Athena takes them best without quotes, so only a part
/// that needs quotes has them.
pub(super) fn maintenance_name(name: &TableName) -> String {
    let write = |part: &str| {
        let is_plain = part.starts_with(|c: char| c.is_ascii_alphabetic())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if is_plain {
            part.to_owned()
        } else {
            quote_identifier(part)
        }
    };
    parts(name).map(write).join(".")
}

fn parts(name: &TableName) -> impl Iterator<Item = &str> {
    let catalog = (!is_in_default_catalog(name)).then(|| name.catalog());
    catalog.into_iter().chain([name.database(), name.table()])
}

pub(super) fn is_in_default_catalog(name: &TableName) -> bool {
    name.catalog().eq_ignore_ascii_case(DEFAULT_CATALOG)
}

/// The words of some SQL, for rules that must stay silent wherever it may name a table or column.
#[derive(Default)]
pub(super) struct Words(HashSet<String>);

impl Words {
    pub fn of(sql: &str) -> Self {
        let mut words = Self::default();
        words.add(sql);
        words
    }

    pub fn add(&mut self, sql: &str) {
        self.0.extend(split(sql).map(str::to_lowercase));
    }

    /// Whether the SQL may hold this name, which is in lower case.
    pub fn may_name(&self, name: &str) -> bool {
        !self.0.is_empty() && split(name).all(|word| self.0.contains(word))
    }
}

pub(super) fn split(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty())
}
