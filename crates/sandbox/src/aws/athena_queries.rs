//! Starting, stopping and reading queries.

use std::{collections::HashMap, sync::Arc, time::Duration};

use chrono::Utc;
use serde_json::{Value, json};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    Answer, Shared,
    athena::{execution, output_location, workgroup},
    error::{Error, Result},
    paging::Page,
    route::Request,
    trino,
};
use crate::{
    Lake, Query, WorkGroup,
    lake::{merge, text},
};

const MAX_SQL_BYTES: usize = 262_144;

#[derive(Clone)]
pub(super) enum Engine {
    Function(Arc<dyn Fn(&str) -> Answer + Send + Sync>),
    Trino(String),
}

#[derive(Default)]
pub(super) struct Runs {
    /// By request token: the query's id, and the parameters that a repeat must match.
    started: HashMap<String, (String, Value)>,
    answers: HashMap<String, Answer>,
    /// Dropping one stops its query at Trino.
    forwarded: HashMap<String, DropGuard>,
}

/// The engine when no other is given. It answers only `SELECT` of a number.
pub(super) fn trivia(sql: &str) -> Answer {
    let code = sql.trim_end().trim_end_matches(';').lines();
    let code = code.filter(|line| !line.starts_with("--"));
    let words: Vec<&str> = code.flat_map(str::split_whitespace).collect();
    if let [select, number] = words[..]
        && select.eq_ignore_ascii_case("select")
        && let Ok(number) = number.parse::<i32>()
    {
        return Answer::Rows {
            columns: vec![("_col0".into(), "integer".into())],
            rows: vec![vec![Some(number.to_string())]],
            scanned: 0,
        };
    }
    Answer::Fail("NOT_SUPPORTED: The sandbox has no SQL engine".into())
}

pub(super) fn start(shared: &Arc<Shared>, request: &Request) -> Result<String> {
    let sql = request.text("QueryString");
    let token = request.text("ClientRequestToken");
    if !(1..=MAX_SQL_BYTES).contains(&sql.len()) || !(32..=128).contains(&token.len()) {
        return Err(Error::invalid(
            "athena",
            "QueryString or ClientRequestToken has an invalid length",
        ));
    }
    let reply = |id: &str| Ok(json!({"QueryExecutionId": id}).to_string());
    let location = &request["ResultConfiguration"]["OutputLocation"];
    let compared = json!([sql, request["QueryExecutionContext"], location]);
    let mut runs = shared.runs.lock();
    match runs.started.get(token) {
        Some((id, first)) if *first == compared => return reply(id),
        Some(_) => {
            let message = "Idempotent parameters do not match";
            return Err(Error::invalid_request(
                "IDEMPOTENT_PARAMETER_MISMATCH",
                message,
            ));
        }
        None => {}
    }
    let id = submit(&mut shared.lake.lock(), request)?;
    runs.started.insert(token.into(), (id.clone(), compared));
    drop(runs);

    let engine = shared.engine.lock().clone();
    match engine {
        Engine::Function(answer) => record_answer(shared, &id, answer(sql)),
        Engine::Trino(url) => {
            let stop = CancellationToken::new();
            shared
                .runs
                .lock()
                .forwarded
                .insert(id.clone(), stop.clone().drop_guard());
            let shared = Arc::downgrade(shared);
            let id = id.clone();
            let request = request.call.request.clone();
            tokio::spawn(async move {
                let answer = trino::run(&url, &request, &stop).await;
                if let Some(shared) = shared.upgrade() {
                    record_answer(&shared, &id, answer);
                }
            });
        }
    }
    reply(&id)
}

/// Adds the query to the history as running, if its workgroup takes it.
fn submit(lake: &mut Lake, request: &Request) -> Result<String> {
    let (name, listing) = workgroup(lake, request)?;
    let asked = &request["ResultConfiguration"];
    let mut results = json!({"OutputLocation": output_location(name, listing.setup)});
    let refuse = |message| Err(Error::invalid("athena", message));
    match listing.setup {
        WorkGroup::Disabled => return refuse("WorkGroup is disabled"),
        WorkGroup::Spark => return refuse("The workgroup's engine does not run SQL"),
        WorkGroup::ManagedResults if asked.is_null() => results = Value::Null,
        WorkGroup::ManagedResults => {
            return refuse(
                "ManagedQueryResultsConfiguration and ResultConfiguration cannot be set together.",
            );
        }
        WorkGroup::NoLocation if asked["OutputLocation"].is_null() => {
            return refuse(
                "No output location provided. Set one in the workgroup or in the request.",
            );
        }
        WorkGroup::Enforced => {}
        _ if asked.is_object() => merge(&mut results, asked.clone()),
        _ => {}
    }
    let mut echoed = json!({
        "ResultConfiguration": results,
        "ResultReuseConfiguration": request["ResultReuseConfiguration"],
    });
    if request["QueryExecutionContext"].is_object() {
        echoed["QueryExecutionContext"] = request["QueryExecutionContext"].clone();
    }
    let query = Query::new(request.text("QueryString")).workgroup(name);
    let id = lake.add_query(query.age(Duration::ZERO).state("RUNNING").with(echoed));
    if let Some(folder) = results["OutputLocation"].as_str()
        && let Some(query) = lake.history.query_mut(&id)
    {
        let file = format!("{}/{id}.csv", folder.trim_end_matches('/'));
        query
            .patches
            .push(json!({"ResultConfiguration": {"OutputLocation": file}}));
    }
    Ok(id)
}

