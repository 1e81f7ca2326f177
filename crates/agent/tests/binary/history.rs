//! The query-log cycle: every finished query once, nothing private, and only what is in scope.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use athena_agent_proto::ingest::QueryLog;
use athena_agent_sandbox::{AwsFault, Lake, Query, hive_table};
use serde_json::json;

use crate::rig::Rig;

fn add_many(lake: &mut Lake, workgroup: &str, count: u64) -> BTreeSet<String> {
    let query = |number: u64| {
        Query::new("SELECT 1")
            .workgroup(workgroup)
            .age(Duration::from_secs(30 * (count - number)))
    };
    (0..count)
        .map(|number| lake.add_query(query(number)))
        .collect()
}

/// The ids that arrived, none of them twice.
fn sent_once(rig: &Rig) -> BTreeSet<String> {
    let logs = rig.query_logs();
    let ids: BTreeSet<_> = logs.iter().map(|log| log.query_id.clone()).collect();
    assert_eq!(ids.len(), logs.len(), "a query was sent twice");
    ids
}

fn by_id(rig: &Rig) -> BTreeMap<String, QueryLog> {
    rig.query_logs()
        .into_iter()
        .map(|log| (log.query_id.clone(), log))
        .collect()
}

#[tokio::test]
async fn each_query_goes_once_in_the_first_pass_after_it_finishes() {
    let mut lake = Lake::empty();
    (0..200).for_each(|minutes| {
        drop(lake.add_query(Query::new("SELECT 0").age(Duration::from_mins(3000 + minutes))))
    });
    let slow = lake.add_query(
        Query::new("SELECT 2")
            .state("RUNNING")
            .age(Duration::from_hours(20)),
    );
    let done = &add_many(&mut lake, "primary", 120) | &add_many(&mut lake, "etl", 70);
    let rig = Rig::new(lake).await;
    rig.aws.leave_unprocessed(done.first().unwrap());
    rig.once("query-logs").await.exits(0);
    assert_eq!(sent_once(&rig), done);

    rig.aws.lake().finish_query(&slow, "CANCELLED");
    let new = rig
        .aws
        .lake()
        .add_query(Query::new("SELECT 3").age(Duration::ZERO));
    rig.once("query-logs").await.exits(0);
    assert_eq!(sent_once(&rig), BTreeSet::from([slow.clone(), new]));
    assert_eq!(by_id(&rig)[&slow].status, "CANCELED");
    assert_eq!(
        rig.aws.count("ListQueryExecutions"),
        2,
        "paging stops behind the window"
    );
}

async fn interrupted_after_two_pages() -> (Rig, BTreeSet<String>) {
    let mut lake = Lake::empty();
    let all = add_many(&mut lake, "primary", 260);
    let rig = Rig::new(lake).await;
    let mut pages = 0;
    rig.aws.on_call(move |call| {
        pages += u32::from(call.operation == "ListQueryExecutions");
        (pages > 2 && call.operation == "ListQueryExecutions").then_some(AwsFault::Denied)
    });
    rig.once("query-logs").await.exits(3);
    let mut left = &all - &sent_once(&rig);
    assert_eq!(left.len(), 160);
    rig.aws.on_call(|_| None);
    left.insert(
        rig.aws
            .lake()
            .add_query(Query::new("SELECT 2").age(Duration::ZERO)),
    );
    (rig, left)
}

#[tokio::test]
async fn a_backlog_resumes_where_it_stopped() {
    let (rig, left) = interrupted_after_two_pages().await;
    rig.once("query-logs").await.exits(0);
    assert_eq!(sent_once(&rig), left);
    assert_eq!(rig.aws.count("ListQueryExecutions"), 4 + 1);
}

#[tokio::test]
async fn a_backlog_resumes_even_when_its_token_has_expired() {
    let (rig, left) = interrupted_after_two_pages().await;
    let mut fault = Some(AwsFault::Error {
        status: 400,
        code: "InvalidRequestException",
    });
    rig.aws
        .on_call(move |call| fault.take_if(|_| call.request["NextToken"].is_string()));
    rig.once("query-logs").await.exits(0);
    assert_eq!(sent_once(&rig), left);
}

