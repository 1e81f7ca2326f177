//! Who started each query, from CloudTrail's event history.

use std::ops::Range;
use std::sync::LazyLock;

use athena_agent_model::Time;
use aws_sdk_cloudtrail::types::{LookupAttribute, LookupAttributeKey};
use aws_smithy_types::DateTime;
use futures::TryStreamExt;
use regex_lite::Regex;
use serde_json::Value;

use crate::{Error, ErrorKind, Operation, Scraper, aws};

const PAGE_SIZE: i32 = 50;
const OBJECT: &str = "CloudTrail";

/// The session names that AWS's services and SDKs make up. They name no person.
static GENERATED_SESSION_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let names = [
        // EC2 instances, ECS tasks, and bare timestamps or UUIDs.
        "m?i-[0-9a-f]{8,}",
        "[0-9a-f-]{32,}",
        "[0-9]+",
        "(QuickSight-RoleSession|botocore-session|aws-sdk|aws-go-sdk|web-identity-token|assume-role)-.*",
        "GlueJobRunnerSession|SageMaker|AmazonMWAA-.*",
    ];
    Regex::new(&format!("^({})$", names.join("|"))).expect("the pattern is valid")
});

/// A page of CloudTrail's records of `StartQueryExecution`, newest first.
#[derive(Debug, Clone, Default)]
pub struct QueryStarts {
    /// The records of the calls that started a query.
    pub starts: Vec<QueryStart>,
    /// The time of the page's oldest record, refused calls included.
    pub oldest: Option<Time>,
    /// Where the next page starts, if there is one.
    pub next: Option<String>,
}

/// Who started one query.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct QueryStart {
    /// The query's id.
    pub query_id: String,
    /// The name of the IAM role, if a role started it.
    pub role: Option<String>,
    /// The person, if the record names one.
    pub user: Option<String>,
}

impl Scraper {
    /// A page of the records of the queries that were started in `period`, its end included.
    ///
    /// `token` is an earlier [`QueryStarts::next`] for the same period. All the scrapers of one
    /// account and region together keep to [`Settings::lookups_per_second`](crate::Settings::lookups_per_second).
    pub async fn query_starts(
        &self,
        period: Range<Time>,
        token: Option<String>,
    ) -> Result<QueryStarts, Error> {
        let per_second = self.settings().lookups_per_second;
        let rate = &self
            .shared()
            .quotas
            .of_lookups(self.instance().await?, per_second);
        let event_name = LookupAttribute::builder()
            .attribute_key(LookupAttributeKey::EventName)
            .attribute_value(Operation::StartQueryExecution.name())
            .build()
            .map_err(|error| Error::new(ErrorKind::Invalid, OBJECT, error))?;
        let request = &(self.0.cloudtrail.lookup_events())
            .lookup_attributes(event_name)
            // Records are timed in whole seconds.
            .start_time(DateTime::from_secs(period.start.timestamp()))
            .end_time(DateTime::from_millis(period.end.timestamp_millis()))
            .max_results(PAGE_SIZE);
        let fetch = |token: Option<String>| async move {
            let send = || request.clone().set_next_token(token.clone()).send();
            let reply = (self.0.caller)
                .call_at_rate(Operation::LookupEvents, &OBJECT, rate, send)
                .await?;
            let events = reply.events();
            let records = events.iter().filter_map(|event| event.cloud_trail_event());
            let times = events.iter().filter_map(|event| event.event_time);
            let next = reply.next_token.clone().filter(|next| !next.is_empty());
            let page = QueryStarts {
                starts: records.filter_map(QueryStart::from_record).collect(),
                oldest: times.filter_map(aws::time).min(),
                next: next.clone(),
            };
            Ok((page, next))
        };
        let mut pages = Box::pin(aws::pages_from(OBJECT.to_owned(), token, fetch));
        Ok(pages.try_next().await?.unwrap_or_default())
    }
}

impl QueryStart {
    /// `None` for a refused call, which started no query. Nothing else of the record is kept, as
    /// an old one holds the SQL.
    fn from_record(json: &str) -> Option<Self> {
        let record: Value = serde_json::from_str(json).ok()?;
        let identity = &record["userIdentity"];
        Some(Self {
            query_id: text(&record["responseElements"]["queryExecutionId"])?.to_owned(),
            role: role(identity).map(str::to_owned),
            user: person(identity).map(str::to_owned),
        })
    }
}

fn role(identity: &Value) -> Option<&str> {
    // The issuer of any other kind of session is a user.
    if identity["type"] != "AssumedRole" {
        return None;
    }
    let issuer = text(&identity["sessionContext"]["sessionIssuer"]["userName"]);
    // The ARN ends in `assumed-role/ROLE/SESSION`.
    issuer.or_else(|| text(&identity["arn"])?.split('/').nth(1))
}

fn person(identity: &Value) -> Option<&str> {
    if let Some(original) = text(&identity["sessionContext"]["sourceIdentity"]) {
        return Some(original);
    }
    let session = || Some(text(&identity["arn"])?.rsplit_once('/')?.1);
    let is_identity_center = role(identity).is_some_and(|role| role.starts_with("AWSReservedSSO_"));
    match text(&identity["type"])? {
        "IAMUser" => text(&identity["userName"]),
        "Root" => Some("root"),
        // Its session's name is the login, which may well be a number.
        "AssumedRole" if is_identity_center => session(),
        "AssumedRole" | "FederatedUser" => {
            session().filter(|name| !GENERATED_SESSION_NAME.is_match(name))
        }
        _ => None,
    }
}

fn text(json: &Value) -> Option<&str> {
    json.as_str().filter(|text| !text.is_empty())
}
