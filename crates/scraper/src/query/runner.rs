//! Starts a query once, waits for it, and stops it at a limit.

use std::time::Duration;

use athena_agent_model::{QueryStatus, TableName};
use backon::{BackoffBuilder, ExponentialBuilder};

use super::running::Running;
use super::statement::ScanCheck;
use super::{Results, Statement, Value, failure};
use crate::{Error, ErrorKind, Execution, Operation, Scraper, execution};

/// A failed query is free, so one that Athena calls retryable is run again.
const MAX_RUNS: u32 = 3;

impl Scraper {
    /// Runs a statement to its end. A timeout, a cap on bytes, or dropping this future stops it.
    pub async fn run(&self, statement: &Statement) -> Result<Results, Error> {
        let mut runs = 1;
        loop {
            let running = self.start(statement).await?;
            let finished = self
                .wait(&running.id, statement.scan_check.as_ref())
                .await?;
            running.finish(&finished);
            let failure = finished.failure.as_ref();
            if runs == MAX_RUNS || !failure.is_some_and(|failure| failure.is_retryable) {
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
        self.results(self.wait(id, None).await?).await
    }

    /// Stops a query. It is harmless once the query has finished.
    pub async fn stop(&self, id: &str) -> Result<(), Error> {
        let request = self.0.athena.stop_query_execution().query_execution_id(id);
        let object = format!("query {id}");
        let send = || request.clone().send();
        self.0
            .caller
            .call(Operation::StopQueryExecution, &object, send)
            .await?;
        Ok(())
    }

    /// Runs SQL that this crate wrote about one table. An error names the table.
    pub(crate) async fn ask_about(
        &self,
        table: &TableName,
        sql: &str,
    ) -> Result<Vec<Vec<Value>>, Error> {
        let statement = Statement::trusted(sql, table.parent().clone());
        let rows = async { self.run(&statement).await?.collect(usize::MAX).await };
        rows.await
            .map_err(|error| Error::new(error.kind(), table, error))
    }

    async fn start(&self, statement: &Statement) -> Result<Running, Error> {
        let slot = self.0.query_slots.clone().acquire_owned().await.ok();
        if let Some(check) = &statement.scan_check {
            check(0).map_err(|cause| Error::new(ErrorKind::Invalid, "the query", cause))?;
        }
        let request = self.start_request(statement).await?;
        let observer = statement.observer.clone();
        let scraper = self.clone();
        let start = async move {
            let send = || request.clone().send();
            let reply = scraper
                .0
                .caller
                .call(Operation::StartQueryExecution, &"the query", send)
                .await?;
            let id = reply.query_execution_id.unwrap_or_default();
            Ok(Running::new(scraper, id, observer, slot))
        };
        // The request outlives this future. If it were dropped in flight, the id to stop would never be known.
        let started = self.0.shared.run_with_grace_period(start).await;
        started.unwrap_or_else(|| {
            Err(Error::new(
                ErrorKind::Unavailable,
                "the query",
                "it was abandoned",
            ))
        })
    }

    pub(super) async fn execution(&self, id: &str) -> Result<Execution, Error> {
        let request = self.0.athena.get_query_execution().query_execution_id(id);
        let object = format!("query {id}");
        let send = || request.clone().send();
        let reply = self
            .0
            .caller
            .call(Operation::GetQueryExecution, &object, send)
            .await?;
        let query = reply.query_execution.and_then(execution::read);
        query.ok_or_else(|| {
            Error::new(
                ErrorKind::Malformed,
                object,
                "Athena did not tell its state",
            )
        })
    }

    /// Waits until the query ends, however it ends, or passes a limit.
    async fn wait(&self, id: &str, scan_check: Option<&ScanCheck>) -> Result<Execution, Error> {
        let timeout = self.settings().query.timeout;
        let finished = tokio::time::timeout(timeout, self.poll(id, scan_check)).await;
        finished.unwrap_or_else(|_| {
            let cause =
                format!("it took longer than {timeout:?}: raise the query `timeout`, or narrow it");
            Err(past_limit(id, &cause))
        })
    }

    async fn poll(&self, id: &str, scan_check: Option<&ScanCheck>) -> Result<Execution, Error> {
        let mut delays = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(50))
            .with_factor(1.5)
            .with_max_delay(Duration::from_secs(2))
            .without_max_times()
            .build();
        loop {
            let query = self.execution(id).await?;
            if query.status.is_some() {
                return Ok(query);
            }
            let is_passed = |cap: &u64| query.scanned_bytes > *cap;
            if let Some(cap) = self.settings().query.max_scanned_bytes.filter(is_passed) {
                let cause = format!(
                    "it scanned more than {cap} bytes: raise `max_scanned_bytes`, or narrow it"
                );
                return Err(past_limit(id, &cause));
            }
            if let Some(check) = scan_check {
                check(query.scanned_bytes).map_err(|cause| past_limit(id, &cause))?;
            }
            tokio::time::sleep(delays.next().unwrap_or_default()).await;
        }
    }

    async fn results(&self, query: Execution) -> Result<Results, Error> {
        let object = format!("query {}", query.id);
        match &query.failure {
            Some(failure) => Err(failure::to_error(&object, failure)),
            None if query.status == Some(QueryStatus::Canceled) => {
                Err(Error::new(ErrorKind::Invalid, object, "it was cancelled"))
            }
            None => Results::open(self.clone(), query).await,
        }
    }
}

fn past_limit(id: &str, cause: &str) -> Error {
    Error::new(ErrorKind::Invalid, format_args!("query {id}"), cause)
}
