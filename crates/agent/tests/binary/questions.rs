//! The questions that `show` answers from the store.

use std::time::Duration;

use athena_agent_sandbox::{AwsFault, Lake, Query, hive_table, view};
use chrono::Utc;
use serde_json::{Value, json};

use crate::rig::{Output, Rig, eventually};

const TIB: u64 = 1 << 40;
const MINUTE: Duration = Duration::from_mins(1);
const DAY: Duration = Duration::from_hours(24);

fn put_table(lake: &mut Lake, name: &str, columns: &[&str], size: u64) {
    let location = format!("s3://lake/{name}/");
    let columns: Vec<_> = columns.iter().map(|name| (*name, "bigint")).collect();
    lake.put_table("db", hive_table(name, &location, &columns));
    lake.put_data_file(&format!("{location}0.parquet"), size, Utc::now() - 60 * DAY);
}

fn put_view(lake: &mut Lake, name: &str, sql: &str) {
    lake.put_table("db", view(name, "db", sql, &[("a", "bigint")]));
}

fn run(lake: &mut Lake, sql: &str, age: Duration, scanned: u64) {
    lake.add_query(Query::new(sql).database("db").age(age).scanned(scanned));
}

/// `orders` feeds `deals`, which feeds `best`.
fn orders() -> Lake {
    let mut lake = Lake::empty();
    put_table(&mut lake, "orders", &["id", "discount"], TIB);
    put_table(&mut lake, "lookup", &["id"], 1 << 10);
    put_view(&mut lake, "deals", "SELECT discount a FROM orders");
    put_view(&mut lake, "best", "SELECT a FROM deals");
    put_view(&mut lake, "ids", "SELECT id a FROM orders");
    lake
}

async fn show(rig: &Rig, arguments: &str) -> Output {
    let arguments: Vec<_> = ["show"].into_iter().chain(arguments.split(' ')).collect();
    rig.execute(&arguments).await
}

/// Some fields of each row.
async fn fields(rig: &Rig, arguments: &str, names: &[&str]) -> Value {
    let shown = show(rig, &format!("{arguments} --format json"))
        .await
        .exits(0);
    assert!(shown.stderr.contains("Covers "), "{shown:#?}");
    let pick = |row: &Value| {
        names
            .iter()
            .map(|name| row[name].clone())
            .collect::<Value>()
    };
    shown.json_lines().iter().map(pick).collect()
}

#[tokio::test]
async fn a_dropped_column_is_a_change_that_breaks_a_view() {
    let rig = Rig::new(orders()).await;
    assert_eq!(fields(&rig, "changes", &["kind"]).await, json!([]));
    assert_eq!(
        fields(&rig, "lineage db.orders.discount", &["downstream"]).await,
        json!([["db.best"], ["db.deals"]])
    );
    show(&rig, "changes db.misspelt")
        .await
        .exits(0)
        .says("No table");
    put_table(&mut rig.aws.lake(), "orders", &["id"], TIB);
    put_table(&mut rig.aws.lake(), "new", &["id"], 1);

    let affects =
        json!([{"table": "db.best", "columns": ["a"]}, {"table": "db.deals", "columns": ["a"]}]);
    assert_eq!(
        fields(
            &rig,
            "changes db.ord* --refresh",
            &["kind", "detail", "affects"]
        )
        .await,
        json!([["column_dropped", "discount: bigint", affects]])
    );
    assert_eq!(
        fields(&rig, "findings", &["kind", "table", "evidence"]).await,
        json!([[
            "broken_view",
            "db.deals",
            "it reads the column db.orders.discount, which is gone"
        ]])
    );
}

#[tokio::test]
async fn a_table_that_is_only_hidden_breaks_no_view() {
    let mut lake = Lake::empty();
    put_view(&mut lake, "on_gone", "SELECT a FROM gone");
    put_view(&mut lake, "on_hidden", "SELECT a FROM hidden");
    let rig = Rig::new(lake).await;
    rig.aws
        .on_call(|call| (call.request["Name"] == "hidden").then_some(AwsFault::Denied));
    assert_eq!(
        fields(&rig, "findings", &["kind", "table"]).await,
        json!([["broken_view", "db.on_gone"]])
    );
}

