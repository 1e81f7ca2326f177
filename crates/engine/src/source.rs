//! What the engine needs of AWS.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use athena_agent_model::{
    DatabaseName, Execution, Pattern, PreparedStatement, Table, TableName, Time, Workgroup,
};
use athena_agent_sql::ViewEngine;
use athena_agent_store::{ListingState, Measurement, Store, TableShape, UnmeasuredTable};
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};

use crate::SourceError;

/// One AWS account and region. Each call has been retried for as long as that could help.
#[async_trait]
pub trait Source: Send + Sync {
    /// The present, by AWS's clock.
    fn now(&self) -> Time;

    /// `ACCOUNT.REGION`.
    async fn instance(&self) -> Result<String, SourceError>;

    /// The databases that the scope's rules reach, in every configured catalog.
    async fn databases(&self) -> Result<Discovery, SourceError>;

    /// Asks for one database by name. It is `NotFound` if it has been dropped.
    async fn find_database(&self, name: &DatabaseName) -> Result<(), SourceError>;

    /// A database's tables and views, a page at a time.
    fn tables<'a>(
        &'a self,
        database: &'a DatabaseName,
    ) -> BoxStream<'a, Result<TablePage, SourceError>>;

    /// Asks for one table by name. It is `NotFound` if it has been dropped.
    async fn find_table(&self, name: &TableName) -> Result<TablePage, SourceError>;

    /// Counts a page of the versions that Glue keeps of one of the account's tables.
    async fn table_versions(
        &self,
        name: &TableName,
        token: Option<String>,
    ) -> Result<VersionPage, SourceError>;

    /// Measures those of the tables that have data, and gives each result as soon as it is known.
    /// After an error, a table's last numbers still stand.
    fn measure(
        &self,
        tables: Vec<UnmeasuredTable>,
    ) -> BoxStream<'_, (TableName, Result<Measured, SourceError>)>;

    /// The workgroups that run SQL.
    async fn workgroups(&self) -> Result<Vec<Workgroup>, SourceError>;

    /// A page of a workgroup's query ids, newest first. An expired `token` is `Invalid`.
    async fn query_ids(
        &self,
        workgroup: &str,
        token: Option<String>,
    ) -> Result<IdPage, SourceError>;

    /// The queries that have these ids.
    async fn executions(&self, workgroup: &str, ids: &[String]) -> Result<Executions, SourceError>;

    /// A page of CloudTrail's records of the queries that were started in `period`, newest first.
    async fn query_starts(
        &self,
        period: Range<Time>,
        token: Option<String>,
    ) -> Result<QueryStarts, SourceError>;

    /// A workgroup's prepared statement as it is now, or `None` if it has none of this name.
    async fn prepared_statement(
        &self,
        _workgroup: &str,
        _name: &str,
    ) -> Result<Option<PreparedStatement>, SourceError> {
        Ok(None)
    }

    /// Deletes what it keeps of tables that `store` no longer has, and frees what it can. It may block.
    fn tidy(&self, _store: &Store) -> Result<(), athena_agent_store::Error> {
        Ok(())
    }
}

/// The databases that were found.
#[derive(Debug, Clone, Default)]
pub struct Discovery {
    /// The catalogs whose databases were listed, in lower case.
    pub catalogs: Vec<String>,
    /// Their databases. Each has its target if it is a resource link to one of this account's.
    pub databases: BTreeMap<DatabaseName, Option<DatabaseName>>,
    /// Catalogs, or patterns for them, that could not be read.
    pub failures: Vec<(Pattern, SourceError)>,
}

impl Discovery {
    /// Fails if every catalog did.
    pub fn any_catalog(&self) -> Result<(), SourceError> {
        match self.failures.last() {
            Some((_, error)) if self.catalogs.is_empty() => Err(error.clone()),
            _ => Ok(()),
        }
    }
}

/// Some of a database's tables.
#[derive(Default)]
pub struct TablePage {
    /// Those that the scope's rules admit, less the links to a table that they exclude.
    pub entries: Vec<Box<dyn Entry>>,
    /// Those that stand for another table of this account, with that table. They may have no entry.
    pub links: Vec<(TableName, TableName)>,
}

/// A table or view that was listed, and has not been read yet.
#[async_trait]
pub trait Entry: Send {
    /// Its name.
    fn name(&self) -> &TableName;

    /// If this equals the fingerprint in a stored table's listing state, reading it would give nothing new.
    fn fingerprint(&self) -> Option<i64> {
        None
    }

    /// Reads it. With its last `metadata`, only what changed is fetched.
    async fn describe(self: Box<Self>, metadata: Option<Vec<u8>>) -> Described;

    /// Reads only its columns, for which no query is ever run.
    async fn shape(self: Box<Self>, metadata: Option<Vec<u8>>) -> Result<TableShape, SourceError>;
}

/// All that could be read of a table or view, before the privacy policy.
#[derive(Debug, Clone)]
pub struct Described {
    /// Its definition.
    pub table: Table,
    /// The query behind a view.
    pub view: Option<ViewSql>,
    /// When Glue's entry was made.
    pub created_at: Option<Time>,
    /// Whether its location is registered with Lake Formation.
    pub is_in_lake_formation: bool,
    /// When Glue's entry last changed.
    pub updated_at: Option<Time>,
    /// The time from which it has certainly had these columns.
    pub columns_since: Option<Time>,
    /// What to keep for measuring it, and for reading it cheaply next time.
    pub listing_state: ListingState,
    /// What could not be read. The rest stands.
    pub problems: Vec<SourceError>,
}

/// The query behind a view, as it was written.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ViewSql {
    /// Its text.
    pub sql: String,
    /// Where its unqualified names are looked up.
    pub default_database: DatabaseName,
    /// Whose grammar it is in.
    pub engine: ViewEngine,
}

/// The outcome of measuring one table.
#[derive(Debug, Clone, Default)]
pub struct Measured {
    /// What was learned.
    pub measurement: Measurement,
    /// What makes the next measurement cheaper.
    pub cache: Option<Vec<u8>>,
    /// A lasting fault that cost some of the numbers.
    pub problem: Option<SourceError>,
}

/// Some of a table's versions.
#[derive(Debug, Clone, Default)]
pub struct VersionPage {
    /// How many.
    pub versions: u64,
    /// Where the next page starts, if there is one.
    pub next: Option<String>,
}

/// Some query ids, newest first.
#[derive(Debug, Clone, Default)]
pub struct IdPage {
    /// The ids.
    pub ids: Vec<String>,
    /// Where the next page starts, if there is one.
    pub next: Option<String>,
}

/// What Athena said about some ids.
#[derive(Default)]
pub struct Executions {
    /// The queries.
    pub found: Vec<Execution>,
    /// The ids that it did not answer for, each with its error's code.
    pub unanswered: BTreeMap<String, String>,
}

/// A page of CloudTrail's records, newest first.
#[derive(Debug, Clone, Default)]
pub struct QueryStarts {
    /// The records of the calls that started a query.
    pub starts: Vec<Arc<QueryStart>>,
    /// The time of the page's oldest record, refused calls included.
    pub oldest: Option<Time>,
    /// Where the next page starts, if there is one.
    pub next: Option<String>,
}

/// Who started one query.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct QueryStart {
    /// The query's id.
    pub query_id: String,
    /// The IAM role.
    pub role: Option<String>,
    /// The person, if the record names one.
    pub user: Option<String>,
}
