//! Checkpoints of each version, whole and damaged.

use std::os::unix::fs::PermissionsExt;

use athena_agent_model::DatabaseName;
use athena_agent_store::checkpoint::{SYNQ_WITHOUT_ADDRESS, Topic};
use athena_agent_store::{Checkpoint, ConnectionFolder, Cycle, Error};
use tempfile::TempDir;

use crate::minute;

const VERSION_1: &str = include_str!("../fixtures/checkpoint-v1.json");

fn parse(json: &str) -> Result<Checkpoint, Error> {
    Checkpoint::parse(json.as_bytes(), "the place")
}

#[test]
fn version_1_keeps_its_times_and_databases() {
    let checkpoint = parse(VERSION_1).unwrap();
    assert_eq!(
        checkpoint.instance.as_deref(),
        Some("123456789012.eu-west-1")
    );
    assert_eq!(
        checkpoint.last_fetch_time,
        "2026-12-30T10:00:00.250Z".parse().ok()
    );
    assert_eq!(checkpoint.last_runs[&Cycle::QueryLogs], minute(5));
    assert_eq!(
        checkpoint.history_since,
        [("primary".to_owned(), minute(-25 * 60))].into()
    );
    let databases: Vec<_> = checkpoint
        .databases
        .iter()
        .map(|known| &known.name)
        .collect();
    assert_eq!(databases, [&DatabaseName::new("AwsDataCatalog", "shop")]);
    for topic in [Topic::Catalog, Topic::ViewLineage, Topic::WriteLineage] {
        assert!(
            checkpoint.destinations[SYNQ_WITHOUT_ADDRESS][&topic]
                .delivered_at
                .is_some()
        );
    }
    assert_eq!(parse(&checkpoint.to_json()).unwrap(), checkpoint);
}

#[test]
fn version_1_tells_which_queries_were_sent() {
    let checkpoint = parse(VERSION_1).unwrap();
    let position = &checkpoint.destinations[SYNQ_WITHOUT_ADDRESS][&Topic::Queries];
    let coverage = &position.workgroups["primary"];
    let recent = "4b0f6a52-0c5e-4d0b-9d43-1f6f0a7f2c11";
    let unfinished = "9a3c1e77-52b8-4f1d-8e0a-6c2d5b9e4a30";
    assert!(coverage.contains("under the floor", minute(0)));
    assert!(coverage.contains(recent, minute(3)));
    assert!(!coverage.contains("over the floor", minute(3)));
    assert!(!coverage.contains("before the look-back", minute(-26 * 60)));
    assert!(!coverage.contains(unfinished, minute(-5)));
    assert_eq!(coverage.interruption.as_ref().unwrap().last_id, recent);
}

#[test]
fn a_damaged_checkpoint_is_refused_with_its_place() {
    let current = Checkpoint::default().to_json();
    for damaged in [
        "",
        "[]",
        "{}",
        r#"{"version": 0}"#,
        r#"{"version": 1}"#,
        r#"{"version": "2"}"#,
        &VERSION_1[..VERSION_1.len() / 2],
        &VERSION_1.replace("2026-12-30T10:01:00Z", "yesterday"),
        &current.replace("lastFetchTime", "lastFetchedTime"),
    ] {
        let error = parse(damaged).unwrap_err();
        assert!(
            matches!(error, Error::DamagedCheckpoint { .. }),
            "{damaged}"
        );
        assert!(error.to_string().starts_with("the place: "));
    }
}

#[test]
fn a_checkpoint_of_a_later_release_is_not_taken_for_damaged() {
    let error = parse(r#"{"version": 99, "anything": []}"#).unwrap_err();
    assert!(matches!(error, Error::NewerVersion { version: 99, .. }));
}

#[test]
fn a_run_that_began_earlier_does_not_move_the_times_back() {
    let mut checkpoint = Checkpoint::default();
    checkpoint.finish(Cycle::Metrics, minute(5));
    checkpoint.finish(Cycle::Metrics, minute(1));
    checkpoint.finish(Cycle::Catalog, minute(9));
    assert_eq!(checkpoint.last_fetch_time, Some(minute(5)));
    assert_eq!(checkpoint.last_runs[&Cycle::Metrics], minute(5));
}

#[test]
fn scanned_bytes_add_up_within_a_day() {
    let today = minute(0).date_naive();
    let tomorrow = today.succ_opt().unwrap();
    let mut checkpoint = Checkpoint::default();
    checkpoint.add_scanned(today, 5);
    checkpoint.add_scanned(today, 7);
    assert_eq!(checkpoint.scanned_on(today), 12);
    checkpoint.add_scanned(tomorrow, 1);
    assert_eq!(checkpoint.scanned_on(tomorrow), 1);
}

#[test]
fn a_checkpoint_file_is_private_and_is_replaced_whole() {
    let state = TempDir::new().unwrap();
    let folder = ConnectionFolder::new(state.path(), "../a/b");
    assert_eq!(folder.path().parent(), Some(state.path()));
    assert_eq!(folder.read_checkpoint().unwrap(), None);

    folder.write_checkpoint(b"the first").unwrap();
    let mode = folder
        .checkpoint_path()
        .metadata()
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o077, 0);
    std::fs::write(
        folder.path().join("checkpoint.json.new"),
        "left by a killed agent",
    )
    .unwrap();
    folder.write_checkpoint(b"next").unwrap();
    assert_eq!(folder.read_checkpoint().unwrap().unwrap(), b"next");
}