#[tokio::test]
async fn a_table_is_unread_only_by_the_whole_history_of_every_workgroup() {
    let mut lake = orders();
    run(&mut lake, "SELECT * FROM best", 20 * DAY, TIB);
    lake.add_query(Query::new("SELECT 1").workgroup("finance"));
    let rig = Rig::new(lake).await;
    show(&rig, "findings")
        .await
        .exits(0)
        .says("`not_read` was not checked");
    assert_eq!(
        fields(&rig, "findings --since 31d", &["kind", "table"]).await,
        json!([["not_read", "db.lookup"]])
    );

    // A workgroup that has just been made has no past that could be missed.
    rig.aws
        .lake()
        .add_query(Query::new("SELECT 1").workgroup("new"));
    assert_eq!(
        fields(&rig, "findings", &["table"]).await,
        json!([["db.lookup"]])
    );

    rig.aws
        .on_call(|call| (call.request["WorkGroup"] == "finance").then_some(AwsFault::Denied));
    let shown = show(&rig, "findings --format json").await.exits(3);
    assert_eq!(shown.says("the history of workgroup finance").stdout, "");
}

#[tokio::test]
async fn costs_are_compared_and_a_second_question_reads_nothing_twice() {
    let mut lake = orders();
    run(&mut lake, "SELECT * FROM lookup", 10 * DAY, 3 * TIB);
    run(&mut lake, "SELECT * FROM best", 9 * DAY, TIB);
    run(&mut lake, "SELECT * FROM lookup", 2 * DAY, 3 * TIB);
    run(&mut lake, "SELECT * FROM best", DAY, 2 * TIB);
    let mut rig = Rig::new(lake).await;
    rig.config = Value::Null;
    let question = "costs --region eu-west-1 --since 7d --compare --by table,Workgroup";
    let names = ["table", "workgroup", "cost_usd", "previous_usd", "rise_usd"];
    let expected = json!([
        ["db.orders", "primary", 10.0, 5.0, 5.0],
        ["db.lookup", "primary", 15.0, 15.0, 0.0]
    ]);
    assert_eq!(fields(&rig, question, &names).await, expected);

    rig.aws.reset_calls();
    assert_eq!(fields(&rig, question, &names).await, expected);
    for operation in ["BatchGetQueryExecution", "GetTables", "ListObjectsV2"] {
        assert_eq!(rig.aws.count(operation), 0, "{operation}");
    }
}

#[tokio::test]
async fn beside_an_agent_it_calls_no_aws_and_says_what_the_store_lacks() {
    let mut lake = orders();
    run(&mut lake, "SELECT * FROM best", 3 * DAY, TIB);
    run(&mut lake, "SELECT * FROM best", MINUTE, TIB);
    let mut rig = Rig::new(lake).await;
    rig.connection()["schedule"] = json!({"query_logs": "24h"});
    rig.once("catalog,metrics,query-logs").await.exits(0);
    let agent = rig.spawn(&["run", "--only", "query-logs"]);
    agent.admin_address().await;
    eventually(|| rig.backend.received().sign_ins > 0).await;
    rig.aws.reset_calls();

    let shown = show(&rig, "costs --since 7d --by table --format json")
        .await
        .exits(0);
    assert_eq!(shown.json_lines()[0]["cost_usd"], 5.0);
    shown.says("past `query_logs.lookback`");
    show(&rig, "costs --since 7d --compare")
        .await
        .exits(0)
        .says("both were shortened");
    show(&rig, "findings").await.exits(0);
    assert_eq!(
        rig.aws.count("BatchGetQueryExecution") + rig.aws.count("GetTables"),
        0
    );
}

