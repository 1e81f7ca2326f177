//! Who started each query.

use std::ops::Range;
use std::time::{Duration, Instant};

use athena_agent_model::Time;
use athena_agent_sandbox::{Aws, AwsFault, Lake, Query};
use athena_agent_scraper::{Scraper, Shared};
use chrono::Utc;
use serde_json::json;
use wiremock::matchers::header_exists;
use wiremock::{Mock, MockServer, ResponseTemplate};

use crate::{scraper, settings};

fn last_hour() -> Range<Time> {
    Utc::now() - Duration::from_hours(1)..Utc::now()
}

#[tokio::test]
async fn each_kind_of_caller_gives_its_role_and_person() {
    let query = || Query::new("SELECT 1");
    let sso = "AWSReservedSSO_Analyst_0a1b";
    let chained = json!({
        "type": "AssumedRole",
        "arn": "arn:aws:sts::1:assumed-role/etl/job",
        "sessionContext": {"sourceIdentity": "a@example.com"},
    });
    let federated = json!({
        "type": "FederatedUser",
        "arn": "arn:aws:sts::1:federated-user/guest",
        "sessionContext": {"sessionIssuer": {"type": "IAMUser", "userName": "broker"}},
    });
    let cases = [
        (query(), None, Some("sandbox")),
        (query().role("etl", "dbt"), Some("etl"), Some("dbt")),
        (query().role(sso, "40712"), Some(sso), Some("40712")),
        (query().role("bi", "i-0a1b2c3d4e5f60718"), Some("bi"), None),
        (
            query().role("bi", "botocore-session-1767"),
            Some("bi"),
            None,
        ),
        (
            query().role("bi", "QuickSight-RoleSession-1"),
            Some("bi"),
            None,
        ),
        (
            query().user_identity(chained),
            Some("etl"),
            Some("a@example.com"),
        ),
        (query().user_identity(federated), None, Some("guest")),
        (
            query().user_identity(json!({"type": "Root"})),
            None,
            Some("root"),
        ),
        (
            query().user_identity(json!({"type": "AWSService"})),
            None,
            None,
        ),
        (query().user_identity(json!(null)), None, None),
    ];
    let mut lake = Lake::empty();
    let expected = cases.map(|(query, role, user)| (lake.add_query(query), role, user));
    lake.add_query(query().event_delay(None));
    lake.add_query(query().age(Duration::from_hours(2)));
    let aws = Aws::start(lake).await.unwrap();

    let page = scraper(&aws)
        .await
        .query_starts(last_hour(), None)
        .await
        .unwrap();
    assert_eq!(page.starts.len(), expected.len());
    for (id, role, user) in expected {
        let start = page.starts.iter().find(|it| it.query_id == id).unwrap();
        assert_eq!((start.role.as_deref(), start.user.as_deref()), (role, user));
    }
}

#[tokio::test]
async fn pages_go_back_in_time_and_scrapers_of_one_account_share_one_call_a_second() {
    let mut lake = Lake::empty();
    let query = |age: u64| Query::new("SELECT 1").age(Duration::from_secs(2 * age));
    let ids: Vec<_> = (1..=60).map(|age| lake.add_query(query(age))).collect();
    let aws = Aws::start(lake).await.unwrap();
    let mut faults = vec![AwsFault::Throttle];
    aws.on_call(move |call| faults.pop_if(|_| call.service == "cloudtrail"));
    let shared = Shared::default();
    let one = Scraper::new(settings(&aws), shared.clone()).await;
    let other = Scraper::new(settings(&aws), shared).await;

    let began = Instant::now();
    let period = last_hour();
    let first = one.query_starts(period.clone(), None).await.unwrap();
    let second = other.query_starts(period, first.next).await.unwrap();
    // Only a lower bound, which a slow machine cannot break.
    assert!(began.elapsed() > Duration::from_millis(1900));
    assert_eq!(aws.count("LookupEvents"), 3);
    assert!(second.next.is_none() && second.oldest.unwrap() < first.oldest.unwrap());
    let starts = first.starts.into_iter().chain(second.starts);
    assert_eq!(Vec::from_iter(starts.map(|start| start.query_id)), ids);
}

#[tokio::test]
async fn refused_calls_and_broken_records_give_only_their_time() {
    let refused = json!({"errorCode": "AccessDenied", "responseElements": null});
    let events = json!({"Events": [
        {"EventTime": 9, "CloudTrailEvent": "{"},
        {"EventTime": 7, "CloudTrailEvent": refused.to_string()},
        {},
    ]});
    let identity = "<GetCallerIdentityResponse><GetCallerIdentityResult><Account>1</Account>\
                    </GetCallerIdentityResult></GetCallerIdentityResponse>";
    let server = MockServer::start().await;
    let ok = ResponseTemplate::new(200);
    let lookups = Mock::given(header_exists("x-amz-target"));
    lookups
        .respond_with(ok.clone().set_body_json(events))
        .mount(&server)
        .await;
    let others = Mock::given(header_exists("authorization"));
    others
        .respond_with(ok.set_body_string(identity))
        .mount(&server)
        .await;
    let mut settings = settings(&Aws::start(Lake::empty()).await.unwrap());
    settings.access.endpoint_url = Some(server.uri());

    let scraper = Scraper::new(settings, Shared::default()).await;
    let page = scraper.query_starts(last_hour(), None).await.unwrap();
    assert_eq!(page.starts, []);
    assert_eq!(page.oldest, Time::from_timestamp(7, 0));
}

#[tokio::test]
async fn a_denial_names_the_action() {
    let aws = Aws::start(Lake::empty()).await.unwrap();
    aws.on_call(|call| (call.service == "cloudtrail").then_some(AwsFault::Denied));
    let error = scraper(&aws)
        .await
        .query_starts(last_hour(), None)
        .await
        .unwrap_err();
    assert!(
        error
            .to_string()
            .contains("grant `cloudtrail:LookupEvents`"),
        "{error}"
    );
}
