//! Turns Athena's description of a query into an [`Execution`].

use athena_agent_model::{Execution, Failure, QueryStatus, Timings};
use aws_sdk_athena::types::{
    EngineVersion, QueryExecution, QueryExecutionState, QueryExecutionStatistics,
    QueryExecutionStatus,
};

use crate::aws;

/// The words that Athena's error names are made of. A name with any other word could be data.
const ERROR_WORDS: &str = include_str!("error_words.txt");

/// What runs a workgroup's queries.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Engine {
    /// Athena's usual SQL engine.
    Trino,
    DuckDb,
    Spark,
}

impl Engine {
    /// The engine that Athena names, if it names one.
    pub fn of(version: Option<&EngineVersion>) -> Option<Self> {
        let version = version?;
        let selected = version.selected_engine_version();
        let name = version.effective_engine_version().or(selected)?;
        Some(match name.to_lowercase() {
            name if name.contains("duckdb") => Self::DuckDb,
            name if name.contains("spark") => Self::Spark,
            _ => Self::Trino,
        })
    }
}

/// Gives `None` where Athena left out the query's id, its status or its time of submission.
pub(crate) fn read(query: QueryExecution) -> Option<Execution> {
    let state = query.status?;
    let status = match state.state {
        Some(QueryExecutionState::Succeeded) => Some(QueryStatus::Success),
        Some(QueryExecutionState::Failed) => Some(QueryStatus::Failed),
        Some(QueryExecutionState::Cancelled) => Some(QueryStatus::Canceled),
        _ => None,
    };
    let context = query.query_execution_context.as_ref();
    let named = |name: &Option<String>| name.clone().filter(|name| !name.is_empty());
    let statistics = query.statistics.as_ref();
    let scanned_bytes =
        statistics.and_then(|statistics| unsigned(statistics.data_scanned_in_bytes));
    let reuse = statistics.and_then(|statistics| statistics.result_reuse_information());
    let dpu_count = statistics.and_then(|statistics| statistics.dpu_count);
    Some(Execution {
        id: query.query_execution_id?,
        sql: query.query.unwrap_or_default(),
        workgroup: query.work_group.unwrap_or_default(),
        catalog: context.and_then(|context| named(&context.catalog)),
        database: context.and_then(|context| named(&context.database)),
        status,
        submitted_at: aws::time(state.submission_date_time?)?,
        finished_at: state.completion_date_time.and_then(aws::time),
        statement_type: query.statement_type.map(|kind| kind.as_str().to_owned()),
        substatement_type: query.substatement_type,
        scanned_bytes: scanned_bytes.unwrap_or_default(),
        is_reused: reuse.is_some_and(|reuse| reuse.reused_previous_result),
        dpu_count: dpu_count.filter(|count| *count > 0.0),
        is_duckdb: Engine::of(query.engine_version.as_ref()) == Some(Engine::DuckDb),
        timings: statistics.map(read_timings).unwrap_or_default(),
        failure: (status == Some(QueryStatus::Failed)).then(|| read_failure(&state)),
        output_location: query
            .result_configuration
            .and_then(|result| result.output_location),
    })
}

fn unsigned(number: Option<i64>) -> Option<u64> {
    number?.try_into().ok()
}

fn read_timings(statistics: &QueryExecutionStatistics) -> Timings {
    Timings {
        total_ms: unsigned(statistics.total_execution_time_in_millis),
        engine_ms: unsigned(statistics.engine_execution_time_in_millis),
        planning_ms: unsigned(statistics.query_planning_time_in_millis),
        queue_ms: unsigned(statistics.query_queue_time_in_millis),
        pre_processing_ms: unsigned(statistics.service_pre_processing_time_in_millis),
        post_processing_ms: unsigned(statistics.service_processing_time_in_millis),
    }
}

fn read_failure(status: &QueryExecutionStatus) -> Failure {
    let error = status.athena_error();
    let message = status
        .state_change_reason()
        .or(error.and_then(|error| error.error_message()))
        .unwrap_or_default();
    Failure {
        name: error_name(message),
        category: error.and_then(|error| error.error_category),
        number: error.and_then(|error| error.error_type),
        is_retryable: error.is_some_and(|error| error.retryable),
        private_message: message.to_owned(),
    }
}

fn error_name(message: &str) -> Option<String> {
    let (name, _) = message.split_once(':')?;
    let is_known = |word: &str| ERROR_WORDS.split_whitespace().any(|known| known == word);
    (name.len() <= 64 && name.split('_').all(is_known)).then(|| name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::error_name;

    #[test]
    fn only_an_engines_own_words_make_an_error_name() {
        assert_eq!(
            error_name("INVALID_CAST_ARGUMENT: Cannot cast 'x'").unwrap(),
            "INVALID_CAST_ARGUMENT"
        );
        for message in [
            "ACME_CORP: over its limit",
            "line 1:8: mismatched input",
            "TYPE_MISMATCH",
            ": x",
        ] {
            assert_eq!(error_name(message), None);
        }
    }
}