#[tokio::test]
async fn queries_are_filtered_and_have_all_that_is_sent() {
    let mut lake = orders();
    run(&mut lake, "SELECT 'old' FROM orders", 3 * DAY, 1);
    run(&mut lake, "SELECT a FROM best", 30 * MINUTE, 1);
    let failed = Query::new("SELECT id FROM db.lookup")
        .workgroup("bi")
        .age(10 * MINUTE);
    lake.add_query(
        failed
            .took(Duration::from_secs(3))
            .error("EXCEEDED_TIME_LIMIT: too slow"),
    );
    let rig = Rig::new(lake).await;
    let inputs = async |flags: &str| fields(&rig, &format!("queries {flags}"), &["inputs"]).await;
    assert_eq!(
        inputs("--since 7d --limit 2").await,
        json!([[["db.lookup"]], [["db.best"]]])
    );
    assert_eq!(inputs("--table DB.orders").await, json!([[["db.best"]]]));
    for misspelt in ["db.ordres", "Ordres"] {
        let output = rig.execute(&["show", "queries", "--table", misspelt]).await;
        output.exits(2).says("the nearest name is `db.orders`");
    }
    assert_eq!(inputs("--table lookup --status canceled").await, json!([]));
    assert_eq!(inputs("--workgroup bi").await, json!([[["db.lookup"]]]));
    assert_eq!(inputs("--until 60h").await, json!([[["db.orders"]]]));
    assert_eq!(
        inputs("--since 7d --until 20m --status SUCCEEDED").await,
        json!([[["db.best"]], [["db.orders"]]])
    );
    assert_eq!(
        fields(&rig, "queries --status failed", &["error", "duration_ms"]).await,
        json!([["EXCEEDED_TIME_LIMIT", 3000]])
    );
    show(&rig, "queries --since 1h --until 2h")
        .await
        .exits(2)
        .says("`--until` must be later");
}

#[tokio::test]
async fn every_table_fits_the_terminal() {
    let mut rig = Rig::new(Lake::shop()).await;
    rig.once("catalog").await;
    rig.aws.lake().change_shop();
    rig.once("catalog").await;
    for width in [80, 120] {
        rig.env.insert("COLUMNS".to_owned(), width.to_string());
        for question in [
            "queries",
            "costs --by table,pattern --compare",
            "changes",
            "findings",
            "lineage shop.orders",
            "metrics",
        ] {
            let shown = show(&rig, question).await.exits(0).stdout;
            assert!(shown.lines().count() > 2, "{shown}");
            assert!(
                shown.lines().all(|line| line.chars().count() <= width),
                "{shown}"
            );
        }
    }
}

#[tokio::test]
async fn versions_are_counted_and_not_taken_from_the_latest_id() {
    let mut lake = Lake::empty();
    let table = |name| hive_table(name, "s3://lake/none/", &[("id", "bigint")]);
    lake.put_versioned_table("db", table("archived"), 10_000..=90_000);
    lake.put_versioned_table("db", table("pruned"), 89_990..=90_000);
    put_table(&mut lake, "plain", &["id"], 1);

    let rig = Rig::new(lake.clone()).await;
    let found = fields(&rig, "findings", &["table", "evidence"]).await;
    assert_eq!(found.as_array().unwrap().len(), 1, "{found}");
    assert_eq!(found[0][0], "db.archived");
    assert!(
        found[0][1].to_string().contains("80,001 versions"),
        "{found}"
    );

    let rig = Rig::new(lake).await;
    rig.aws
        .on_call(|call| (call.operation == "GetTableVersions").then_some(AwsFault::Denied));
    let shown = show(&rig, "findings --format json").await.exits(0);
    assert_eq!(
        shown
            .says("`table_versions`")
            .says("glue:GetTableVersions")
            .stdout,
        ""
    );
}

