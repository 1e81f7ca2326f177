//! The life of one query: start it once, wait for it, and stop it if nobody waits any more.

use std::sync::Arc;
use std::time::Duration;

use athena_agent_model::{DEFAULT_CATALOG, DatabaseName, QueryStatus, TableName};
use athena_agent_sql::{Refusal, guard};
use aws_sdk_athena::types as athena;
use backon::{BackoffBuilder, ExponentialBuilder};

use super::running::{Observer, Running};
use super::{Encryption, Outcome, Results, Value};
use crate::{Error, ErrorKind, Execution, Failure, Operation, Scraper};

/// A failed query is free, so one that Athena calls retryable is run again.
const MOST_RUNS: u32 = 3;

/// SQL that the read-only guard has passed. [`Scraper::prepare`] makes one.
#[derive(Clone)]
pub struct Statement {
    pub(super) sql: String,
    database: DatabaseName,
    parameters: Vec<String>,
    pub(super) may_reuse: bool,
    observer: Option<Observer>,
}

impl Statement {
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
}

impl Scraper {
    /// Judges `sql`: one reading statement, on tables in scope. `parameters` are SQL expressions for its `?`.
    pub fn prepare(&self, sql: &str, parameters: &[String]) -> Result<Statement, Refusal> {
        let (database, scope) = (self.default_database(), &self.settings().scope);
        // Athena evaluates a parameter, so it could hold a subquery.
        for parameter in parameters {
            guard(&format!("SELECT ({parameter}\n)"), &database, scope)?;
        }
        let sql = guard(sql, &database, scope)?.as_str().to_owned();
        Ok(Statement {
            sql,
            database,
            parameters: parameters.to_vec(),
            may_reuse: true,
            observer: None,
        })
    }

    /// Runs a statement to its end. A timeout, the cap on bytes, or dropping this future stops it.
    pub async fn run(&self, statement: &Statement) -> Result<Results, Error> {
        let mut runs = 1;
        loop {
            let running = self.start(statement).await?;
            let finished = self.wait(&running.id).await?;
            running.finish(&finished);
            if runs == MOST_RUNS
                || !finished
                    .failure
                    .as_ref()
                    .is_some_and(|failure| failure.is_retryable)
            {
                return self.results(finished).await;
            }
            runs += 1;
        }
    }

    /// Starts a statement and leaves it running. Gives its id.
    pub async fn submit(&self, statement: &Statement) -> Result<String, Error> {
        Ok(self.start(statement).await?.detach())
    }

    /// Waits for a query that was submitted earlier. Giving up leaves it running.
    pub async fn resume(&self, id: &str) -> Result<Results, Error> {
        self.results(self.wait(id).await?).await
    }

    /// Stops a query. It is harmless once the query has finished.
    pub async fn stop(&self, id: &str) -> Result<(), Error> {
        let send = || {
            self.0
                .athena
                .stop_query_execution()
                .query_execution_id(id)
                .send()
        };
        self.0
            .caller
            .call(Operation::StopQueryExecution, &format!("query {id}"), send)
            .await
            .map(drop)
    }

    /// Runs SQL of our own making about one table. An error names the table.
    pub(crate) async fn ask_about(
        &self,
        table: &TableName,
        sql: &str,
    ) -> Result<Vec<Vec<Value>>, Error> {
        let statement = Statement {
            sql: sql.to_owned(),
            database: table.parent().clone(),
            parameters: Vec::new(),
            may_reuse: false,
            observer: None,
        };
        let rows = async { self.run(&statement).await?.collect(usize::MAX).await };
        rows.await
            .map_err(|error| Error::new(error.kind(), table, error))
    }

    fn default_database(&self) -> DatabaseName {
        let named = self
            .settings()
            .catalogs
            .iter()
            .find_map(|pattern| pattern.exact());
        DatabaseName::new(
            named.unwrap_or(DEFAULT_CATALOG),
            &self.settings().query.database,
        )
    }

    /// Were the request dropped in flight, no one would learn the id to stop.
    async fn start(&self, statement: &Statement) -> Result<Running, Error> {
        let slot = self.0.query_slots.clone().acquire_owned().await.ok();
        let request = self.start_request(statement).await?;
        let observer = statement.observer.clone();
        let scraper = self.clone();
        let start = async move {
            let (caller, send) = (&scraper.0.caller, || request.clone().send());
            let reply = caller
                .call(Operation::StartQueryExecution, &"the query", send)
                .await?;
            let id = reply.query_execution_id.unwrap_or_default();
            Ok(Running::new(scraper, id, observer, slot))
        };
        self.0.shared.see_through(start).await.unwrap_or_else(|| {
            Err(Error::new(
                ErrorKind::Unavailable,
                "the query",
                "it was abandoned",
            ))
        })
    }

