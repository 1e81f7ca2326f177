//! SQL that is ready to run.

use std::sync::Arc;

use athena_agent_model::{DEFAULT_CATALOG, DatabaseName};
use athena_agent_sql::{Refusal, guard};

use super::Outcome;
use super::running::Observer;
use crate::Scraper;

/// SQL that the read-only guard has passed. [`Scraper::prepare`] makes one.
#[derive(Clone)]
pub struct Statement {
    pub(super) sql: String,
    pub(super) database: DatabaseName,
    pub(super) parameters: Vec<String>,
    pub(super) may_reuse: bool,
    pub(super) scan_allowance: Option<u64>,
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
            scan_allowance: None,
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

    /// Tells `observer` what each run of it took, also one that fails or is stopped.
    #[must_use]
    pub fn observed(mut self, observer: impl Fn(&Outcome) + Send + Sync + 'static) -> Self {
        self.observer = Some(Arc::new(observer));
        self
    }

    /// Stops it once it is seen to have scanned more than `bytes`, which is what is left of
    /// `tasks.daily_scan_limit`. A query that has finished by then is paid for, so it gives its result.
    #[must_use]
    pub fn with_scan_allowance(mut self, bytes: u64) -> Self {
        self.scan_allowance = Some(bytes);
        self
    }
}

impl Scraper {
    /// Checks that `sql` is one reading statement, on tables in scope. `parameters` are SQL expressions for its `?`.
    pub fn prepare(&self, sql: &str, parameters: &[String]) -> Result<Statement, Refusal> {
        let database = self.default_database();
        let scope = &self.settings().scope;
        // Athena evaluates a parameter, so it could hold a subquery.
        for parameter in parameters {
            guard(&format!("SELECT ({parameter}\n)"), &database, scope)?;
        }
        Ok(Statement {
            sql: guard(sql, &database, scope)?.as_str().to_owned(),
            database,
            parameters: parameters.to_vec(),
            may_reuse: true,
            scan_allowance: None,
            observer: None,
        })
    }

    fn default_database(&self) -> DatabaseName {
        let settings = self.settings();
        let catalog = settings.catalogs.iter().find_map(|pattern| pattern.exact());
        DatabaseName::new(catalog.unwrap_or(DEFAULT_CATALOG), &settings.query.database)
    }
}
