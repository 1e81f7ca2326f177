//! `use_show_create_table`, `use_show_create_view` and `use_iceberg_metrics_scan`.

use std::collections::BTreeMap;

use athena_agent_sandbox::{Answer, AwsFault, Lake, hive_table, view};
use chrono::Utc;
use serde_json::json;

use crate::rig::{Rig, short};
use crate::sql_rig::{NULL, rows};

const SNAPSHOT_COLUMNS: &str = "snapshot_id bigint, parent_id bigint, committed_at timestamp with time zone, \
    operation varchar, counts_files boolean, records bigint, delete_files bigint, name varchar, snapshots bigint";

fn definitions(rig: &Rig) -> BTreeMap<String, String> {
    let received = rig.backend.received();
    let all = received
        .definitions
        .iter()
        .flat_map(|request| &request.sql_definitions);
    all.map(|definition| (short(&definition.fqn), definition.sql.clone()))
        .collect()
}

/// Answers `SHOW CREATE` with the statement itself, a blank line and a secret.
fn echo(sql: &str) -> Answer {
    let lines = [
        [sql.lines().last().unwrap()],
        [NULL],
        ["'password'='hunter2'"],
    ];
    rows(
        "createtab_stmt string",
        &lines[..if sql.contains("VIEW") { 1 } else { 3 }],
    )
}

async fn rig_with_definitions() -> Rig {
    let mut lake = Lake::empty();
    let id = [("id", "int")];
    lake.put_table("my-db", hive_table("it`s", "s3://lake/its/", &id));
    lake.put_table("my-db", view("say\"hi", "my-db", "SELECT 1 AS id", &id));
    lake.append_iceberg("my-db", "events", 5, 100, Utc::now());
    let mut rig = Rig::new(lake).await;
    rig.connection()["athena"]["use_show_create_table"] = json!(true);
    rig.connection()["athena"]["use_show_create_view"] = json!(true);
    rig.aws.answer_with(echo);
    rig
}

#[tokio::test]
async fn athena_is_asked_only_about_objects_that_changed() {
    let rig = rig_with_definitions().await;
    rig.once("catalog").await.exits(0);
    let first = definitions(&rig);
    assert_eq!(
        first["my-db.it`s"],
        "SHOW CREATE TABLE `my-db`.`it``s`\n\n'password'='***'"
    );
    assert_eq!(
        first["my-db.say\"hi"],
        r#"SHOW CREATE VIEW "my-db"."say""hi""#
    );
    assert_eq!(rig.query_texts().len(), 3);

    rig.aws
        .lake()
        .append_iceberg("my-db", "events", 5, 100, Utc::now());
    rig.once("catalog,metrics").await.exits(0);
    assert_eq!(definitions(&rig), first);
    assert_eq!(rig.query_texts().len(), 3, "new rows are no new definition");

    let wider = hive_table("it`s", "s3://lake/its/", &[("id", "bigint")]);
    rig.aws.lake().put_table("my-db", wider);
    rig.once("catalog").await.exits(0);
    assert_eq!(
        rig.query_texts()[3..],
        ["SHOW CREATE TABLE `my-db`.`it``s`"]
    );
}

#[tokio::test]
async fn each_option_covers_its_own_kind_and_can_be_turned_off_again() {
    let mut rig = rig_with_definitions().await;
    rig.once("catalog").await.exits(0);
    rig.connection()["athena"]["use_show_create_table"] = json!(false);
    rig.once("catalog").await.exits(0);
    let from_athena = definitions(&rig)
        .into_values()
        .map(|sql| sql.starts_with("SHOW"));
    assert_eq!(Vec::from_iter(from_athena), [false, false, true]);
}

#[tokio::test]
async fn a_failed_or_empty_answer_costs_one_object_until_the_next_cycle() {
    for answer in [
        Answer::Fail("NOT_SUPPORTED: no".into()),
        rows::<1>("createtab_stmt string", &[]),
    ] {
        let rig = rig_with_definitions().await;
        rig.aws.answer_with(move |sql| {
            if sql.contains("events") {
                answer.clone()
            } else {
                echo(sql)
            }
        });
        rig.once("catalog").await.exits(3).says("my-db.events");
        let sent = definitions(&rig);
        assert!(
            sent["my-db.events"].starts_with("CREATE") && sent["my-db.it`s"].starts_with("SHOW")
        );
        assert_eq!(rig.listed().len(), 3);
        rig.aws.answer_with(echo);
        rig.once("catalog").await.exits(0);
        assert_eq!(
            rig.query_texts()[3..],
            ["SHOW CREATE TABLE `my-db`.`events`"]
        );
    }
}

