//! CloudTrail's event history, which holds a `StartQueryExecution` for each query.

use chrono::{SecondsFormat, Utc};
use serde_json::json;

use super::{
    error::{Error, Result},
    paging::Page,
    route::Request,
};
use crate::Lake;

pub(super) fn serve(lake: &Lake, request: &Request) -> Result<String> {
    if request.call.operation != "LookupEvents" {
        return Err(Error::denied(&request.call));
    }
    let only = json!([{"AttributeKey": "EventName", "AttributeValue": "StartQueryExecution"}]);
    if request["LookupAttributes"] != only {
        let message = "The sandbox looks up only the EventName StartQueryExecution";
        return Err(Error::new(400, "InvalidLookupAttributesException", message));
    }
    let start = request["StartTime"].as_f64().unwrap_or(f64::MIN);
    let end = request["EndTime"].as_f64().unwrap_or(f64::MAX);
    if start > end {
        let message = "The start time is after the end time";
        return Err(Error::new(400, "InvalidTimeRangeException", message));
    }
    let page = Page::new(request, 50)?;
    let now = Utc::now();
    let mut queries: Vec<_> = (lake.history.all())
        .filter(|(_, query)| query.event_arrives().is_some_and(|at| at <= now))
        .filter(|(_, query)| (start..=end).contains(&(query.submitted.timestamp() as f64)))
        .map(|(id, query)| {
            (
                format!("{:012} {id}", query.submitted.timestamp()),
                id,
                query,
            )
        })
        .filter(|(key, ..)| page.after.is_empty() || *key < page.after)
        .collect();
    queries.sort_unstable_by(|a, b| b.0.cmp(&a.0));
    let events = queries.into_iter().map(|(key, id, query)| {
        let record = json!({
            "eventSource": "athena.amazonaws.com",
            "eventName": "StartQueryExecution",
            "eventTime": query.submitted.to_rfc3339_opts(SecondsFormat::Secs, true),
            "awsRegion": lake.region,
            "userIdentity": query.caller.user_identity(&lake.account_id),
            "requestParameters": {"queryString": "***OMITTED***"},
            "responseElements": {"queryExecutionId": id.to_string()},
        });
        let event = json!({
            "EventName": "StartQueryExecution",
            "EventSource": "athena.amazonaws.com",
            "EventTime": query.submitted.timestamp(),
            "CloudTrailEvent": record.to_string(),
        });
        (key, event.to_string())
    });
    Ok(page.json("Events", events))
}
