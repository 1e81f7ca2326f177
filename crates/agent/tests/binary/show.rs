//! `show`, with nothing but a region.

use athena_agent_sandbox::{AwsFault, Lake, Query, view};
use serde_json::{Value, json};

use crate::rig::{Output, Rig};

async fn shop() -> Rig {
    let mut rig = Rig::new(Lake::shop()).await;
    rig.config = Value::Null;
    rig.env.insert(
        "ATHENA_AGENT_CONNECTIONS__A__QUERY_LOGS__PAGES_PER_SECOND".to_owned(),
        "1000".to_owned(),
    );
    rig
}

async fn show(rig: &Rig, arguments: &str) -> Output {
    let arguments: Vec<_> = ["show", "--region", "eu-west-1"]
        .into_iter()
        .chain(arguments.split(' '))
        .collect();
    rig.execute(&arguments).await
}

#[tokio::test]
async fn the_catalog_shows_as_a_table_json_or_csv() {
    let rig = shop().await;
    assert_eq!(
        show(&rig, "databases --format json")
            .await
            .exits(0)
            .json_lines()
            .len(),
        4
    );
    assert_eq!(
        show(&rig, "tables analytics --format json")
            .await
            .exits(0)
            .json_lines()
            .len(),
        5
    );
    show(&rig, "columns shop.orders")
        .await
        .exits(0)
        .says("3  ordered_at   timestamp(6) with time zone");
    show(&rig, "metrics shop.order*")
        .await
        .exits(0)
        .says("shop.order_items      5,375    10.0 KiB");
    show(&rig, "definitions analytics.best_days")
        .await
        .exits(0)
        .says("-- analytics.best_days\nSELECT\n  day\n");
    show(&rig, "constraints *.sessions")
        .await
        .exits(0)
        .says("CLUSTER BY  customer_id");
    let csv = show(&rig, "metrics shop_raw.cdn_logs --format CSV")
        .await
        .exits(0)
        .stdout;
    assert_eq!(
        csv.lines().nth(1),
        Some(
            r#""shop_raw.cdn_logs",,29496,2026-12-31T06:37:35Z,10,"its count is in the files' footers: set `metrics.read_footers`""#
        )
    );
    show(&rig, "tables --format dot").await.exits(2);
    assert_eq!(
        (
            rig.aws.count("StartQueryExecution"),
            rig.backend.received().sign_ins
        ),
        (0, 0)
    );
    assert_eq!(
        std::fs::read_dir(rig.folder.path()).unwrap().count(),
        0,
        "it leaves no file"
    );
}

#[tokio::test]
async fn the_region_may_come_from_the_usual_variable_and_a_denial_exits_with_3() {
    let mut rig = shop().await;
    rig.env.retain(|name, _| !name.starts_with("ATHENA_AGENT"));
    rig.aws
        .on_call(|call| (call.request["DatabaseName"] == "shop").then_some(AwsFault::Denied));
    rig.execute(&["show", "tables"])
        .await
        .exits(3)
        .says("shop_raw.suppliers")
        .says("database shop: denied");
    rig.env.remove("AWS_REGION");
    rig.execute(&["show", "tables"])
        .await
        .exits(2)
        .says("pass `--region`");
}

#[tokio::test]
async fn costs_add_up_to_the_same_bill_however_they_are_split() {
    let rig = shop().await;
    let total = |rows: Vec<Value>| {
        (rows
            .iter()
            .filter_map(|row| row["cost_usd"].as_f64())
            .sum::<f64>()
            * 1e6)
            .round()
    };
    let queries = show(&rig, "queries --format json")
        .await
        .exits(0)
        .json_lines();
    assert!(
        queries
            .iter()
            .all(|query| !query["sql"].as_str().unwrap().contains('\''))
    );
    let (count, bill) = (queries.len(), total(queries));
    assert!(bill > 1e6);
    for key in ["workgroup", "table", "pattern", "day"] {
        let rows = show(&rig, &format!("costs --by {key} --format json"))
            .await
            .exits(0)
            .json_lines();
        assert!(rows.len() < count);
        assert_eq!(total(rows), bill, "{key}");
    }
    assert!(
        show(&rig, "queries --since 1h --format json")
            .await
            .json_lines()
            .len()
            < count
    );
}

#[tokio::test]
async fn upkeep_is_charged_to_its_table_and_reserved_capacity_has_no_price() {
    let mut lake = Lake::empty();
    lake.add_query(Query::new("OPTIMIZE d.kept REWRITE DATA USING BIN_PACK").scanned(1 << 40));
    let reserved = json!({"Statistics": {"DpuCount": 4}});
    lake.add_query(
        Query::new("SELECT * FROM d.read")
            .scanned(1 << 40)
            .with(reserved),
    );
    let shown = show(&Rig::new(lake).await, "costs --by table --format json").await;
    let rows = shown.exits(0).json_lines();
    let costs: Vec<_> = rows
        .iter()
        .map(|row| json!([row["table"], row["cost_usd"]]))
        .collect();
    assert_eq!(json!(costs), json!([["d.kept", 5.0], ["d.read", null]]));
}

#[tokio::test]
async fn lineage_shows_as_a_tree_or_a_diagram() {
    let rig = shop().await;
    let tree = show(&rig, "lineage supplier_directory")
        .await
        .exits(0)
        .stdout;
    assert_eq!(
        tree.split_once("\nCovers ").unwrap().0,
        "analytics.supplier_directory\n└── shop_raw.suppliers: city, country, name, since, supplier_id\n"
    );
    rig.aws.lake().put_table(
        "shop",
        view(
            "a\"]b",
            "shop",
            "SELECT sku FROM prices",
            &[("sku", "string")],
        ),
    );
    show(&rig, "lineage --format dot --refresh")
        .await
        .exits(0)
        .says(r#""shop.prices" -> "shop.a\"]b";"#);
    show(&rig, "lineage --format mermaid")
        .await
        .exits(0)
        .says(r#"["shop.a#34;#93;b"]"#);
    let edge = json!({"upstream": "shop.orders", "upstream_column": "total", "downstream": "analytics.daily_revenue", "downstream_column": "revenue"});
    assert!(
        show(&rig, "lineage shop.orders --format json")
            .await
            .json_lines()
            .contains(&edge)
    );
    show(&rig, "lineage shop.nothing")
        .await
        .exits(2)
        .says("no lineage is known");
}