    async fn start_request(
        &self,
        statement: &Statement,
    ) -> Result<aws_sdk_athena::operation::start_query_execution::builders::StartQueryExecutionFluentBuilder, Error>{
        let settings = &self.settings().query;
        let context = athena::QueryExecutionContext::builder()
            .catalog(statement.database.catalog())
            .database(statement.database.database());
        let reuse = settings
            .reuse_max_age
            .filter(|_| statement.may_reuse)
            .map(|age| {
                let minutes = i32::try_from(age.as_secs() / 60).unwrap_or(i32::MAX);
                let by_age = athena::ResultReuseByAgeConfiguration::builder()
                    .enabled(true)
                    .max_age_in_minutes(minutes);
                athena::ResultReuseConfiguration::builder()
                    .result_reuse_by_age_configuration(by_age.build())
                    .build()
            });
        Ok((self.0.athena.start_query_execution())
            // Every retry of this request carries the same token, so Athena starts it once.
            .client_request_token(uuid::Uuid::new_v4().to_string())
            .query_string(format!("{}{}", Execution::OWN_QUERY_MARK, statement.sql))
            .work_group(&settings.workgroup)
            .query_execution_context(context.build())
            .set_execution_parameters(
                Some(statement.parameters.clone()).filter(|given| !given.is_empty()),
            )
            .set_result_reuse_configuration(reuse)
            .set_result_configuration(self.result_configuration().await?))
    }

    async fn result_configuration(&self) -> Result<Option<athena::ResultConfiguration>, Error> {
        let settings = &self.settings().query;
        if settings.output_location.is_none() && settings.encryption.is_none() {
            return Ok(None);
        }
        // With managed results, naming a location is an error.
        match self.workgroup_results().await {
            Ok(results) if results.overrides_ours => return Ok(None),
            Err(error) if !error.is_permission_error() => return Err(error),
            _ => {}
        }
        let encryption = settings.encryption.as_ref().and_then(|encryption| {
            let (option, key) = match encryption {
                Encryption::SseS3 => (athena::EncryptionOption::SseS3, None),
                Encryption::SseKms(key) => (athena::EncryptionOption::SseKms, Some(key.clone())),
                Encryption::CseKms(key) => (athena::EncryptionOption::CseKms, Some(key.clone())),
            };
            athena::EncryptionConfiguration::builder()
                .encryption_option(option)
                .set_kms_key(key)
                .build()
                .ok()
        });
        let results = athena::ResultConfiguration::builder()
            .set_output_location(settings.output_location.clone());
        Ok(Some(
            results.set_encryption_configuration(encryption).build(),
        ))
    }

    pub(super) async fn execution(&self, id: &str) -> Result<Execution, Error> {
        let request = self.0.athena.get_query_execution().query_execution_id(id);
        let (operation, object) = (Operation::GetQueryExecution, format!("query {id}"));
        let send = || request.clone().send();
        let reply = self.0.caller.call(operation, &object, send).await?;
        let query = reply.query_execution.and_then(crate::execution::read);
        query.ok_or_else(|| {
            Error::new(
                ErrorKind::Malformed,
                object,
                "Athena did not tell its state",
            )
        })
    }

    /// Polls until the query ends, however it ends, or passes a limit.
    async fn wait(&self, id: &str) -> Result<Execution, Error> {
        let (settings, object) = (&self.settings().query, format!("query {id}"));
        let over = |cause: String| Error::new(ErrorKind::Invalid, &object, cause);
        let poll = async {
            let mut delays = ExponentialBuilder::new()
                .with_min_delay(Duration::from_millis(50))
                .with_factor(1.5)
                .with_max_delay(Duration::from_secs(2))
                .without_max_times()
                .build();
            loop {
                let query = self.execution(id).await?;
                let cap = settings
                    .max_scanned_bytes
                    .filter(|cap| query.scanned_bytes > *cap);
                match cap {
                    _ if query.status.is_some() => return Ok(query),
                    Some(cap) => {
                        return Err(over(format!(
                            "it scanned more than {cap} bytes: raise `max_scanned_bytes`, or narrow it"
                        )));
                    }
                    None => tokio::time::sleep(delays.next().unwrap_or_default()).await,
                }
            }
        };
        let late = || {
            over(format!(
                "it took longer than {:?}: raise the query `timeout`, or narrow it",
                settings.timeout
            ))
        };
        tokio::time::timeout(settings.timeout, poll)
            .await
            .unwrap_or_else(|_| Err(late()))
    }

    async fn results(&self, query: Execution) -> Result<Results, Error> {
        let object = format!("query {}", query.id);
        match &query.failure {
            Some(failure) => Err(failed(&object, failure)),
            None if query.status == Some(QueryStatus::Canceled) => {
                Err(Error::new(ErrorKind::Invalid, object, "it was cancelled"))
            }
            None => Results::open(self.clone(), query).await,
        }
    }
}

fn failed(object: &str, failure: &Failure) -> Error {
    let message = &failure.private_message;
    let says_denied = [
        "Access Denied",
        "AccessDenied",
        "not authorized",
        "Insufficient permissions",
        "Insufficient Lake Formation",
    ]
    .iter()
    .any(|words| message.contains(words));
    let is_denied = match failure.name.as_deref() {
        Some("PERMISSION_DENIED") => true,
        // Athena adds "or requester is not authorized" to every unknown column.
        Some("COLUMN_NOT_FOUND") => false,
        _ => says_denied,
    };
    let (kind, fix) = if is_denied {
        (
            ErrorKind::Denied,
            "grant the agent's role access to the tables, their files and the result location",
        )
    } else {
        let kind = if failure.is_retryable {
            ErrorKind::Unavailable
        } else {
            ErrorKind::Invalid
        };
        (kind, "Athena's console has the message under this id")
    };
    let name = failure.name.as_deref().unwrap_or("an error");
    let number = failure
        .number
        .map(|number| format!(" ({number})"))
        .unwrap_or_default();
    Error::new(
        kind,
        object,
        format_args!("it failed with {name}{number}: {fix}"),
    )
    .with_private_detail(Some(message))
}