#[tokio::test]
async fn tables_are_read_again_only_when_their_cycle_is_due_or_the_store_lacks_some() {
    let mut rig = Rig::new(orders()).await;
    let listings = async |rig: &Rig, command: &str, code| {
        rig.aws.reset_calls();
        let arguments: Vec<_> = command.split(' ').collect();
        rig.execute(&arguments).await.exits(code);
        rig.aws.count("GetTables")
    };
    let report = "report --output report.html";
    assert_eq!(listings(&rig, report, 0).await, 1);
    for command in ["show lineage", "show changes", "show findings", report] {
        assert_eq!(listings(&rig, command, 0).await, 0, "{command}");
        assert_eq!(rig.aws.count("ListObjectsV2"), 0, "{command}");
        let refresh = format!("{command} --refresh");
        assert_eq!(listings(&rig, &refresh, 0).await, 1, "{command}");
    }

    rig.connection()["athena"]["scope"] = json!({"exclude": [{"table": "ids"}]});
    assert_eq!(listings(&rig, "show lineage", 0).await, 1);
    rig.aws
        .on_call(|call| (call.operation == "GetTables").then_some(AwsFault::Denied));
    listings(&rig, "show lineage --refresh", 3).await;
    rig.aws.on_call(|_| None);
    assert_eq!(listings(&rig, "show lineage", 0).await, 1);

    rig.connection()["schedule"] = json!({"catalog": "1s"});
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(listings(&rig, "show lineage", 0).await, 1);
}

#[tokio::test]
async fn since_narrows_lineage_to_views_and_recent_writes() {
    let mut lake = orders();
    run(
        &mut lake,
        "INSERT INTO lookup SELECT discount FROM orders",
        5 * DAY,
        1,
    );
    run(
        &mut lake,
        "INSERT INTO lookup SELECT a FROM best",
        5 * DAY,
        1,
    );
    run(
        &mut lake,
        "INSERT INTO lookup SELECT id FROM orders",
        DAY,
        1,
    );
    let rig = Rig::new(lake).await;
    let edges = async |flags: &str| {
        let names = ["upstream", "upstream_column", "downstream"];
        let all = fields(&rig, &format!("lineage {flags}"), &names).await;
        all.as_array().unwrap().clone()
    };
    assert_eq!(edges("db.lookup --since 7d").await.len(), 5);
    let recent = [json!(["db.orders", "id", "db.lookup"])];
    assert_eq!(edges("db.lookup --since 2d").await, recent);
    assert_eq!(edges("db.lookup.id --since 2d").await, recent);
    assert_eq!(edges("--since 2d").await.len(), 4);
    assert_eq!(edges("db.lookup").await.len(), 5);
}

#[tokio::test]
async fn a_table_that_is_shared_or_granted_is_not_new_and_anothers_is_never_unread() {
    let mut lake = Lake::empty();
    put_table(&mut lake, "own", &["id"], 1);
    let share = |lake: &mut Lake, name: &str| {
        let table = hive_table(name, "s3://lake/theirs/", &[("id", "bigint")]);
        lake.glue_catalog("210987654321").put_table("theirs", table);
    };
    share(&mut lake, "shared");
    let target = json!({"CatalogId": "210987654321", "DatabaseName": "theirs"});
    lake.put_database(json!({"Name": "linked", "TargetDatabase": target}));
    let rig = Rig::new(lake).await;
    assert_eq!(
        fields(&rig, "findings --since 31d", &["kind", "table"]).await,
        json!([["not_read", "db.own"]])
    );

    share(&mut rig.aws.lake(), "shared_later");
    for (name, age) in [("granted", DAY), ("new", Duration::ZERO)] {
        let mut table = hive_table(name, "s3://lake/governed/", &[("id", "bigint")]);
        table["IsRegisteredWithLakeFormation"] = json!(true);
        table["CreateTime"] = json!((Utc::now() - age).timestamp());
        rig.aws.lake().put_table("db", table);
    }
    assert_eq!(
        fields(&rig, "changes --refresh", &["kind", "table"]).await,
        json!([["table_created", "db.new"]])
    );
}
