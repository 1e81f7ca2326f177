//! What `/metrics` and `/status` tell of the lake, and what `check` and `show` advise.

use std::time::Duration;

use athena_agent_sandbox::{AwsFault, Lake, Query, WorkGroup, parquet_file};
use chrono::Utc;
use serde_json::{Value, json};

use crate::catalog::truth;
use crate::rig::{Process, Rig};
use crate::sql_rig::TB;

pub async fn until_served(agent: &Process, line: &str) -> String {
    until_series(agent, |series| series.contains(line)).await
}

async fn until_series(agent: &Process, is_wanted: impl Fn(&str) -> bool) -> String {
    for _ in 0..6000 {
        let (_, series) = agent.get("/metrics").await;
        if is_wanted(&series) {
            return series;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("the series stay at {}", agent.get("/metrics").await.1);
}

#[tokio::test]
async fn only_exported_tables_are_series_and_absent_numbers_are_counted_by_reason() {
    let mut lake = Lake::shop();
    lake.append_iceberg("shop", "o\"dd", 7, 512, Utc::now());
    let mut rig = Rig::new(lake).await;
    rig.connection()["metrics"] = json!({"export": ["shop.o*"]});
    let agent = rig.spawn(&["run", "--only", "metrics"]);
    let rows = |table: &str, count: &Value| {
        format!(
            r#"athena_agent_table_rows{{connection="lake",catalog="awsdatacatalog",database="shop",table="{table}"}} {count}"#
        )
    };
    let series = until_served(
        &agent,
        &rows("orders", &truth()["shop.orders"]["row_count"]),
    )
    .await;
    assert!(series.contains(&rows(r#"o\"dd"#, &json!(7))), "{series}");
    assert!(!series.contains("customers"));
    assert!(series.contains(
        r#"tables_without_number{connection="lake",number="row_count",reason="footers_off"}"#
    ));
    assert!(
        agent
            .get("/status")
            .await
            .1
            .contains("set `metrics.read_footers`")
    );
}

#[tokio::test]
async fn numbers_are_no_series_while_the_metrics_cycle_fails_or_is_stalled() {
    let mut lake = Lake::generated(1, 1);
    lake.append_iceberg("shop", "orders", 7, 512, Utc::now());
    let mut rig = Rig::new(lake).await;
    rig.connection()["metrics"] = json!({"export": ["shop.orders"]});
    rig.connection()["schedule"] = json!({"metrics": "200ms"});
    let agent = rig.spawn(&["run", "--only", "metrics"]);
    let rows = r#"table="orders"} 7"#;
    until_served(&agent, rows).await;

    for fault in [AwsFault::Denied, AwsFault::Throttle] {
        rig.aws
            .on_call(move |call| (call.service == "glue").then_some(fault));
        until_series(&agent, |series| !series.contains(rows)).await;
        rig.aws.on_call(|_| None);
        until_served(&agent, rows).await;
    }
}

#[tokio::test]
async fn spend_counts_each_new_query_once_across_a_restart_and_leaves_the_backlog_out() {
    let mut lake = Lake::generated(1, 1);
    lake.add_query(
        Query::new("SELECT 1")
            .scanned(100 * TB)
            .age(Duration::from_hours(2)),
    );
    let mut rig = Rig::new(lake).await;
    rig.connection()["schedule"] = json!({"query_logs": "100ms"});
    let spend = |usd: u32| {
        format!(
            "athena_agent_athena_cost_usd_total{{connection=\"lake\",workgroup=\"primary\",status=\"success\"}} {usd}.0\n"
        )
    };
    let run_a_query = || {
        let query = Query::new("SELECT 2").scanned(TB).age(Duration::ZERO);
        rig.aws.lake().add_query(query.took(Duration::from_secs(1)));
    };
    let mut agent = rig.spawn(&["run", "--only", "query-logs"]);
    until_served(&agent, &spend(0)).await;
    run_a_query();
    until_served(&agent, &spend(5)).await;
    agent.signal("TERM").await;
    agent.exit_code().await;

    run_a_query();
    let agent = rig.spawn(&["run", "--only", "query-logs"]);
    agent.until_logged("admin endpoints are up", 2).await;
    until_served(&agent, &spend(10)).await;
}

#[tokio::test]
async fn check_warns_of_idle_scope_rules_and_ends_with_the_share_of_tables_that_get_numbers() {
    let mut rig = Rig::new(Lake::shop()).await;
    rig.config["tasks"]["allow_sql"] = json!(false);
    let exclude =
        json!([{"schema": "shop", "table": "custmers"}, {"schema": "hr"}, {"table": "wishlists"}]);
    rig.connection()["athena"]["scope"] = json!({"exclude": exclude});
    let output = rig
        .execute(&["check"])
        .await
        .exits(0)
        .says("`tasks.allow_sql`");
    let warnings: Vec<_> = output
        .stdout
        .lines()
        .filter(|line| line.starts_with("warn"))
        .collect();
    assert!(
        matches!(warnings[..], [first, second] if first.contains("shop.custmers") && second.contains(".hr.")),
        "{warnings:?}"
    );
    assert!(
        output
            .stdout
            .lines()
            .last()
            .unwrap()
            .starts_with("info lake numbers")
    );
    output
        .says("% get a row count")
        .says("set `metrics.read_footers`");
}

#[tokio::test]
async fn check_fails_where_footers_are_asked_for_and_denied() {
    let mut lake = Lake::generated(1, 1);
    lake.put_object("s3://lake/db_0/t_0/0.parquet", parquet_file(5), Utc::now());
    let mut rig = Rig::new(lake).await;
    rig.config["tasks"]["allow_sql"] = json!(false);
    rig.connection()["metrics"] = json!({"read_footers": true});
    rig.execute(&["check"])
        .await
        .exits(0)
        .says("100% get a row count");
    rig.aws
        .on_call(|call| (call.operation == "GetObject").then_some(AwsFault::Denied));
    rig.execute(&["check"])
        .await
        .exits(1)
        .says("FAIL lake footers")
        .says("s3:GetObject");
}

#[tokio::test]
async fn a_workgroup_that_no_role_can_read_is_named_and_is_no_failure() {
    let mut lake = Lake::generated(1, 1);
    lake.put_workgroup("people", WorkGroup::IdentityCenter);
    let rig = Rig::new(lake).await;
    for command in [&["check"][..], &["show", "costs"]] {
        let outcome = rig.execute(command).await.exits(0);
        let said = outcome.stdout + &outcome.stderr;
        let is_named = |line: &str| line.contains("people") && line.contains("IAM Identity Center");
        assert!(said.lines().any(is_named), "{said}");
    }
}

#[tokio::test]
async fn show_offers_the_nearest_name() {
    let rig = Rig::new(Lake::shop()).await;
    rig.execute(&["show", "tables", "shpo"])
        .await
        .exits(2)
        .says("the nearest name is `shop`");
    rig.execute(&["show", "metrics", "shop.ordres"])
        .await
        .exits(2)
        .says("the nearest name is `shop.orders`");
}
