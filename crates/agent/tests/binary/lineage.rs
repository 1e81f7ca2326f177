//! The lineage that the backend ends up holding.

use std::collections::BTreeSet;
use std::time::Duration;

use athena_agent_sandbox::{AwsFault, Lake, Query, hive_table, view};
use serde_json::json;

use crate::rig::{Rig, short};

fn lake() -> Lake {
    let mut lake = Lake::empty();
    for (name, column) in [("a", "x"), ("b", "y"), ("mart", "total")] {
        lake.put_table(
            "d",
            hive_table(name, &format!("s3://lake/{name}"), &[(column, "int")]),
        );
    }
    lake
}

fn write(rig: &Rig, sql: &str, age: Duration) {
    rig.aws
        .lake()
        .add_query(Query::new(sql).database("d").age(age));
}

/// Each live column edge, as `d.a.x > d.mart.total`.
fn held(rig: &Rig) -> Vec<String> {
    let received = rig.backend.received();
    let edges = received.held["lake"]
        .lineage
        .values()
        .flat_map(|by_table| by_table.values().flatten());
    let flows = edges.flat_map(|edge| {
        let [from, to] =
            [&edge.upstream, &edge.downstream].map(|node| short(&node.as_ref().unwrap().fqn));
        edge.column_edges.iter().map(move |flow| {
            format!(
                "{from}.{} > {to}.{}",
                flow.upstream_column, flow.downstream_column
            )
        })
    });
    BTreeSet::from_iter(flows).into_iter().collect()
}

#[tokio::test]
async fn a_table_fed_by_several_jobs_keeps_all_their_edges_even_without_its_cache() {
    let rig = Rig::new(lake()).await;
    write(
        &rig,
        "INSERT INTO mart SELECT * FROM a",
        Duration::from_hours(5),
    );
    rig.aws
        .lake()
        .add_query(Query::new("INSERT INTO d.a SELECT * FROM d.b").error("TYPE_MISMATCH: no"));
    rig.once("query-logs").await.exits(0);
    std::fs::remove_file(rig.path("state/lake/store.sqlite")).unwrap();
    write(&rig, "INSERT INTO mart SELECT y FROM b", Duration::ZERO);
    rig.once("query-logs").await.exits(0);
    assert_eq!(held(&rig), ["d.a.x > d.mart.total", "d.b.y > d.mart.total"]);
    assert_eq!(
        rig.query_logs().len(),
        1,
        "history is read again, but not sent again"
    );
    rig.once("query-logs").await.exits(0);
    assert!(rig.backend.received().order.is_empty());
}

#[tokio::test]
async fn an_edge_that_no_query_shows_any_more_expires() {
    let mut rig = Rig::new(lake()).await;
    write(
        &rig,
        "INSERT INTO mart SELECT * FROM a",
        Duration::from_hours(9),
    );
    write(
        &rig,
        "INSERT INTO mart SELECT * FROM b",
        Duration::from_hours(5),
    );
    rig.once("query-logs").await.exits(0);
    for (expiry, edges) in [("7h", vec!["d.b.y > d.mart.total"]), ("3h", vec![])] {
        rig.connection()["query_logs"]["lineage_expiry"] = json!(expiry);
        rig.once("query-logs").await.exits(0);
        assert_eq!(held(&rig), edges);
    }
}

#[tokio::test]
async fn a_views_edges_change_and_end_with_it() {
    let rig = Rig::new(lake()).await;
    let put = |name: &str, sql: &str| {
        rig.aws
            .lake()
            .put_table("d", view(name, "d", sql, &[("n", "int")]))
    };
    put("stays", "SELECT x AS n FROM a");
    put("v", "SELECT x AS n FROM a");
    write(&rig, "INSERT INTO mart SELECT * FROM a", Duration::ZERO);
    rig.once("catalog,query-logs").await.exits(0);
    put("v", "SELECT y AS n FROM b");
    rig.once("catalog").await.exits(0);
    assert_eq!(
        held(&rig),
        ["d.a.x > d.mart.total", "d.a.x > d.stays.n", "d.b.y > d.v.n"]
    );
    rig.aws.lake().drop_table("d", "v");
    rig.once("catalog").await.exits(0);
    assert_eq!(held(&rig), ["d.a.x > d.mart.total", "d.a.x > d.stays.n"]);
}