#[tokio::test]
async fn a_gap_or_a_look_back_past_what_athena_keeps_is_logged() {
    let mut rig = Rig::new(Lake::empty()).await;
    rig.once("query-logs").await.exits(0);
    let mut checkpoint = rig.checkpoint();
    checkpoint["lastRuns"]["query-logs"] = json!("2024-01-01T00:00:00Z");
    std::fs::write(
        rig.path("state/lake/checkpoint.json"),
        checkpoint.to_string(),
    )
    .unwrap();
    std::fs::remove_file(rig.path("state/lake/store.sqlite")).unwrap();
    rig.once("query-logs")
        .await
        .exits(0)
        .says("history from 2024-01-01");

    rig.execute(&["show", "costs", "--since", "60d"])
        .await
        .exits(0)
        .says("45 days");
    rig.connection()["query_logs"]["lookback"] = json!("60d");
    rig.once("query-logs").await.exits(0).says("45 days");
}

#[tokio::test]
async fn a_denied_workgroup_stops_no_other_and_loses_nothing() {
    let mut lake = Lake::empty();
    let [primary, etl, bi] =
        ["primary", "etl", "bi"].map(|workgroup| add_many(&mut lake, workgroup, 3));
    let rig = Rig::new(lake).await;
    rig.aws
        .on_call(|call| (call.operation == "ListWorkGroups").then_some(AwsFault::Denied));
    rig.once("query-logs")
        .await
        .exits(3)
        .says("athena:ListWorkGroups");
    assert_eq!(sent_once(&rig), primary);
    rig.aws
        .on_call(|call| (call.request["WorkGroup"] == "etl").then_some(AwsFault::Denied));
    rig.once("query-logs")
        .await
        .exits(3)
        .says("workgroup etl: denied");
    assert_eq!(sent_once(&rig), bi);
    rig.aws.on_call(|_| None);
    rig.once("query-logs").await.exits(0);
    assert_eq!(sent_once(&rig), etl);
}

#[tokio::test]
async fn a_pattern_that_matches_no_workgroup_is_warned_of() {
    let mut rig = Rig::new(Lake::empty()).await;
    rig.connection()["query_logs"]["workgroups"] = json!(["etl*"]);
    rig.once("query-logs")
        .await
        .exits(0)
        .says("no workgroup matches");
}

