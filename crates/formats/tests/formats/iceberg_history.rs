//! When an Iceberg table last changed, from its snapshots and from an earlier read.

use athena_agent_formats::iceberg::{History, Table};
use serde_json::{Value, json};

use crate::iceberg_writer::{METADATA, snapshot, table};
use crate::lake::cached;

fn summary(operation: &str, added_files: u32, rows: i32) -> Value {
    json!({
        "operation": operation, "added-data-files": added_files.to_string(),
        "total-records": rows.to_string(), "total-files-size": "70", "total-delete-files": "0",
    })
}

fn read(snapshots: &[Value], changes: Value, previous: Option<&Table>) -> Table {
    cached(&Table::read(&table(snapshots, changes), METADATA, previous).unwrap())
}

fn time_of(snapshots: &[Value], previous: Option<&Table>) -> Option<i64> {
    let table = read(snapshots, json!({}), previous);
    Some(
        table
            .history()
            .and_then(History::updated_at)?
            .timestamp_millis(),
    )
}

fn appended(id: i64) -> Value {
    snapshot(id, summary("append", 1, 5))
}

fn compacted(id: i64) -> Value {
    snapshot(id, summary("replace", 1, 5))
}

#[test]
fn the_time_is_that_of_the_last_change_or_absent() {
    let append = summary("append", 1, 5);
    let compaction = summary("replace", 1, 5);
    let uncounted = |rows| summary("append", 0, rows);
    for (first_id, summaries, time) in [
        (
            1,
            vec![append.clone(), compaction.clone(), uncounted(5)],
            Some(1),
        ),
        // The snapshots before these have expired.
        (7, vec![compaction.clone()], None),
        (7, vec![uncounted(5)], None),
        // A snapshot that does not say what it did may or may not be the answer.
        (1, vec![append.clone(), Value::Null, compaction], None),
        (1, vec![append, json!({"operation": "append"})], None),
        // Some writers keep only totals.
        (1, vec![uncounted(5)], Some(1)),
        (1, vec![uncounted(5), uncounted(8), uncounted(8)], Some(2)),
    ] {
        let snapshots: Vec<_> = (first_id..)
            .zip(summaries)
            .map(|(id, s)| snapshot(id, s))
            .collect();
        assert_eq!(time_of(&snapshots, None), time, "{snapshots:?}");
    }
}

#[test]
fn parents_that_form_a_cycle_give_no_time() {
    let mut only = snapshot(1, summary("replace", 1, 5));
    only["parent-snapshot-id"] = json!(1);
    assert_eq!(time_of(&[only], None), None);
}

#[test]
fn a_known_time_outlives_compaction_and_expiry() {
    let first = read(&[appended(3)], json!({}), None);
    let second = read(&[compacted(4)], json!({}), Some(&first));
    assert_eq!(time_of(&[compacted(4)], Some(&second)), Some(3));
    assert_eq!(
        time_of(&[compacted(4), compacted(5)], Some(&second)),
        Some(3)
    );
    assert_eq!(
        time_of(&[snapshot(5, summary("append", 0, 5))], Some(&second)),
        Some(3)
    );
    assert_eq!(
        time_of(&[appended(5), compacted(6)], Some(&second)),
        Some(5)
    );
}

#[test]
fn a_known_time_falls_when_a_commit_was_missed() {
    let known = read(&[appended(3)], json!({}), None);
    assert_eq!(time_of(&[compacted(5)], Some(&known)), None);
    // It was rolled back.
    assert_eq!(time_of(&[compacted(2)], Some(&known)), None);
    let recreated = read(
        &[compacted(4)],
        json!({"table-uuid": "other"}),
        Some(&known),
    );
    assert_eq!(recreated.history().unwrap().updated_at(), None);
}

#[test]
fn sequence_numbers_stand_in_for_an_erased_parent() {
    let known = read(&[appended(3)], json!({}), None);
    for (id, time) in [(4, Some(3)), (5, None)] {
        let mut orphan = compacted(id);
        orphan["parent-snapshot-id"].take();
        assert_eq!(time_of(&[orphan], Some(&known)), time);
    }
}
