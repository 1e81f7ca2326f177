//! The readers' state on disk behaves as the one in memory does.

use athena_agent_model::{MemoryReaderState, ReaderState, StateChange, StateEntry, TableName};
use athena_agent_store::{ConnectionFolder, OpenFiles, SqliteReaderState};
use proptest::collection::vec;
use proptest::prelude::*;
use tempfile::TempDir;

use crate::seeded;

fn table(number: u8) -> TableName {
    TableName::new("c", "d", &number.to_string())
}

fn open(state: &TempDir, layout: u32) -> SqliteReaderState {
    let folder = ConnectionFolder::new(state.path(), "lake");
    SqliteReaderState::new(&folder, layout, &OpenFiles::default())
}

fn put(state: &SqliteReaderState, number: u8) {
    let change = StateChange::Put(vec![1], vec![number]);
    state.write(&table(number), vec![change]).unwrap();
}

fn entries(state: &SqliteReaderState, number: u8) -> Vec<StateEntry> {
    state
        .scan(&table(number), &[][..]..&[255][..], usize::MAX)
        .unwrap()
}

/// Few enough that keys meet, with the empty key and the extreme bytes.
fn bytes() -> impl Strategy<Value = Vec<u8>> {
    vec(prop::sample::select(&[0, b'a', 255][..]), 0..3)
}

fn change() -> impl Strategy<Value = StateChange> {
    prop_oneof![
        5 => (bytes(), bytes()).prop_map(|(key, value)| StateChange::Put(key, value)),
        1 => bytes().prop_map(StateChange::Delete),
        1 => (bytes(), bytes()).prop_map(|(start, end)| StateChange::DeleteRange(start..end)),
    ]
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn it_answers_as_the_state_in_memory_does(
        steps in vec((0..2u8, vec(change(), 0..5), bytes(), bytes(), 0..6usize), 1..60),
    ) {
        let folder = TempDir::new()?;
        let on_disk = open(&folder, 1);
        let in_memory = MemoryReaderState::default();
        for (number, changes, start, end, limit) in steps {
            let table = table(number);
            let keys = [&start[..], &end[..]];
            prop_assert_eq!(on_disk.get(&table, &keys)?, in_memory.get(&table, &keys)?);
            prop_assert_eq!(
                on_disk.scan(&table, keys[0]..keys[1], limit)?,
                in_memory.scan(&table, keys[0]..keys[1], limit)?
            );
            on_disk.write(&table, changes.clone())?;
            in_memory.write(&table, changes)?;
        }
    }
}

#[test]
fn it_makes_no_file_until_it_is_written_and_then_outlasts_the_process() {
    let folder = TempDir::new().unwrap();
    assert_eq!(entries(&open(&folder, 1), 1), []);
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
    put(&open(&folder, 1), 1);
    assert_eq!(entries(&open(&folder, 1), 1), [(vec![1], vec![1])]);
}

#[test]
fn a_table_that_is_not_kept_leaves_nothing_to_the_next() {
    let folder = TempDir::new().unwrap();
    let state = open(&folder, 1);
    put(&state, 1);
    put(&state, 2);
    state.retain(|name| Ok(*name == table(1))).unwrap();
    state.write(&table(3), Vec::new()).unwrap();
    assert_eq!(
        [1, 2, 3].map(|number| entries(&state, number).len()),
        [1, 0, 0]
    );
}

#[test]
fn a_file_that_is_damaged_or_of_another_layout_is_replaced() {
    for is_damaged in [false, true] {
        let folder = TempDir::new().unwrap();
        let old = open(&folder, 1);
        put(&old, 1);
        old.close();
        if is_damaged {
            std::fs::write(folder.path().join("lake/readers.sqlite"), [7; 9000]).unwrap();
        }
        let new = open(&folder, if is_damaged { 1 } else { 2 });
        assert_eq!(entries(&new, 1), []);
        put(&new, 2);
        assert_eq!(entries(&new, 2).len(), 1);
    }
}
