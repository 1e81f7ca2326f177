//! Completing a Delta table's count from the footers of files without `numRecords`.

use athena_agent_formats::delta::{FooterProgress, Table};
use athena_agent_model::{MemoryReaderState, Reason};
use serde_json::Value;

use crate::delta_writer::*;
use crate::lake::Lake;

fn without_stats(path: &str) -> Value {
    let mut action = add(path, 0);
    action["add"].as_object_mut().unwrap().remove("stats");
    action
}

/// Reads up to `limit` footers, each of which says 100 rows. Gives the progress and the files read.
fn count(lake: &Lake, table: &Table, limit: usize) -> (FooterProgress, Vec<String>) {
    let next = table
        .footer_progress(lake, lake.cache(), &[], limit)
        .unwrap()
        .next;
    let tried: Vec<_> = next.iter().map(|file| (file.id, Some(100))).collect();
    let progress = table
        .footer_progress(lake, lake.cache(), &tried, 0)
        .unwrap();
    (progress, next.into_iter().map(|file| file.url).collect())
}

#[test]
fn each_live_file_is_read_once_within_the_limit() {
    let mut lake = started();
    lake.checkpoint(
        1,
        &[
            add("a", 5),
            without_stats("k=x%20y/b"),
            without_stats("gone"),
        ],
    );
    lake.commit(2, &[remove("gone"), without_stats("s3://other/c")]);
    let table = read(&lake, None);
    assert_eq!(table.numbers().absences.row_count, Some(Reason::FootersOff));

    let (progress, files) = count(&lake, &table, 1);
    assert_eq!(
        (progress.row_count, progress.counted, progress.files),
        (None, 1, 2)
    );
    assert_eq!(files, ["s3://other/c"]);
    let (progress, files) = count(&lake, &table, 5);
    assert_eq!(progress.row_count, Some(205));
    assert_eq!(files, ["s3://lake/t/k=x y/b"]);
}

#[test]
fn a_new_deletion_vector_is_subtracted_without_another_read() {
    let mut lake = started();
    lake.commit(1, &[without_stats("b")]);
    let table = read(&lake, None);
    assert_eq!(count(&lake, &table, 5).0.row_count, Some(105));
    for (deleted, rows) in [(30, Some(75)), (101, None)] {
        lake.commit(2, &[remove("b"), with_vector(without_stats("b"), deleted)]);
        let (progress, files) = count(&lake, &read(&lake, None), 5);
        assert_eq!((progress.row_count, files.len()), (rows, 0));
    }
}

#[test]
fn a_lost_cache_is_rebuilt_at_the_version_that_was_read() {
    let mut lake = started();
    lake.commit(1, &[without_stats("b")]);
    let table = read(&lake, None);
    lake.commit(2, &[without_stats("c")]);
    lake.state = MemoryReaderState::default();
    assert_eq!(count(&lake, &table, 5).0.row_count, Some(105));
}

#[test]
fn a_file_that_failed_is_tried_again_only_in_the_next_measurement() {
    let mut lake = started();
    lake.commit(1, &[without_stats("b")]);
    let table = read(&lake, None);
    let progress = |tried: &[_]| {
        table
            .footer_progress(&lake, lake.cache(), tried, 5)
            .unwrap()
    };
    let failed = progress(&[(progress(&[]).next[0].id, None)]);
    assert_eq!((failed.row_count, failed.next.len()), (None, 0));
    assert_eq!(progress(&[]).next.len(), 1);
}