/// Its one table is `my-db.events`. Athena says that its files hold 30 rows, and counts 25.
async fn rig_with_snapshots(snapshots: &[[&'static str; 8]]) -> Rig {
    let mut lake = Lake::empty();
    lake.append_iceberg("my-db", "events", 5, 100, Utc::now());
    let mut rig = Rig::new(lake).await;
    rig.connection()["athena"]["use_iceberg_metrics_scan"] = json!(true);
    let with_count =
        |row: &[&'static str; 8]| std::array::from_fn(|at| *row.get(at).unwrap_or(&"2"));
    let snapshots: Vec<[&str; 9]> = snapshots.iter().map(with_count).collect();
    let snapshots = rows(SNAPSHOT_COLUMNS, &snapshots);
    rig.aws.answer_with(move |sql| match sql {
        _ if sql.contains("broken") => Answer::Fail("ICEBERG_MISSING_METADATA: gone".into()),
        _ if sql.contains("$snapshots") => snapshots.clone(),
        _ if sql.contains("$files") => rows("size bigint, rows bigint", &[["900", "30"]]),
        _ => rows("rows bigint", &[["25"]]),
    });
    rig
}

fn deny_s3(rig: &Rig) {
    rig.aws
        .on_call(|call| (call.service == "s3").then_some(AwsFault::Denied));
}

/// Rows, bytes, and the seconds of `updated_at`.
fn numbers(rig: &Rig) -> (Option<i64>, Option<i64>, Option<i64>) {
    let metrics = &rig.metrics()["my-db.events"];
    (
        metrics.row_count,
        metrics.size_bytes,
        metrics.updated_at.map(|at| at.seconds),
    )
}

const FIRST: [&str; 8] = [
    "1",
    NULL,
    "1970-01-01 00:00:01.000 UTC",
    "append",
    "true",
    "10",
    "0",
    NULL,
];
const LATER: &str = "1970-01-01 00:00:02.000 UTC";

#[tokio::test]
async fn a_scan_runs_only_while_s3_is_denied_and_once_for_each_commit() {
    let rig = rig_with_snapshots(&[
        FIRST,
        ["2", "1", LATER, "append", "true", "30", "0", "main"],
    ])
    .await;
    rig.once("metrics").await.exits(0);
    assert_eq!((numbers(&rig).0, rig.query_texts().len()), (Some(5), 0));

    deny_s3(&rig);
    rig.aws
        .lake()
        .append_iceberg("my-db", "events", 25, 800, Utc::now());
    rig.aws
        .lake()
        .append_iceberg("my-db", "broken", 1, 1, Utc::now());
    rig.once("metrics").await.exits(3).says("my-db.broken");
    assert_eq!(numbers(&rig), (Some(30), Some(900), Some(2)));
    assert_eq!(
        rig.metrics()
            .get("my-db.broken")
            .and_then(|metrics| metrics.row_count),
        None
    );

    rig.aws.lake().drop_table("my-db", "broken");
    rig.once("metrics").await;
    assert_eq!(rig.aws.count("StartQueryExecution"), 0);
}

#[tokio::test]
async fn a_scan_can_stand_in_for_s3_altogether() {
    let only = ["1", NULL, LATER, "append", "true", "30", "0", "main"];
    let mut rig = rig_with_snapshots(&[only]).await;
    rig.connection()["metrics"] = json!({"read_s3": false});
    rig.once("metrics").await.exits(0);
    assert_eq!(numbers(&rig), (Some(30), Some(900), Some(2)));
    assert_eq!(rig.aws.count("GetObject"), 0);
}

#[tokio::test]
async fn what_the_snapshots_do_not_settle_is_counted_or_left_out() {
    for (operation, counts_files, records, delete_files, expected_rows, changed_at) in [
        ("delete", "true", "30", "1", 25, Some(2)),
        ("replace", "true", "30", "0", 30, Some(1)),
        // A commit came between the two queries.
        ("append", "true", "20", "0", 25, Some(2)),
        // Its writer keeps only totals.
        ("append", NULL, "30", "0", 30, Some(2)),
        // It has no summary.
        (NULL, NULL, NULL, NULL, 25, None),
    ] {
        let current = [
            "2",
            "1",
            LATER,
            operation,
            counts_files,
            records,
            delete_files,
            "main",
        ];
        let rig = rig_with_snapshots(&[FIRST, current]).await;
        deny_s3(&rig);
        rig.once("metrics").await;
        assert_eq!(
            numbers(&rig),
            (Some(expected_rows), Some(900), changed_at),
            "{current:?}"
        );
    }
}
