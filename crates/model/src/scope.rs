//! Which catalogs, databases and tables the agent may read and name.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatchPattern;

use crate::short_lived::with_originals;
use crate::{DatabaseName, TableName};

const MAX_PATTERN_CHARS: usize = 256;

/// A whole name in any letter case, where `*` stands for any run of characters. Empty matches all.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    text: String,
    // NUL takes the place of `?`, which is an ordinary character here.
    matcher: WildMatchPattern<'*', '\0'>,
}

/// A [`Pattern`] was refused.
#[derive(Debug, thiserror::Error)]
#[error("a pattern has at most {MAX_PATTERN_CHARS} characters: shorten it with `*`")]
pub struct PatternTooLong;

impl Pattern {
    /// Whether `name` fits.
    pub fn matches(&self, name: &str) -> bool {
        self.matcher.matches(name)
    }

    /// The only name that fits, as it was written, if there is no wildcard.
    pub fn exact(&self) -> Option<&str> {
        (!self.text.contains('*')).then_some(&self.text)
    }

    /// The pattern as it was written.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether every name fits.
    pub fn matches_all(&self) -> bool {
        self.text.chars().all(|c| c == '*')
    }

    fn new(text: String) -> Self {
        Self {
            matcher: WildMatchPattern::new_case_insensitive(&text),
            text,
        }
    }
}

impl Default for Pattern {
    fn default() -> Self {
        Self::new("*".to_owned())
    }
}

impl TryFrom<String> for Pattern {
    type Error = PatternTooLong;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.chars().count() {
            0 => Ok(Self::default()),
            1..=MAX_PATTERN_CHARS => Ok(Self::new(text)),
            _ => Err(PatternTooLong),
        }
    }
}

impl std::str::FromStr for Pattern {
    type Err = PatternTooLong;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.to_owned().try_into()
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.text
    }
}

impl JsonSchema for Pattern {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Pattern".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string", "format": "pattern", "maxLength": MAX_PATTERN_CHARS})
    }
}

/// Matches an object when each of its three patterns does.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// The data catalog.
    pub database: Pattern,
    /// The Glue database.
    pub schema: Pattern,
    /// The table or view.
    pub table: Pattern,
}

impl Rule {
    /// Whether it matches the database, whatever it says of tables.
    pub fn reaches(&self, name: &DatabaseName) -> bool {
        self.database.matches(name.catalog()) && self.schema.matches(name.database())
    }

    /// Whether it matches the table.
    pub fn matches(&self, name: &TableName) -> bool {
        self.reaches(name.parent()) && self.table.matches(name.table())
    }
}

/// What the agent may read and name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Scope {
    /// If there are any, an object must match one of these rules.
    pub include: Vec<Rule>,
    /// An object that matches one of these rules is left out, whatever includes it.
    pub exclude: Vec<Rule>,
}

impl Scope {
    /// Whether there are no rules.
    pub fn is_everything(&self) -> bool {
        self.include.is_empty() && self.exclude.is_empty()
    }

    /// Whether the table is in scope.
    pub fn contains(&self, name: &TableName) -> bool {
        !self.excludes(name) && self.is_included(|rule| rule.matches(name))
    }

    /// Whether an exclude rule names the table, or the one that dbt copied it from. That says more
    /// than not being included.
    pub fn excludes(&self, name: &TableName) -> bool {
        self.exclude.iter().any(|rule| {
            // With dbt's `temp_schema`, a copy lies in another database than its original.
            let is_copy_elsewhere = name.is_dbt_copy() && !rule.table.matches_all();
            (rule.reaches(name.parent()) || is_copy_elsewhere)
                && with_originals(name.table()).any(|table| rule.table.matches(table))
        })
    }

    /// Whether some table of the database could be in scope.
    pub fn reaches_database(&self, name: &DatabaseName) -> bool {
        !self.excludes_database(name) && self.is_included(|rule| rule.reaches(name))
    }

    /// Whether an exclude rule names the whole database.
    pub fn excludes_database(&self, name: &DatabaseName) -> bool {
        let covers = |rule: &Rule| rule.reaches(name) && rule.table.matches_all();
        self.exclude.iter().any(covers)
    }

