//! Who ran each query, from CloudTrail.

use std::collections::BTreeMap;
use std::time::Duration;

use athena_agent_sandbox::{AwsFault, Lake, Query};
use serde_json::json;

use crate::rig::Rig;

/// `ROLE/USER` of each query that the last run sent, by id.
fn callers(rig: &Rig) -> BTreeMap<String, String> {
    let logs = rig.query_logs().into_iter();
    logs.map(|log| {
        let context = log.dwh_context.unwrap_or_default();
        (
            log.query_id,
            format!("{}/{}", context.role(), context.user()),
        )
    })
    .collect()
}

#[tokio::test]
async fn each_level_sends_only_what_it_names_in_one_lookup() {
    for (level, caller, lookups) in [("off", "/", 0), ("role", "etl/", 1), ("user", "etl/dbt", 1)] {
        let mut lake = Lake::empty();
        let query = || Query::new("SELECT 1").role("etl", "dbt");
        let expected = (0..30).map(|_| (lake.add_query(query()), caller.to_owned()));
        let expected: BTreeMap<_, _> = expected.collect();
        let mut rig = Rig::new(lake).await;
        rig.connection()["query_logs"]["identity"] = json!(level);
        rig.once("query-logs").await.exits(0);
        assert_eq!(callers(&rig), expected);
        assert_eq!(rig.aws.count("LookupEvents"), lookups);
    }
}

#[tokio::test]
async fn a_query_waits_across_runs_for_a_late_event_but_not_for_ever() {
    let mut lake = Lake::empty();
    let query = || Query::new("SELECT 1").role("etl", "dbt").event_delay(None);
    let late = lake.add_query(query().age(Duration::from_mins(1)));
    let never = lake.add_query(query().age(Duration::from_mins(21)));
    let mut rig = Rig::new(lake).await;
    rig.connection()["query_logs"]["identity"] = json!("role");
    rig.once("query-logs").await.exits(0);
    assert_eq!(callers(&rig), [(never, "/".to_owned())].into());

    rig.aws.lake().deliver_event(&late);
    rig.once("query-logs").await.exits(0);
    assert_eq!(callers(&rig), [(late, "etl/".to_owned())].into());
}

#[tokio::test]
async fn a_denial_is_reported_and_loses_no_query() {
    let mut lake = Lake::empty();
    let id = lake.add_query(Query::new("SELECT 1").role("etl", "dbt"));
    let mut rig = Rig::new(lake).await;
    rig.connection()["query_logs"]["identity"] = json!("role");
    rig.aws
        .on_call(|call| (call.service == "cloudtrail").then_some(AwsFault::Denied));
    rig.once("query-logs")
        .await
        .exits(3)
        .says("grant `cloudtrail:LookupEvents`");
    assert_eq!(callers(&rig), [(id, "/".to_owned())].into());
}
