//! The messages of the task stream.

use athena_agent_model::{
    Command, MetricRow, MetricValue, Pattern, QueryRows, Rule, Scope, SqlQuery, Task, TaskOutput,
    Time,
};
use athena_agent_proto::agent::{
    self as proto, agent_task, agent_task_data::Data, connect_request, fetch_metrics_result,
    fetch_segments_result::SegmentRow,
};
use athena_agent_proto::{common, ingest};
use chrono::Datelike;
use prost::Message;
use prost_types::Timestamp;

use super::{ATHENA, timestamp};
use crate::synq::messages::{Hello, LogLine};
use crate::synq::request::MAX_MESSAGE_BYTES;

/// Errors and log lines are cut to this.
const MAX_TEXT_BYTES: usize = 8 << 10;
/// Leaves room for the ids around a result.
const MAX_RESULT_BYTES: usize = MAX_MESSAGE_BYTES - 1024;

pub(crate) type Reply = proto::AgentTaskResponse;

pub(crate) fn hello(hello: Hello) -> proto::ConnectRequest {
    let connections = hello.connections.into_iter();
    let connections = connections.map(|connection| proto::hello::AvailableConnection {
        connection_id: connection.id,
        name: connection.name,
        disabled: connection.disabled,
        r#type: ATHENA.to_owned(),
        instance: connection.instance,
        databases: connection.catalogs,
    });
    request(connect_request::Message::Hello(proto::Hello {
        name: hello.name,
        build_version: hello.version,
        build_time: hello.build_time,
        available_connections: connections.collect(),
    }))
}

pub(crate) fn log(line: LogLine) -> proto::ConnectRequest {
    let level = match line.is_error {
        true => proto::LogLevel::Error,
        false => proto::LogLevel::Warn,
    };
    request(connect_request::Message::Log(proto::Log {
        time: Some(timestamp(line.time)),
        message: shortened(line.message),
        level: level.into(),
    }))
}

pub(crate) fn on_stream(reply: Reply) -> proto::ConnectRequest {
    request(connect_request::Message::TaskResponse(reply))
}

/// The body of `IngestTaskResults`.
pub(crate) fn off_stream(reply: Reply, state_at: Timestamp) -> Vec<u8> {
    ingest::IngestTaskResultsRequest {
        connection_id: reply.connection_id,
        task_id: reply.task_id,
        state_at: Some(state_at),
        task_data: reply.task_data,
    }
    .encode_to_vec()
}

fn request(message: connect_request::Message) -> proto::ConnectRequest {
    let message = Some(message);
    proto::ConnectRequest { message }
}

fn shortened(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
    text
}

/// An error's text is sent as the task's reply.
pub(crate) fn task(task: proto::AgentTask) -> Result<Task, String> {
    let command = match task.command {
        Some(agent_task::Command::FetchFullCatalog(_)) => Command::Catalog,
        Some(agent_task::Command::FetchFullMetrics(_)) => Command::Metrics,
        Some(agent_task::Command::FetchSegments(command)) => {
            Command::Segments(sql_query(command.sql_query.unwrap_or_default())?)
        }
        Some(agent_task::Command::FetchMetrics(command)) => {
            if command.sql_queries.is_empty() {
                return Err("the task has no SQL".into());
            }
            let queries = command.sql_queries.into_iter().map(sql_query);
            Command::MetricQueries {
                queries: queries.collect::<Result<_, _>>()?,
                context: command.command_context,
            }
        }
        Some(agent_task::Command::FetchTableStats(command)) => {
            let filter = command.scope_filter.ok_or("the task has no scope_filter")?;
            Command::TableStats {
                scope: Scope {
                    include: rules(filter.include)?,
                    exclude: rules(filter.exclude)?,
                },
                context: command.command_context,
            }
        }
        None => return Err("this version of the agent does not know the task's command".into()),
    };
    Ok(Task {
        connection_id: task.connection_id,
        id: task.task_id,
        scheduled_at: task.scheduled_at.map(time).transpose()?,
        deadline_at: task.deadline_at.map(time).transpose()?,
        command,
    })
}

fn time(stamp: Timestamp) -> Result<Time, &'static str> {
    Time::from_timestamp(stamp.seconds, stamp.nanos.cast_unsigned())
        .ok_or("the task has a time that is out of range")
}

fn sql_query(query: proto::SqlQuery) -> Result<SqlQuery, &'static str> {
    if query.sql.is_empty() {
        return Err("the task has no SQL");
    }
    // Zero is taken as unset: an empty result would read as an empty table.
    let limit = query.limit_results.filter(|&limit| limit > 0);
    Ok(SqlQuery {
        sql: query.sql,
        limit: limit.and_then(|limit| limit.try_into().ok()),
        id: query.query_id,
    })
}

fn rules(rules: Vec<common::ScopeRule>) -> Result<Vec<Rule>, String> {
    let pattern = |text: String| Pattern::try_from(text).map_err(|error| error.to_string());
    let rule = |rule: common::ScopeRule| {
        Ok(Rule {
            database: pattern(rule.database)?,
            schema: pattern(rule.schema)?,
            table: pattern(rule.table)?,
        })
    };
    rules.into_iter().map(rule).collect()
}

pub(crate) fn reply(
    connection_id: String,
    task_id: String,
    outcome: Result<TaskOutput, String>,
) -> Reply {
    let (task_data, error) = match outcome.and_then(task_data) {
        Ok(data) => (data, None),
        Err(error) => (None, Some(shortened(error))),
    };
    Reply {
        connection_id,
        task_id,
        error,
        task_data,
    }
}

fn task_data(output: TaskOutput) -> Result<Option<proto::AgentTaskData>, String> {
    let data = match output {
        TaskOutput::Done => return Ok(None),
        TaskOutput::Segments(segments) => {
            let rows = segments.into_iter().map(|segment| SegmentRow {
                segment: segment.name,
                count: segment.count,
            });
            Data::FetchSegmentsResult(proto::FetchSegmentsResult {
                rows: rows.collect(),
            })
        }
        TaskOutput::Metrics { results, context } => {
            Data::FetchMetricsResult(proto::FetchMetricsResult {
                query_rows: results.into_iter().map(query_rows).collect(),
                command_context: context,
            })
        }
    };
    match data.encoded_len() {
        ..=MAX_RESULT_BYTES => Ok(Some(proto::AgentTaskData { data: Some(data) })),
        size => Err(format!(
            "the result is too large: {size} bytes, where a message holds 4 MiB. Ask for fewer rows"
        )),
    }
}

fn query_rows(result: QueryRows) -> fetch_metrics_result::QueryRows {
    let row = |row: MetricRow| fetch_metrics_result::MetricsRow {
        segment: row.segment,
        column_values: row.values.into_iter().map(column_value).collect(),
    };
    fetch_metrics_result::QueryRows {
        rows: result.rows.into_iter().map(row).collect(),
        query_id: result.id,
    }
}

fn column_value((name, value): (String, MetricValue)) -> fetch_metrics_result::ColumnValue {
    use fetch_metrics_result::column_value::Value;
    fetch_metrics_result::ColumnValue {
        name,
        is_null: value == MetricValue::Null,
        value: match value {
            MetricValue::Integer(number) => Some(Value::IntValue(number)),
            MetricValue::BigInteger(digits) => Some(Value::BigIntValue(digits)),
            MetricValue::Double(number) => Some(Value::DoubleValue(number)),
            // Protobuf has no other years.
            MetricValue::Time(time) => (1..=9999)
                .contains(&time.year())
                .then(|| Value::TimeValue(timestamp(time))),
            MetricValue::Null | MetricValue::Other => None,
        },
    }
}
