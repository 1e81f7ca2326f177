//! What the archive holds, and in which files.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use athena_agent_destinations::files::{Files, Folder, ddl};
use athena_agent_engine::delivery::Destination;
use athena_agent_model::{Affected, Change, ChangeKind, LineageSource, Policy};
use athena_agent_store::{CatalogStatus, Settings, UnknownPart};
use chrono::TimeDelta;
use flate2::read::GzDecoder;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::rig::{Printed, Rig, assert_fixture, insert, name, start_time, table, upstream};

const KINDS: [&str; 5] = ["tables", "metrics", "lineage", "changes", "queries"];

/// Every file in a kind's folders, by day and then by the time of writing.
pub fn files(root: &Path, kind: &str) -> Vec<PathBuf> {
    let entries = |folder: PathBuf| {
        fs::read_dir(folder)
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().path())
    };
    let mut files: Vec<_> = entries(root.join(kind)).flat_map(entries).collect();
    files.sort();
    files
}

pub fn rows(root: &Path, kind: &str) -> Vec<Value> {
    let mut text = String::new();
    for path in files(root, kind) {
        GzDecoder::new(File::open(path).unwrap())
            .read_to_string(&mut text)
            .unwrap();
    }
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

pub fn column(root: &Path, kind: &str, field: &str) -> Vec<Value> {
    rows(root, kind)
        .iter()
        .map(|row| row[field].clone())
        .collect()
}

fn archive() -> (TempDir, Arc<Files>) {
    let folder = TempDir::new().unwrap();
    let files = Files::new("archive", Folder::new(folder.path()));
    (folder, Arc::new(files))
}

pub fn change(column: &str) -> Change {
    Change {
        at: start_time() - TimeDelta::days(2),
        table: name("raw.orders"),
        kind: ChangeKind::ColumnRetyped,
        column: Some(column.to_owned()),
        before: Some("integer".to_owned()),
        after: Some("bigint".to_owned()),
        affects: vec![Affected {
            table: name("mart.revenue"),
            columns: vec!["amount".to_owned()],
        }],
    }
}

fn every_kind() -> Rig {
    let rig = Rig::new();
    rig.put_shop();
    rig.add_query(&insert("q1", "mart.revenue", 24 * 60));
    rig.write(|store| store.add_change(&change("total")));
    rig
}

/// Readers rely on this form. A field may be added; anything else needs a new version.
#[tokio::test]
async fn rows_have_the_form_of_version_1() {
    let (folder, archive) = archive();
    every_kind().deliver(&archive).await.unwrap();
    let text: String = KINDS
        .iter()
        .flat_map(|kind| rows(folder.path(), kind))
        .map(|row| format!("{row}\n"))
        .collect();
    assert_fixture("rows-v1.jsonl", &text);
    assert!(!text.contains("4242424242") && !text.contains("country=private"));
    assert_eq!(archive.bytes_sent(), text.len() as u64);
}

#[tokio::test]
async fn the_ddl_has_a_column_for_each_field() {
    let (folder, archive) = archive();
    every_kind().deliver(&archive).await.unwrap();
    let ddl = ddl("s3://bucket/prefix/", "archive");
    assert_fixture("archive.sql", &ddl);
    for (kind, statement) in KINDS.iter().zip(ddl.split(";\n").skip(1)) {
        let columns: Vec<_> = statement
            .lines()
            .filter_map(|line| line.strip_prefix("  `")?.split('`').next())
            .collect();
        let row = rows(folder.path(), kind).remove(0);
        assert_eq!(columns, row.as_object().unwrap().keys().collect::<Vec<_>>());
    }
}

#[test]
fn users_text_stays_text_in_the_ddl() {
    let ddl = ddl(r"s3://bucket/it's\", "a`b");
    assert!(
        ddl.contains(r"LOCATION 's3://bucket/it\'s\\/tables/'"),
        "{ddl}"
    );
    assert!(
        ddl.starts_with("CREATE DATABASE IF NOT EXISTS `a``b`;"),
        "{ddl}"
    );
}

#[tokio::test]
async fn an_event_is_filed_under_its_own_day_and_state_under_today() {
    let (folder, archive) = archive();
    let mut rig = every_kind();
    rig.add_query(&insert("q2", "mart.revenue", 1));
    rig.deliver(&archive).await.unwrap();
    let days = |kind| {
        let day = |path: &PathBuf| path.parent().unwrap().file_name().unwrap().to_owned();
        files(folder.path(), kind)
            .iter()
            .map(day)
            .collect::<Vec<_>>()
    };
    assert_eq!(days("queries"), ["day=2026-11-30", "day=2026-12-01"]);
    assert_eq!(days("changes"), ["day=2026-11-29"]);
    assert_eq!(days("tables"), ["day=2026-12-01"]);
}

#[tokio::test]
async fn a_daemon_gathers_for_an_hour() {
    let (folder, archive) = archive();
    let mut rig = Rig::new();
    rig.flush = false;
    for minute in 0..=60 {
        rig.now = start_time() + TimeDelta::minutes(minute);
        rig.add_query(&insert(&minute.to_string(), "mart.revenue", -minute));
        rig.deliver(&archive).await.unwrap();
    }
    assert_eq!(files(folder.path(), "queries").len(), 2);
    assert_eq!(rows(folder.path(), "queries").len(), 61);
}

#[tokio::test]
async fn changes_do_not_wait_since_they_would_be_lost_with_the_disk() {
    let (folder, archive) = archive();
    let mut rig = Rig::new();
    rig.flush = false;
    for column in ["first", "second"] {
        rig.write(|store| store.add_change(&change(column)));
        rig.deliver(&archive).await.unwrap();
    }
    assert_eq!(rows(folder.path(), "changes").len(), 2);
}

#[tokio::test]
async fn a_backlog_is_cut_at_the_size_of_a_batch() {
    let folder = TempDir::new().unwrap();
    let archive = Files::new("archive", Folder::new(folder.path())).with_max_batch_bytes(1);
    let mut rig = Rig::new();
    rig.write(|store| {
        (0..1100).try_for_each(|id| {
            store
                .add_query(&insert(&id.to_string(), "a.b", 1))
                .map(drop)
        })
    });
    rig.deliver(&Arc::new(archive)).await.unwrap();
    assert!(files(folder.path(), "queries").len() > 1);
    assert_eq!(rows(folder.path(), "queries").len(), 1100);
    assert_eq!(rig.counters.counts().records, 1100);
}

#[tokio::test]
async fn a_new_store_adds_only_the_state_that_changed() {
    let (folder, archive) = archive();
    let mut rig = every_kind();
    rig.deliver(&archive).await.unwrap();
    rig.lose_store();
    rig.now += TimeDelta::days(1);
    rig.put_shop();
    rig.put_table(&table("mart.revenue", &["amount", "tax"]));
    rig.add_query(&insert("q1", "mart.revenue", 24 * 60));
    rig.deliver(&archive).await.unwrap();
    assert_eq!(
        column(folder.path(), "tables", "table"),
        ["orders", "revenue", "top", "revenue"]
    );
    let counts = BTreeMap::from_iter(KINDS.map(|kind| (kind, rows(folder.path(), kind).len())));
    assert_eq!(
        counts,
        [
            ("tables", 4),
            ("metrics", 1),
            ("lineage", 1),
            ("changes", 1),
            ("queries", 1)
        ]
        .into()
    );
}

#[tokio::test]
async fn a_number_that_returns_is_a_new_row() {
    let (folder, archive) = archive();
    let mut rig = every_kind();
    for count in [12, 13, 12] {
        rig.put_row_count("raw.orders", count);
        rig.deliver(&archive).await.unwrap();
    }
    assert_eq!(column(folder.path(), "metrics", "row_count"), [12, 13, 12]);
}

#[tokio::test]
async fn withdrawn_edges_get_an_empty_row() {
    let (folder, archive) = archive();
    let mut rig = Rig::new();
    for upstreams in [vec![upstream("raw.orders", &[])], Vec::new()] {
        rig.put_lineage(LineageSource::History, "mart.revenue", upstreams);
        rig.deliver(&archive).await.unwrap();
    }
    assert_eq!(
        column(folder.path(), "lineage", "source"),
        ["writes", "writes"]
    );
    assert_eq!(column(folder.path(), "lineage", "upstreams")[1], json!([]));
}

#[tokio::test]
async fn edges_that_went_with_no_store_are_withdrawn_once_the_catalog_is_read_and_only_in_scope() {
    let (folder, archive) = archive();
    let mut rig = every_kind();
    rig.put_lineage(
        LineageSource::Views,
        "hr.pay",
        vec![upstream("hr.staff", &[])],
    );
    rig.deliver(&archive).await.unwrap();

    rig.lose_store();
    let mut policy = Policy::default();
    policy
        .scope
        .exclude
        .push(serde_json::from_value(json!({"schema": "hr"})).unwrap());
    rig.write(|store| {
        store.update_singleton(|settings: &mut Settings| settings.policy = Some(policy))
    });
    let unread = UnknownPart {
        name: "database mart".to_owned(),
        is_transient: true,
        had_tables: true,
    };
    rig.write(|store| {
        store.update_singleton(|status: &mut CatalogStatus| status.unknown.push(unread))
    });
    rig.deliver(&archive).await.unwrap();
    assert_eq!(column(folder.path(), "lineage", "table"), ["top", "pay"]);

    rig.write(|store| store.update_singleton(|status: &mut CatalogStatus| status.unknown.clear()));
    rig.deliver(&archive).await.unwrap();
    assert_eq!(
        column(folder.path(), "lineage", "table"),
        ["top", "pay", "top"]
    );
    assert_eq!(column(folder.path(), "lineage", "upstreams")[2], json!([]));
}

#[tokio::test]
async fn a_dry_run_prints_the_very_rows() {
    let printed = Printed::default();
    let dry_run = Files::dry_run("archive", "s3://bucket", printed.clone());
    every_kind().deliver(&Arc::new(dry_run)).await.unwrap();
    let (folder, archive) = archive();
    every_kind().deliver(&archive).await.unwrap();
    for kind in KINDS {
        let lines = printed
            .lines()
            .into_iter()
            .filter(|line| line["destination"] == "archive" && line["kind"] == kind);
        assert_eq!(
            lines.map(|line| line["row"].clone()).collect::<Vec<_>>(),
            rows(folder.path(), kind)
        );
    }
}

#[tokio::test]
async fn check_leaves_no_file_and_names_a_folder_that_cannot_be_made() {
    let (folder, archive) = archive();
    archive.check().await.unwrap();
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);

    let taken = folder.path().join("file");
    fs::write(&taken, "").unwrap();
    let error = Files::new("archive", Folder::new(&taken))
        .check()
        .await
        .unwrap_err();
    assert!(
        error
            .to_string()
            .starts_with(&format!("{}: make", taken.display())),
        "{error}"
    );
}
