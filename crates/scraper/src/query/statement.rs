//! SQL that is ready to run.

use std::collections::BTreeSet;
use std::sync::Arc;

use athena_agent_model::{DEFAULT_CATALOG, DatabaseName, TableName};
use athena_agent_sql::{Refusal, guard};

use super::Outcome;
use super::running::Observer;
use crate::Scraper;

pub(super) type ScanCheck = Arc<dyn Fn(u64) -> Result<(), String> + Send + Sync>;

/// SQL that the read-only guard has passed. [`Scraper::prepare`] makes one.
#[derive(Clone)]
pub struct Statement {
    pub(super) sql: String,
    pub(super) database: DatabaseName,
    pub(super) parameters: Vec<String>,
    pub(super) may_reuse: bool,
    tables: BTreeSet<TableName>,
    pub(super) scan_check: Option<ScanCheck>,
    pub(super) observer: Option<Observer>,
}

impl Statement {
    /// SQL that this crate wrote, and that so needs no guard.
    pub(super) fn trusted(sql: &str, database: DatabaseName) -> Self {
        Self {
            sql: sql.to_owned(),
            database,
            parameters: Vec::new(),
            may_reuse: false,
            tables: BTreeSet::new(),
            scan_check: None,
            observer: None,
        }
    }

    /// The text that is run.
    pub fn sql(&self) -> &str {
        &self.sql
    }

    /// Where its unqualified names are looked up.
    pub fn database(&self) -> &DatabaseName {
        &self.database
    }

    /// The tables that it and its parameters name. They are certain to be all if the scope has a rule.
    pub fn tables(&self) -> &BTreeSet<TableName> {
        &self.tables
    }

    /// Tells `observer` what each run of it took, also one that fails or is stopped.
    #[must_use]
    pub fn observed(mut self, observer: impl Fn(&Outcome) + Send + Sync + 'static) -> Self {
        self.observer = Some(Arc::new(observer));
        self
    }

    /// Asks `check` whether it may go on: with 0 just before it starts, and then with the bytes that
    /// it has scanned so far. An error stops it, and gives the cause. A query that has finished by then
    /// is paid for, so it gives its result.
    #[must_use]
    pub fn with_scan_check(
        mut self,
        check: impl Fn(u64) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        self.scan_check = Some(Arc::new(check));
        self
    }
}

impl Scraper {
    /// Checks that `sql` is one reading statement, on tables in scope. `parameters` are SQL expressions for its `?`.
    pub fn prepare(&self, sql: &str, parameters: &[String]) -> Result<Statement, Refusal> {
        let database = self.default_database();
        let scope = &self.settings().scope;
        let checked = guard(sql, &database, scope)?;
        let mut tables = checked.tables().clone();
        // Athena evaluates a parameter, so it could hold a subquery.
        for parameter in parameters {
            let checked = guard(&format!("SELECT ({parameter}\n)"), &database, scope)?;
            tables.extend(checked.tables().iter().cloned());
        }
        Ok(Statement {
            sql: checked.as_str().to_owned(),
            database,
            parameters: parameters.to_vec(),
            may_reuse: true,
            tables,
            scan_check: None,
            observer: None,
        })
    }

    fn default_database(&self) -> DatabaseName {
        let settings = self.settings();
        let catalog = settings.catalogs.iter().find_map(|pattern| pattern.exact());
        DatabaseName::new(catalog.unwrap_or(DEFAULT_CATALOG), &settings.query.database)
    }
}