#[tokio::test]
async fn a_write_is_traced_by_the_columns_that_it_met_and_not_by_older_ones() {
    let rig = Rig::new(lake()).await;
    let put = |columns: [&str; 2]| {
        let table = hive_table("mart", "s3://lake/mart", &columns.map(|name| (name, "int")));
        rig.aws.lake().put_table("d", table);
    };
    put(["p", "q"]);
    rig.once("catalog").await.exits(0);
    put(["q", "p"]);
    write(
        &rig,
        "INSERT INTO mart SELECT x, y FROM a, b",
        Duration::ZERO,
    );
    // A listing that fails makes the cache no newer.
    rig.aws
        .on_call(|call| (call.operation == "GetTables").then_some(AwsFault::Denied));
    rig.once("catalog").await.exits(3);
    rig.once("query-logs").await.exits(0);
    assert_eq!(held(&rig), ["d.a.x > d.mart.q", "d.b.y > d.mart.p"]);
}

#[tokio::test]
async fn edges_follow_a_table_that_becomes_a_view_and_a_table_again() {
    let rig = Rig::new(lake()).await;
    let build = "CREATE TABLE mart AS SELECT x AS total FROM a";
    write(&rig, build, Duration::from_mins(1));
    rig.once("catalog,query-logs").await.exits(0);
    let replacement = view("mart", "d", "SELECT y AS total FROM b", &[("total", "int")]);
    rig.aws.lake().put_table("d", replacement);
    rig.once("catalog,query-logs").await.exits(0);
    assert_eq!(held(&rig), ["d.b.y > d.mart.total"]);
    let shown = rig.execute(&["show", "lineage", "--format", "json"]).await;
    assert_eq!(shown.exits(0).json_lines().len(), 1);

    let table = hive_table("mart", "s3://lake/mart", &[("n", "int")]);
    rig.aws.lake().put_table("d", table);
    write(
        &rig,
        "CREATE TABLE mart AS SELECT y AS n FROM b",
        Duration::ZERO,
    );
    // The cache still holds the view.
    rig.once("query-logs").await.exits(0);
    rig.once("catalog,query-logs").await.exits(0);
    assert_eq!(held(&rig), ["d.b.y > d.mart.n"]);
}

#[tokio::test]
async fn dbts_short_lived_tables_are_folded_into_the_real_one() {
    let rig = Rig::new(lake()).await;
    write(
        &rig,
        "CREATE TABLE mart__dbt_tmp AS SELECT x AS total FROM a",
        Duration::from_mins(2),
    );
    write(
        &rig,
        "INSERT INTO mart (total) SELECT total FROM mart__dbt_tmp",
        Duration::from_mins(1),
    );
    rig.once("query-logs").await.exits(0);
    assert_eq!(held(&rig), ["d.a.x > d.mart.total"]);
    assert!(
        rig.query_logs()
            .iter()
            .all(|log| !format!("{:?}", log.native_lineage).contains("dbt_tmp"))
    );
}

#[tokio::test]
async fn edges_from_a_table_that_becomes_excluded_are_withdrawn() {
    let mut rig = Rig::new(lake()).await;
    write(
        &rig,
        "INSERT INTO mart SELECT x + y FROM a, b",
        Duration::ZERO,
    );
    rig.once("query-logs").await.exits(0);
    rig.connection()["athena"]["scope"] = json!({"exclude": [{"table": "b"}]});
    rig.once("query-logs").await.exits(0);
    assert_eq!(held(&rig), ["d.a.x > d.mart.total"]);
}

#[tokio::test]
async fn what_cannot_be_traced_to_the_column_is_counted() {
    let rig = Rig::new(lake()).await;
    let sql = "SELECT * FROM unknown, also_unknown";
    rig.aws
        .lake()
        .put_table("d", view("v", "d", sql, &[("n", "int")]));
    write(&rig, &format!("INSERT INTO mart {sql}"), Duration::ZERO);
    write(&rig, "INSERT INTO mart SELECT * FROM a", Duration::ZERO);
    let log = rig.once("catalog,query-logs").await.exits(0).stderr;
    assert_eq!(log.matches("untraced=1").count(), 2, "{log}");
}