fn record_answer(shared: &Shared, id: &str, answer: Answer) {
    let mut runs = shared.runs.lock();
    let mut lake = shared.lake.lock();
    runs.forwarded.remove(id);
    let Some(query) = lake
        .history
        .query_mut(id)
        .filter(|query| !query.is_finished())
    else {
        return;
    };
    match &answer {
        Answer::Hang { scanned } => query.scanned = *scanned,
        Answer::Fail(message) => {
            query.error = Some(message.as_str().into());
            // Athena calls its own faults retryable.
            if message.starts_with("INTERNAL_ERROR") {
                let error = json!({"ErrorCategory": 1, "Retryable": true});
                query
                    .patches
                    .push(json!({"Status": {"AthenaError": error}}));
            }
            query.finish("FAILED");
        }
        Answer::Rows { rows, scanned, .. } => {
            query.scanned = *scanned;
            query.finish("SUCCEEDED");
            let execution = lake.query(id).unwrap_or_default();
            if let Some(file) = execution["ResultConfiguration"]["OutputLocation"].as_str() {
                let size: usize = rows.iter().flatten().flatten().map(String::len).sum();
                lake.put_data_file(file, size as u64, Utc::now());
                lake.put_data_file(&format!("{file}.metadata"), 64, Utc::now());
            }
            runs.answers.insert(id.into(), answer);
        }
    }
}

pub(super) fn stop(shared: &Shared, request: &Request) -> Result<String> {
    let mut runs = shared.runs.lock();
    let mut lake = shared.lake.lock();
    execution(&lake, request)?;
    let id = request.text("QueryExecutionId");
    runs.forwarded.remove(id);
    if let Some(query) = lake
        .history
        .query_mut(id)
        .filter(|query| !query.is_finished())
    {
        query.finish("CANCELLED");
    }
    Ok("{}".into())
}

pub(super) fn results(shared: &Shared, request: &Request) -> Result<String> {
    let execution = execution(&shared.lake.lock(), request)?;
    let state = text(&execution["Status"]["State"]);
    if state != "SUCCEEDED" {
        let message = format!("Query has not finished successfully. Current state: {state}");
        return Err(Error::invalid_request(
            "INVALID_QUERY_EXECUTION_STATE",
            message,
        ));
    }
    let runs = shared.runs.lock();
    let Some(Answer::Rows { columns, rows, .. }) =
        runs.answers.get(request.text("QueryExecutionId"))
    else {
        return Err(Error::invalid_request(
            "RESULT_NOT_FOUND",
            "Could not find results",
        ));
    };
    let header = [columns.iter().map(|(name, _)| Some(name.clone())).collect()];
    let (header, rows, updated): (&[Vec<_>], &[_], u64) = match text(&execution["SubstatementType"])
    {
        "SELECT" | "EXPLAIN" | "SHOW_FUNCTIONS" => (&header, rows, 0),
        // An engine answers a write with one cell, the number of rows.
        "INSERT" | "UPDATE" | "DELETE" | "MERGE" | "UNLOAD" | "CREATE_TABLE_AS_SELECT" => {
            let cell = rows.iter().flatten().flatten().next();
            (
                &[],
                &[],
                cell.and_then(|count| count.parse().ok()).unwrap_or(0),
            )
        }
        _ => (&[], rows, 0),
    };
    let page = Page::new(request, 1000)?;
    let served: usize = page.after.parse().unwrap_or(0);
    let cell = |value: &Option<String>| {
        value
            .as_ref()
            .map_or(json!({}), |value| json!({"VarCharValue": value}))
    };
    let rest = header.iter().chain(rows).enumerate().skip(served);
    let (rows, token) = page.take(rest.map(|(n, row)| {
        (
            n + 1,
            json!({"Data": Value::from_iter(row.iter().map(cell))}),
        )
    }));
    let columns: Value = columns
        .iter()
        .map(|(name, kind)| column_info(name, kind))
        .collect();
    let mut reply = json!({"UpdateCount": updated, "ResultSet": {"ResultSetMetadata": {"ColumnInfo": columns}}});
    reply["ResultSet"]["Rows"] = rows.into();
    merge(&mut reply, json!({"NextToken": token}));
    Ok(reply.to_string())
}

/// Athena names a type without its parameters: `timestamp(3) with time zone` loses the `(3)`.
fn column_info(name: &str, kind: &str) -> Value {
    let (base, rest) = kind.split_once('(').unwrap_or((kind, ""));
    let (parameters, suffix) = rest.rsplit_once(')').unwrap_or_default();
    let mut numbers = parameters
        .split(',')
        .map_while(|number| number.trim().parse::<i32>().ok());
    let base = if base == "real" { "float" } else { base };
    json!({
        "CatalogName": "hive",
        "Name": name,
        "Label": name,
        "Type": format!("{base}{suffix}"),
        "Precision": numbers.next().unwrap_or(0),
        "Scale": numbers.next().unwrap_or(0),
        "Nullable": "UNKNOWN",
        "CaseSensitive": base.ends_with("char"),
    })
}
