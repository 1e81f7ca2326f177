//! `EXECUTE` has the tables of the statement that it ran, or none.

use std::time::Duration;

use athena_agent_sandbox::{AwsFault, Lake, Query, hive_table};
use chrono::Utc;
use serde_json::json;

use crate::rig::{Rig, short};

fn lake() -> Lake {
    let mut lake = Lake::empty();
    for name in ["old", "new", "copy", "salaries"] {
        let location = format!("s3://lake/{name}");
        lake.put_table("default", hive_table(name, &location, &[("a", "string")]));
    }
    lake
}

fn run(lake: &mut Lake, seconds_ago: u64, sql: &str) -> String {
    lake.add_query(Query::new(sql).age(Duration::from_secs(seconds_ago)))
}

fn store(lake: &mut Lake, seconds_ago: u64, name: &str, sql: &str) {
    let at = Utc::now() - Duration::from_secs(seconds_ago);
    lake.put_prepared_statement("primary", name, sql, at);
}

/// The tables that a query was sent as reading. `None` if it was not sent.
fn inputs(rig: &Rig, id: &str) -> Option<Vec<String>> {
    let log = rig
        .query_logs()
        .into_iter()
        .find(|log| log.query_id == id)?;
    let tables = log.native_lineage.unwrap_or_default().input_tables;
    Some(
        tables
            .into_iter()
            .map(|table| short(&Some(table)))
            .collect(),
    )
}

#[tokio::test]
async fn a_stored_statement_gives_lineage_only_to_runs_since_it_last_changed() {
    let mut lake = lake();
    store(
        &mut lake,
        500,
        "Load",
        "INSERT INTO copy SELECT a FROM new WHERE a IN (?, 'zq')",
    );
    let before = run(&mut lake, 600, "EXECUTE Load USING 'zq'");
    let after = [400, 300].map(|age| run(&mut lake, age, "EXECUTE Load USING 'zq'"));
    let rig = Rig::new(lake).await;
    rig.once("catalog,query-logs").await.exits(0);
    assert_eq!(inputs(&rig, &before).unwrap(), [""; 0]);
    for id in after {
        assert_eq!(inputs(&rig, &id).unwrap(), ["default.new"]);
    }
    assert_eq!(rig.aws.count("GetPreparedStatement"), 1);
    assert!(!format!("{:?}", rig.query_logs()).contains("zq"));
    rig.execute(&["show", "lineage", "default.new.a"])
        .await
        .exits(0)
        .says("default.copy");
}

#[tokio::test]
async fn a_prepare_in_history_counts_unless_it_raced_or_may_have_been_replaced() {
    let mut lake = lake();
    let mut expected = Vec::new();
    let mut case = |name: &str, prepares: &[(u64, &str)], executed: u64, table: Option<&str>| {
        for (age, table) in prepares {
            run(
                &mut lake,
                *age,
                &format!("PREPARE {name} FROM SELECT a FROM {table}"),
            );
        }
        let id = run(&mut lake, executed, &format!("EXECUTE {name}"));
        expected.push((
            name.to_owned(),
            id,
            table.map(|table| format!("default.{table}")),
        ));
    };
    case("driver", &[(900, "old"), (800, "new")], 890, Some("old"));
    case("driver", &[], 790, Some("new"));
    case("deallocated", &[(900, "old")], 300, Some("old"));
    case("raced", &[(901, "old"), (900, "new")], 890, None);
    case("long_ago", &[(9000, "old")], 300, None);
    case("updated_before", &[(900, "old")], 300, Some("new"));
    case("updated_after", &[(900, "old")], 600, None);
    for name in ["updated_before", "updated_after"] {
        store(&mut lake, 500, name, "SELECT a FROM new");
    }
    let rig = Rig::new(lake).await;
    rig.once("query-logs").await.exits(0);
    for (name, id, table) in expected {
        assert_eq!(inputs(&rig, &id).unwrap(), Vec::from_iter(table), "{name}");
    }
}

#[tokio::test]
async fn the_scope_applies_to_the_statement_that_ran() {
    let mut lake = lake();
    store(
        &mut lake,
        900,
        "hidden",
        "INSERT INTO copy SELECT a FROM salaries",
    );
    store(&mut lake, 900, "shown", "SELECT a FROM old");
    let hidden = run(&mut lake, 600, "EXECUTE hidden");
    let shown = run(&mut lake, 600, "EXECUTE shown");
    let mut rig = Rig::new(lake).await;
    rig.connection()["athena"]["scope"] = json!({"exclude": [{"table": "salaries"}]});
    rig.once("catalog,query-logs").await.exits(0);
    assert_eq!(inputs(&rig, &hidden), None);
    assert_eq!(inputs(&rig, &shown).unwrap(), ["default.old"]);
    let edges = rig.execute(&["show", "lineage"]).await.exits(0);
    assert!(!edges.stdout.contains("salaries"));
}

#[tokio::test]
async fn a_denial_costs_only_the_tables_of_those_queries() {
    let mut lake = lake();
    let executes = ["one", "two"].map(|name| {
        store(&mut lake, 900, name, "SELECT a FROM old");
        run(&mut lake, 600, &format!("EXECUTE {name}"))
    });
    let plain = run(&mut lake, 600, "SELECT a FROM new");
    let rig = Rig::new(lake).await;
    rig.aws
        .on_call(|call| (call.operation == "GetPreparedStatement").then_some(AwsFault::Denied));
    let fix = "grant `athena:GetPreparedStatement`";
    rig.once("query-logs").await.exits(0).says(fix);
    assert_eq!(rig.aws.count("GetPreparedStatement"), 1);
    for id in executes {
        assert_eq!(inputs(&rig, &id).unwrap(), [""; 0]);
    }
    assert_eq!(inputs(&rig, &plain).unwrap(), ["default.new"]);
    rig.execute(&["check"]).await.exits(0).says(fix);
}
