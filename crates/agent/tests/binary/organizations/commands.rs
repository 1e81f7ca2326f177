//! `show` over several connections.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde_json::Value;

use super::{BI, NEW, PROD, column, organization, organization_with_history};

#[tokio::test]
async fn show_takes_all_an_organization_a_pattern_or_one_id() {
    let (rig, _) = organization().await;
    let show = async |name: &str, connection: &str| {
        let arguments = ["show", "tables", name, "--connection", connection];
        rig.execute(&[&arguments[..], &["--format", "json"]].concat())
            .await
    };
    for (name, connection, expected) in [
        ("*", "all", &[PROD, BI, BI][..]),
        ("*", "acme", &[PROD, BI, BI]),
        ("*", "*-2222*", &[BI, BI]),
        ("db_0.t_1", "all", &[BI]),
    ] {
        let rows = show(name, connection).await.exits(0).json_lines();
        assert_eq!(column(&rows, "connection"), expected);
    }
    let rows = show("*", PROD).await.exits(0).json_lines();
    assert!(rows.len() == 1 && rows[0].get("connection").is_none());
    show("db_0.t_9", "all")
        .await
        .exits(2)
        .says("nothing in scope matches");
    show("*", NEW).await.exits(2).says(BI);
    rig.execute(&["show", "tables"])
        .await
        .exits(2)
        .says("acme-ACCOUNT-REGION");
    let query = ["query", "SELECT 1", "--connection", "all"];
    rig.execute(&query).await.exits(2).says("one connection");
    let csv = [
        "show",
        "databases",
        "--connection",
        "all",
        "--format",
        "csv",
    ];
    let csv = rig.execute(&csv).await.exits(0).stdout;
    assert_eq!(csv.lines().count(), 3);
    assert!(csv.starts_with("\"connection\",\"catalog\",\"database\"\n"));
}

#[tokio::test]
async fn costs_add_up_and_limits_hold_across_connections() {
    let rig = organization_with_history().await;
    // The second round reads the stores of an agent that has stopped.
    for _ in 0..2 {
        let show = async |words: &str| {
            let line = format!("show {words} --connection all");
            rig.execute(&line.split(' ').collect_vec()).await.exits(0)
        };
        let dollars = |rows: &[Value]| {
            rows.iter()
                .map(|it| it["cost_usd"].as_f64().unwrap().round())
                .collect_vec()
        };
        let rows = show("costs --format json").await.json_lines();
        assert_eq!(column(&rows, "connection"), [PROD, BI]);
        assert_eq!(dollars(&rows), [20.0, 10.0]);
        assert_eq!(
            dollars(&show("costs --sum --format json").await.json_lines()),
            [30.0]
        );
        show("costs --limit 1")
            .await
            .says("In all $30.00, with 1 more");
        let rows = show("queries --limit 2 --format json").await.json_lines();
        assert_eq!(column(&rows, "connection"), [PROD, BI]);
        assert_eq!(dollars(&rows), [15.0, 10.0]);
        let rows = show("lineage --format json").await.json_lines();
        assert_eq!(
            BTreeSet::from_iter(column(&rows, "connection")),
            [PROD, BI].into()
        );
        let diagram = show("lineage --format mermaid").await.says("c0t0 --> c0t1");
        diagram.says(&format!("subgraph c1[\"{BI}\"]"));
        show("findings").await.says("Covers");
        show("changes").await.says("connection");
        rig.once("catalog,metrics,query-logs").await.exits(0);
    }
    let report = ["report", "--connection", "acme", "--output", "all.html"];
    let wrote = rig.execute(&report).await.exits(0);
    wrote.says("$30.00 for 3 queries in 2 connections");
    let page = std::fs::read_to_string(rig.path("all.html")).unwrap();
    assert_eq!(page.matches(r#"id="data""#).count(), 2);
    assert!(page.contains("prod (eu-west-1)"));
}
