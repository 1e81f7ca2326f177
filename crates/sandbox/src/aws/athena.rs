//! Athena's workgroups and query history.

use std::{ops::Bound, sync::Arc};

use serde_json::{Value, json};

use super::{
    AwsFault, Shared, athena_metadata, athena_queries,
    error::{Error, Result},
    paging::Page,
    route::Request,
};
use crate::{
    Lake, WorkGroup,
    lake::{Listing, items, text},
};

pub(super) fn serve(shared: &Arc<Shared>, request: &Request) -> Result<String> {
    match request.call.operation.as_str() {
        "StartQueryExecution" => athena_queries::start(shared, request),
        "StopQueryExecution" => athena_queries::stop(shared, request),
        "GetQueryResults" => athena_queries::results(shared, request),
        "GetQueryExecution" => {
            let execution = execution(&shared.lake.lock(), request)?;
            Ok(json!({"QueryExecution": execution}).to_string())
        }
        "BatchGetQueryExecution" => batch(shared, request),
        "ListQueryExecutions" => list(&shared.lake.lock(), request),
        "GetPreparedStatement" => {
            let lake = shared.lake.lock();
            let (_, listing) = workgroup(&lake, request)?;
            let missing = || Error::new(400, "ResourceNotFoundException", "No such statement");
            let statement = listing.prepared.get(request.text("StatementName"));
            Ok(json!({"PreparedStatement": statement.ok_or_else(missing)?}).to_string())
        }
        "ListWorkGroups" => {
            let lake = shared.lake.lock();
            let page = Page::new(request, 50)?;
            let workgroups = page.rest(&lake.history.workgroups);
            let summaries =
                workgroups.map(|(name, listing)| (name, summary(name, listing.setup).to_string()));
            Ok(page.json("WorkGroups", summaries))
        }
        "GetWorkGroup" => {
            let lake = shared.lake.lock();
            let (name, Listing { setup, .. }) = workgroup(&lake, request)?;
            let mut workgroup = summary(name, *setup);
            workgroup["Configuration"] = json!({
                "EngineVersion": workgroup["EngineVersion"],
                "EnforceWorkGroupConfiguration": *setup == WorkGroup::Enforced,
                "ManagedQueryResultsConfiguration": {"Enabled": *setup == WorkGroup::ManagedResults},
            });
            if let Some(location) = output_location(name, *setup) {
                workgroup["Configuration"]["ResultConfiguration"] =
                    json!({"OutputLocation": location});
            }
            Ok(json!({"WorkGroup": workgroup}).to_string())
        }
        _ => athena_metadata::serve(&shared.lake.lock(), request),
    }
}

pub(super) fn workgroup<'a>(
    lake: &'a Lake,
    request: &'a Request,
) -> Result<(&'a str, &'a Listing)> {
    let name = request["WorkGroup"].as_str().unwrap_or("primary");
    let listing = lake.history.workgroups.get(name);
    let missing = || Error::invalid("athena", format!("WorkGroup {name} is not found."));
    Ok((name, listing.ok_or_else(missing)?))
}

pub(super) fn output_location(workgroup: &str, setup: WorkGroup) -> Option<String> {
    let has_none = matches!(setup, WorkGroup::ManagedResults | WorkGroup::NoLocation);
    (!has_none).then(|| format!("s3://sandbox-results/{workgroup}/"))
}

pub(super) fn execution(lake: &Lake, request: &Request) -> Result<Value> {
    let id = request.text("QueryExecutionId");
    lake.query(id).ok_or_else(|| {
        let message = format!("QueryExecution {id} was not found");
        Error::invalid_request("QUERY_EXECUTION_NOT_FOUND", message)
    })
}

fn summary(name: &str, setup: WorkGroup) -> Value {
    let state = match setup {
        WorkGroup::Disabled => "DISABLED",
        _ => "ENABLED",
    };
    let mut summary =
        json!({"Name": name, "State": state, "EngineVersion": setup.engine_version()});
    if setup == WorkGroup::IdentityCenter {
        summary["IdentityCenterApplicationArn"] =
            json!("arn:aws:sso::123456789012:application/ssoins-1/apl-1");
    }
    summary
}

fn list(lake: &Lake, request: &Request) -> Result<String> {
    let (_, listing) = workgroup(lake, request)?;
    let page = Page::new(request, 50)?;
    let place = |(millis, arrival): (&str, &str)| millis.parse().ok().zip(arrival.parse().ok());
    let before: Option<(i64, usize)> = page.after.split_once(' ').and_then(place);
    let older = (
        Bound::Unbounded,
        before.map_or(Bound::Unbounded, Bound::Excluded),
    );
    let ids = listing.ids.range(older).rev();
    let ids =
        ids.map(|((millis, arrival), id)| (format!("{millis} {arrival}"), format!("\"{id}\"")));
    Ok(page.json("QueryExecutionIds", ids))
}

fn batch(shared: &Shared, request: &Request) -> Result<String> {
    let ids = items(&request["QueryExecutionIds"]);
    if !(1..=50).contains(&ids.len()) {
        return Err(Error::invalid(
            "athena",
            "QueryExecutionIds must hold 1 to 50 ids",
        ));
    }
    let mut ids: Vec<&str> = ids.iter().map(text).collect();
    // Athena does not keep the order of the request.
    ids.sort_unstable();
    let mut found = Vec::new();
    let mut unprocessed = Vec::new();
    for id in ids {
        let skipped =
            shared.unprocessed.lock().remove(id) || request.fault == Some(AwsFault::EmptyPage);
        let failure = |code| json!({"QueryExecutionId": id, "ErrorCode": code});
        match shared.lake.lock().query(id) {
            _ if skipped => unprocessed.push(failure("INTERNAL_ERROR")),
            Some(execution) => found.push(execution.to_string()),
            None => unprocessed.push(failure("INVALID_INPUT")),
        }
    }
    let found = found.join(",");
    let unprocessed = Value::from(unprocessed);
    Ok(format!(
        r#"{{"QueryExecutions":[{found}],"UnprocessedQueryExecutionIds":{unprocessed}}}"#
    ))
}