#[tokio::test]
async fn a_log_has_its_cost_and_codes_but_no_literal() {
    let mut lake = Lake::empty();
    lake.put_table(
        "web",
        hive_table(
            "hits",
            "s3://lake/hits",
            &[("url", "string"), ("owner", "string")],
        ),
    );
    let dbt = r#"/* {"app": "dbt", "node_id": "model.shop.fct", "profile_name": "zq"} */ SELECT url FROM hits WHERE owner = 'zq'"#;
    let paid = lake.add_query(Query::new(dbt).database("web").scanned(3 << 40));
    let failed = Query::new(r#"SELECT "url" FROM "web"."hits" JOIN "gone" ON owner = "zq""#)
        .scanned(1 << 40);
    let failed = lake.add_query(failed.error("COLUMN_NOT_FOUND: Column 'zq' cannot be resolved"));
    let mut rig = Rig::new(lake).await;
    rig.config["agent"]["log_level"] = json!("trace");
    let output = rig
        .execute(&["run", "--dry-run", "--only", "query-logs"])
        .await
        .exits(0);
    assert!(
        !output.stdout.contains("zq") && !output.stderr.contains("zq"),
        "{output:#?}"
    );

    let lines = output.json_lines();
    let log = |id: &str| {
        lines[1]["request"]["query_logs"]
            .as_array()
            .unwrap()
            .iter()
            .find(|log| log["query_id"] == id)
            .unwrap()
    };
    let (paid, failed) = (log(&paid), log(&failed));
    assert_eq!(
        paid["sql"].as_str().unwrap().trim(),
        "SELECT url FROM hits WHERE owner = ?"
    );
    assert_eq!(
        (
            &paid["metadata"]["estimated_cost_usd"],
            &paid["metadata"]["dbt_node_id"]
        ),
        (&json!(15.0), &json!("model.shop.fct"))
    );
    assert_eq!(
        (&paid["query_type"], &paid["dwh_context"]["warehouse"]),
        (&json!("SELECT"), &json!("primary"))
    );
    assert_eq!(paid["has_complete_native_lineage"], true);
    assert!(paid["metadata"]["total_execution_time_ms"].is_number());
    assert_eq!(
        failed["sql"],
        r#"SELECT "url" FROM "web"."hits" JOIN "gone" ON owner = ?"#
    );
    assert_eq!(
        (
            &failed["metadata"]["estimated_cost_usd"],
            &failed["metadata"]["error_code"]
        ),
        (&json!(0.0), &json!("COLUMN_NOT_FOUND"))
    );
}

#[tokio::test]
async fn redaction_can_be_turned_off_but_error_messages_still_stay() {
    let mut lake = Lake::empty();
    let id = lake.add_query(Query::new("SELECT 'plain'").error("GENERIC_USER_ERROR: zq"));
    let mut rig = Rig::new(lake).await;
    rig.connection()["query_logs"]["obfuscation"] = json!("None");
    rig.once("query-logs").await.exits(0);
    let log = &by_id(&rig)[&id];
    assert_eq!(
        (log.sql.as_str(), log.sql_obfuscation_mode),
        ("SELECT 'plain'", 0)
    );
    assert!(!format!("{log:?}").contains("zq"));
}

#[tokio::test]
async fn scope_reaches_history() {
    let mut lake = Lake::generated(6, 3);
    let mut add = |sql: &str, database: &str| lake.add_query(Query::new(sql).database(database));
    let inside = add("SELECT * FROM db_0.t_0", "db_1");
    let beside = add("INSERT INTO t_0 SELECT * FROM db_2.t_2", "db_0");
    let untold = add("EXECUTE by_db_1", "db_0");
    for sql in [
        "SELECT * FROM db_0.t_0, t_1",
        "SHOW TABLES IN db_1",
        "SELECT * FROM db_2.t_2",
        "SELECT 1",
        "DROP TABLE db_0.t_3__dbt_tmp",
        "DROP TABLE `db_0.t_3`",
    ] {
        add(sql, "db_1");
    }
    for sql in [
        "SELECT db_1.t_1.col_0 FROM t_0",
        "SELECT * FROM db_2.t_2, typo",
    ] {
        lake.add_query(Query::new(sql).database("db_0").error("no"));
    }
    let mut rig = Rig::new(lake).await;
    rig.connection()["athena"]["scope"] =
        json!({"include": [{"schema": "db_0"}], "exclude": [{"schema": "db_1"}, {"table": "t_3"}]});
    rig.once("catalog,query-logs").await.exits(0);
    let logs = by_id(&rig);
    assert_eq!(
        BTreeSet::from_iter(logs.keys()),
        BTreeSet::from([&inside, &beside, &untold])
    );
    assert_eq!(
        (
            logs[&untold].sql.as_str(),
            logs[&untold].dwh_context.clone().unwrap().schema
        ),
        ("", None)
    );
    assert!(!logs[&beside].has_complete_native_lineage);
    assert!(!format!("{logs:?}").contains("db_1"));
    assert!(rig.backend.received().lineage.is_empty());
}

#[tokio::test]
async fn a_table_that_glue_keeps_failing_on_does_not_hold_history_up() {
    let rig = Rig::new(Lake::generated(2, 1)).await;
    let write = Query::new("INSERT INTO db_0.t_0 SELECT * FROM db_0.t_1");
    let id = rig.aws.lake().add_query(write);
    let fault = AwsFault::Error {
        status: 400,
        code: "UnrecognizedClientException",
    };
    rig.aws
        .on_call(move |call| (call.operation == "GetTable").then_some(fault));
    rig.once("query-logs").await.exits(0).says("untraced=1");
    assert_eq!(sent_once(&rig), BTreeSet::from([id]));
}
