//! `report`: the file, what it says, and how it behaves in a browser.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::Duration;

use athena_agent_sandbox::{AwsFault, Lake, Query, hive_table, view};
use serde_json::json;

use crate::organizations::organization_with_history;
use crate::rig::{Rig, eventually};

const TIB: u64 = 1 << 40;
const HOSTILE_TABLE: &str = "</script><img src=x onerror=alert(1)>&amp;'%zz#+";
const HOSTILE_COLUMN: &str = "<!--<script>alert(2)</script>";

async fn write_report(rig: &Rig, flags: &[&str]) -> String {
    let arguments = [&["report", "--output", "report.html"], flags].concat();
    rig.execute(&arguments)
        .await
        .exits(0)
        .says("Wrote report.html: ");
    fs::read_to_string(rig.path("report.html")).unwrap()
}

/// A report with markup and very long words in its names, SQL, findings and changes.
async fn hostile_report() -> (Rig, String) {
    let long_name = "w".repeat(250);
    let mut lake = Lake::empty();
    let table = |columns| hive_table(HOSTILE_TABLE, "s3://lake/hostile", columns);
    lake.put_table("db", table(&[("id", "int"), (HOSTILE_COLUMN, "int")]));
    lake.put_data_file("s3://lake/hostile/part-0", 100, chrono::Utc::now());
    let sql = format!(r#"SELECT id, "{HOSTILE_COLUMN}" FROM db."{HOSTILE_TABLE}""#);
    lake.put_table(
        "db",
        view(
            &long_name,
            "db",
            &sql,
            &[("id", "int"), (HOSTILE_COLUMN, "int")],
        ),
    );
    lake.add_query(Query::new(sql).workgroup(&long_name[..128]).scanned(TIB));
    let rig = Rig::new(lake).await;
    write_report(&rig, &[]).await;
    rig.aws.lake().put_table("db", table(&[("id", "int")]));
    let page = write_report(&rig, &["--refresh"]).await;
    (rig, page)
}

async fn shop_report() -> (Rig, String) {
    let mut rig = Rig::new(Lake::shop_with_a_month()).await;
    rig.connection()["query_logs"]["lookback"] = json!("31d");
    write_report(&rig, &[]).await;
    rig.aws.lake().drop_payments_country();
    let page = write_report(&rig, &["--refresh"]).await;
    (rig, page)
}

#[tokio::test]
async fn beside_an_agent_it_calls_no_aws() {
    let mut lake = Lake::generated(2, 1);
    lake.add_query(Query::new("SELECT * FROM db_0.t_0").scanned(3 * TIB));
    let rig = Rig::new(lake).await;
    rig.execute(&["run", "--once"]).await.exits(0);
    let agent = rig.spawn(&["run"]);
    agent.admin_address().await;
    eventually(|| rig.query_logs().len() == 1).await;
    // The agent may still be at work, so a report that needs AWS is told by its failure.
    rig.aws.on_call(|_| Some(AwsFault::Denied));
    let page = write_report(&rig, &[]).await;
    assert!(page.contains("1 query in "), "{page}");
    assert!(page.contains(r##"href="#table=db_0.t_0""##));
}

#[tokio::test]
async fn since_fetches_older_history_which_is_then_kept() {
    let mut lake = Lake::generated(1, 1);
    for days in [0, 5] {
        let age = Duration::from_hours(24 * days + 1);
        lake.add_query(Query::new("SELECT * FROM db_0.t_0").age(age).scanned(TIB));
    }
    let rig = Rig::new(lake).await;
    assert!(write_report(&rig, &[]).await.contains("for $5.00"));
    assert!(
        write_report(&rig, &["--since", "7d"])
            .await
            .contains("2 queries")
    );
    assert!(write_report(&rig, &[]).await.contains("2 queries"));
}

#[tokio::test]
async fn the_file_is_private_and_a_failure_leaves_the_last_one_as_it_was() {
    let rig = Rig::new(Lake::generated(1, 1)).await;
    fs::create_dir(rig.path("out")).unwrap();
    fs::write(rig.path("out/real.html"), "old").unwrap();
    symlink("out/real.html", rig.path("report.html")).unwrap();
    let page = write_report(&rig, &[]).await;
    let file = fs::symlink_metadata(rig.path("out/real.html")).unwrap();
    assert_eq!(file.permissions().mode() & 0o777, 0o600);
    assert!(rig.path("report.html").is_symlink());

    rig.aws.on_call(|_| Some(AwsFault::Denied));
    rig.execute(&["report", "--output", "report.html"])
        .await
        .exits(1);
    assert_eq!(fs::read_to_string(rig.path("report.html")).unwrap(), page);
    assert_eq!(fs::read_dir(rig.path("out")).unwrap().count(), 1);
}

#[tokio::test]
async fn a_wrong_path_is_refused_before_aws_is_read() {
    let rig = Rig::new(Lake::empty()).await;
    for (path, cause) in [
        (".", "it is not a regular file"),
        ("none/report.html", "not found"),
    ] {
        let output = rig.execute(&["report", "--output", path]).await;
        output
            .exits(2)
            .says(&format!("cannot write {path}"))
            .says(cause);
    }
    assert!(rig.aws.calls().is_empty());
}

#[tokio::test]
async fn names_and_sql_are_never_markup() {
    let (_rig, page) = hostile_report().await;
    assert!(page.contains("Column dropped") && page.contains("Broken view"));
    assert!(!page.contains("<img") && !page.contains("<!--"));
    assert_eq!(page.matches("</script").count(), 2);
}

/// `arguments` are those of `.ci/browser.py`, after the file.
async fn check_in_a_browser(rig: &Rig, name: &str, arguments: &[&str]) {
    let python = std::env::var("BROWSER_PYTHON").expect(".ci/browser sets it");
    let file = rig.path(&format!("{name}.html"));
    fs::rename(rig.path("report.html"), &file).unwrap();
    let mut command = tokio::process::Command::new(python);
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../../.ci/browser.py"));
    let status = command.arg(file).args(arguments).status().await;
    assert!(status.unwrap().success());
}

#[tokio::test]
#[ignore = "needs Chromium: run .ci/browser"]
async fn in_a_browser_the_shops_story_can_be_followed() {
    let (rig, _) = shop_report().await;
    let arguments = [
        "mart.revenue_by_country",
        "staging.payments",
        "The dashboard redash:42 added",
        "Full scans web.page_views",
        "Column dropped billing.payments",
    ];
    check_in_a_browser(&rig, "shop", &arguments).await;
}

#[tokio::test]
#[ignore = "needs Chromium: run .ci/browser"]
async fn in_a_browser_hostile_names_stay_text() {
    let (rig, _) = hostile_report().await;
    let table = format!("db.{HOSTILE_TABLE}");
    let view = format!("db.{}", "w".repeat(250));
    check_in_a_browser(&rig, "hostile", &[&table, &view, &table, HOSTILE_COLUMN]).await;
}

#[tokio::test]
#[ignore = "needs Chromium: run .ci/browser"]
async fn in_a_browser_an_overview_opens_each_connections_page() {
    let rig = organization_with_history().await;
    write_report(&rig, &["--connection", "all"]).await;
    let arguments = ["db_0.v", "db_0.t_0", "2 queries", "$20.00"];
    check_in_a_browser(&rig, "overview", &arguments).await;
}
