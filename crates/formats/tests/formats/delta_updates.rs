//! Bringing an earlier read of a Delta table up to date.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use athena_agent_formats::delta::Table;
use athena_agent_model::MemoryReaderState;
use proptest::prelude::*;

use crate::delta_writer::*;
use crate::lake::{numbers, seeded};

fn rows(table: &Table) -> Option<u64> {
    table.numbers().metrics.row_count
}

fn time(table: &Table) -> Option<i64> {
    numbers(table.numbers().metrics).2
}

#[test]
fn a_log_is_probed_and_listed_once_a_day() {
    let mut lake = started();
    let mut table = read(&lake, None);
    let mut lists = 0;
    for _ in 0..48 {
        lake.now += Duration::from_hours(1);
        table = read(&lake, Some(table));
        let (opened, listed) = lake.calls();
        assert_eq!((opened.len(), lake.stats.get()), (0, 2 - 2 * listed));
        lists += listed;
    }
    assert_eq!((lists, rows(&table)), (2, Some(5)));
}

#[test]
fn only_new_commits_are_opened_and_many_are_found_by_listing() {
    for (commits, lists) in [(1, 0), (6, 0), (7, 1)] {
        let mut lake = started();
        let previous = read(&lake, None);
        (1..=commits).for_each(|version| lake.commit(version, &[add(&version.to_string(), 1)]));
        assert_eq!(rows(&read(&lake, Some(previous))), Some(5 + commits));
        let new = (1..=commits)
            .map(|version| log_url(version, "json"))
            .collect();
        assert_eq!(lake.calls(), (new, lists));
    }
}

#[test]
fn a_denial_of_a_missing_file_leads_to_a_listing() {
    let mut lake = started();
    lake.hides_missing = true;
    let previous = read(&lake, None);
    lake.commit(1, &[add("b", 1)]);
    assert_eq!(rows(&read(&lake, Some(previous))), Some(6));
}

#[test]
fn a_cleaned_log_does_not_pass_for_an_idle_one() {
    let mut lake = started();
    let previous = read(&lake, None);
    lake.commit(5, &[add("b", 1)]);
    lake.checkpoint(5, &[add("a", 5), add("b", 1)]);
    lake.clean(5);
    assert_eq!(rows(&read(&lake, Some(previous))), Some(6));
}

#[test]
fn a_table_recreated_in_place_is_read_afresh() {
    let mut lake = started();
    let previous = read(&lake, None);
    lake.commit(0, &created(&[add("z", 9)]));
    assert_eq!(rows(&read(&lake, Some(previous.clone()))), Some(9));
    lake.commit(1, &[add("b", 1)]);
    assert_eq!(rows(&read(&lake, Some(previous))), Some(10));
}

#[test]
fn a_known_time_outlives_cleaning_unless_a_commit_was_missed() {
    for (first_kept, id, expected) in [
        (1, "first", Some(0)),
        (2, "first", None),
        (1, "other", None),
    ] {
        let mut lake = started();
        let previous = read(&lake, None);
        let compacted = with(add("z", 5), "dataChange", false);
        lake.commit(
            1,
            &[with(remove("a"), "dataChange", false), compacted.clone()],
        );
        lake.commit(2, &[]);
        let defined = with(created(&[]).remove(1), "id", id);
        lake.checkpoint(2, &[compacted, defined]);
        lake.clean(first_kept);
        let table = read(&lake, Some(previous));
        assert_eq!((rows(&table), time(&table)), (Some(5), expected));
    }
}

#[test]
fn a_cache_that_is_behind_or_ahead_gives_the_same_numbers() {
    let mut lake = started();
    let first = read(&lake, None);
    let stale = mem::take(&mut lake.state);
    lake.commit(1, &[remove("a"), add("b", 1)]);
    let second = read(&lake, Some(first.clone()));
    lake.commit(2, &[add("c", 2)]);

    assert_eq!(rows(&read(&lake, Some(first))), Some(3));
    assert_eq!(
        lake.calls().0,
        [1, 2].map(|version| log_url(version, "json"))
    );
    lake.state = stale;
    assert_eq!(rows(&read(&lake, Some(second))), Some(3));
}

#[test]
fn columns_date_from_the_file_with_the_last_definition() {
    // Each file is written a second after the one before.
    let since = |table: &Table| table.columns_since().unwrap().timestamp();
    let mut lake = started();
    lake.commit(1, &[add("b", 1)]);
    let first = read(&lake, None);
    assert_eq!(since(&first), 1);

    lake.commit(
        2,
        &[metadata(serde_json::json!([{"name": "a", "type": "long"}]))],
    );
    lake.commit(3, &[]);
    lake.checkpoint(3, &[add("a", 5), add("b", 1)]);
    assert_eq!(since(&read(&lake, Some(first))), 3);
    // A checkpoint does not say since when its definition has held.
    assert_eq!(since(&read(&lake, None)), 5);
}

proptest! {
    #![proptest_config(seeded(48))]

    /// Each step toggles a file, and may then checkpoint, clean the log, lose the cache or read.
    #[test]
    fn reads_follow_any_history(steps in prop::collection::vec((1..6u64, 0..8), 1..16)) {
        let mut lake = started();
        let mut previous = None;
        let mut live = BTreeMap::from([("a".to_owned(), 5)]);
        for (version, (rows, then)) in (1..).zip(steps) {
            let path = rows.to_string();
            let was_live = live.remove(&path).is_some();
            lake.commit(version, &[if was_live { remove(&path) } else { add(&path, rows) }]);
            live.extend((!was_live).then_some((path, rows)));
            if then < 2 {
                let files: Vec<_> = live.iter().map(|(path, rows)| add(path, *rows)).collect();
                lake.checkpoint(version, &files);
            }
            if then == 0 {
                lake.clean(version);
            } else if then == 6 {
                lake.state = MemoryReaderState::default();
            } else if then % 2 == 1 {
                let table = read(&lake, previous);
                let expected = (Some(live.values().sum()), Some(10 * live.len() as u64), Some(version as i64));
                prop_assert_eq!(numbers(table.numbers().metrics), expected);
                let fresh = read(&lake, None);
                prop_assert_eq!(table.identity(), fresh.identity());
                prop_assert_eq!(table.layout(), fresh.layout());
                prop_assert_eq!(table.numbers(), fresh.numbers());
                prop_assert!(table.columns_since() <= fresh.columns_since());
                previous = Some(table);
            }
        }
    }
}