    /// Whether some table of the catalog could be in scope.
    pub fn reaches_catalog(&self, catalog: &str) -> bool {
        let covers = |rule: &Rule| {
            rule.database.matches(catalog) && rule.schema.matches_all() && rule.table.matches_all()
        };
        !self.exclude.iter().any(covers) && self.is_included(|rule| rule.database.matches(catalog))
    }

    /// The catalog's databases in scope, if the include rules name each without a wildcard.
    pub fn exact_databases(&self, catalog: &str) -> Option<BTreeSet<DatabaseName>> {
        if self.include.is_empty() {
            return None;
        }
        let mut names = (self.include.iter())
            .filter(|rule| rule.database.matches(catalog))
            .map(|rule| Some(DatabaseName::new(catalog, rule.schema.exact()?)))
            .collect::<Option<BTreeSet<_>>>()?;
        names.retain(|name| self.reaches_database(name));
        Some(names)
    }

    fn is_included(&self, by: impl Fn(&Rule) -> bool) -> bool {
        self.include.is_empty() || self.include.iter().any(by)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn scope(rules: serde_json::Value) -> Scope {
        serde_json::from_value(rules).unwrap()
    }

    fn table(database: &str, table: &str) -> TableName {
        TableName::new("AwsDataCatalog", database, table)
    }

    #[test]
    fn exclusion_wins_and_case_is_ignored() {
        let scope = scope(json!({
            "include": [{"schema": "SHOP*"}],
            "exclude": [{"schema": "shop_payroll"}, {"table": "*_pii"}],
        }));
        assert!(scope.contains(&table("shop", "orders")));
        assert!(!scope.contains(&table("shop", "users_PII")));
        assert!(!scope.contains(&table("myshop", "orders")));
        assert!(!scope.excludes(&table("myshop", "orders")));
        assert!(scope.reaches_database(table("shop", "users_pii").parent()));
        assert!(!scope.reaches_database(table("shop_payroll", "a").parent()));
    }

    #[test]
    fn dbts_copies_of_an_excluded_table_are_excluded() {
        let scope = scope(json!({"exclude": [{"table": "*_pii"}]}));
        for copy in ["__dbt_tmp", "__ha__tmp_not_partitioned", "__bkp"] {
            assert!(scope.excludes(&table("shop", &format!("users_pii{copy}"))));
            assert!(scope.contains(&table("shop", &format!("users{copy}"))));
        }
        assert!(scope.contains(&table("shop", "users_pii__hashed")));
    }

    #[test]
    fn a_copy_of_an_excluded_table_is_excluded_in_any_database() {
        let scope = scope(json!({"exclude": [{"schema": "hr", "table": "pay"}]}));
        assert!(scope.excludes(&table("scratch", "pay__dbt_tmp")));
        assert!(scope.excludes(&table("hr", "pay__dbt_tmp_snapshot")));
        assert!(scope.contains(&table("scratch", "pay")));
    }

    #[test]
    fn only_the_star_is_a_wildcard() {
        let pattern: Pattern = "t_?[a]".parse().unwrap();
        assert!(pattern.matches("T_?[A]"));
        assert!(!pattern.matches("t_1a"));
        assert!(!pattern.matches("t_1[a]"));
        assert!("x".repeat(257).parse::<Pattern>().is_err());
    }

    #[test]
    fn databases_are_exact_only_when_every_rule_for_the_catalog_is() {
        let scope = scope(json!({
            "include": [{"schema": "A"}, {"schema": "b"}, {"database": "other", "schema": "c*"}],
            "exclude": [{"schema": "b"}],
        }));
        let only_a = BTreeSet::from([DatabaseName::new("awsdatacatalog", "a")]);
        assert_eq!(scope.exact_databases("AwsDataCatalog"), Some(only_a));
        assert_eq!(scope.exact_databases("other"), None);
        assert_eq!(Scope::default().exact_databases("AwsDataCatalog"), None);
    }
}
