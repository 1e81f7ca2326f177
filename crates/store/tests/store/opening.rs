//! Opening a store: damage, other versions, locks, readers and descriptors.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use athena_agent_store::{
    ConnectionFolder, Error, OpenFiles, Revision, StateLock, Store, TablePart,
};
use tempfile::TempDir;

fn new_folder() -> (TempDir, ConnectionFolder) {
    let state = TempDir::new().unwrap();
    let folder = ConnectionFolder::new(state.path(), "lake");
    (state, folder)
}

fn open(folder: &ConnectionFolder) -> Arc<Store> {
    Store::open(folder, &OpenFiles::default()).unwrap()
}

fn write(store: &Store) -> Revision {
    store.blocking_write(|store| store.next_revision()).unwrap()
}

fn revision(store: &Store) -> Revision {
    store.blocking_read(|store| store.revision()).unwrap()
}

#[test]
fn a_write_that_fails_leaves_nothing_and_one_that_works_outlasts_the_process() {
    let (_state, folder) = new_folder();
    let store = open(&folder);
    write(&store);
    let failed = store.blocking_write(|store| {
        store.add_history_progress(&Default::default(), crate::minute(0))?;
        Err::<(), _>(Error::Internal)
    });
    assert!(failed.is_err());
    assert!(
        store
            .blocking_read(|store| store.history_progress(0, 9))
            .unwrap()
            .is_empty()
    );
    drop(store);
    assert_eq!(revision(&open(&folder)), 1);
}

#[test]
fn its_files_are_private_and_the_old_cache_is_deleted() {
    let (_state, folder) = new_folder();
    folder.write_checkpoint(b"{}").unwrap();
    fs::write(folder.path().join("cache.sqlite"), "literals").unwrap();
    let _store = open(&folder);
    for file in fs::read_dir(folder.path()).unwrap().map(Result::unwrap) {
        assert_ne!(file.file_name(), "cache.sqlite");
        assert_eq!(
            file.metadata().unwrap().permissions().mode() & 0o077,
            0,
            "{file:?}"
        );
    }
}

#[test]
fn a_damaged_store_is_kept_aside_and_replaced() {
    let damages: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes.fill(7),
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes[8192..].fill(0),
    ];
    for damage in damages {
        let (_state, folder) = new_folder();
        let store = open(&folder);
        write(&store);
        store.close();
        let mut bytes = fs::read(folder.store_path()).unwrap();
        damage(&mut bytes);
        fs::write(folder.store_path(), &bytes).unwrap();

        assert_eq!(revision(&open(&folder)), 0);
        assert!(fs::read(folder.path().join("store.old.sqlite")).unwrap() == bytes);
    }
}

#[test]
fn a_record_that_cannot_be_decoded_marks_the_store_as_damaged() {
    let (_state, folder) = new_folder();
    let store = open(&folder);
    let sqlite = rusqlite::Connection::open(folder.store_path()).unwrap();
    sqlite
        .execute("INSERT INTO changes VALUES (1, 0, x'01ffff')", [])
        .unwrap();
    let read = store.blocking_read(|store| store.changes_by_revision(0, 1));
    assert!(matches!(read, Err(Error::DamagedStore(_))));
    assert!(!store.is_intact());
}

#[test]
fn a_table_that_cannot_be_decoded_outside_its_transaction_marks_the_store_as_damaged() {
    let (_state, folder) = new_folder();
    let store = open(&folder);
    let sqlite = rusqlite::Connection::open(folder.store_path()).unwrap();
    let sql = "INSERT INTO tables (name, revision, digest, is_view, changed_at, columns_since,
               columns_bytes, sql_bytes, object, definition)
               VALUES ('c' || char(31) || 'd' || char(31) || 't', 1, 0, 0, 0, 0, 0, 0, x'00', x'01ffff')";
    sqlite.execute(sql, []).unwrap();
    let mut page = store
        .next_table_parts(TablePart::Columns, &mut None)
        .unwrap();
    assert!(store.is_intact());
    assert!(matches!(page.next(), Some(Err(Error::DamagedStore(_)))));
    assert!(!store.is_intact());
}

#[test]
fn a_deleted_store_does_not_come_back_empty_under_the_same_epoch() {
    let (_state, folder) = new_folder();
    let store = open(&folder);
    store.close();
    fs::remove_file(folder.store_path()).unwrap();
    assert!(!store.is_intact());
    assert!(store.blocking_read(|store| store.revision()).is_err());
    assert!(!folder.store_path().exists());
}

#[test]
fn a_store_of_a_later_release_is_refused_and_left_alone() {
    let (_state, folder) = new_folder();
    open(&folder).close();
    let sqlite = rusqlite::Connection::open(folder.store_path()).unwrap();
    sqlite.pragma_update(None, "user_version", 99).unwrap();
    drop(sqlite);
    let bytes = fs::read(folder.store_path()).unwrap();

    let opened = Store::open(&folder, &OpenFiles::default());
    assert!(matches!(
        opened,
        Err(Error::NewerVersion { version: 99, .. })
    ));
    assert!(
        Store::open_read_only(&folder, &OpenFiles::default())
            .unwrap()
            .is_none()
    );
    assert!(fs::read(folder.store_path()).unwrap() == bytes);
}

#[test]
fn a_revision_is_known_only_to_a_store_that_has_it_in_its_past() {
    let (_state, folder) = new_folder();
    let first = open(&folder);
    write(&first);
    first.close();
    let backup = fs::read(folder.store_path()).unwrap();
    write(&first);
    first.close();
    let has = |store: &Store, revision| {
        store
            .blocking_read(|store| store.has_revision(first.epoch(), revision))
            .unwrap()
    };
    let second = open(&folder);
    assert!(has(&second, 2));
    second.close();

    fs::write(folder.store_path(), backup).unwrap();
    let restored = open(&folder);
    assert_eq!(write(&restored), 2);
    assert!(has(&restored, 1));
    assert!(!has(&restored, 2));
    assert!(!has(&Store::temporary(&OpenFiles::default()).unwrap(), 0));
}

#[test]
fn a_reader_sees_one_state_beside_a_writer_and_cannot_write() {
    let (_state, folder) = new_folder();
    let open_reader = || Store::open_read_only(&folder, &OpenFiles::default()).unwrap();
    assert!(open_reader().is_none());
    assert!(!folder.path().exists());

    let writer = open(&folder);
    write(&writer);
    let reader = open_reader().unwrap();
    let read = reader.blocking_read(|store| {
        let before = store.revision()?;
        write(&writer);
        writer.close();
        write(&writer);
        Ok([before, store.revision()?])
    });
    assert_eq!(read.unwrap(), [1, 1]);
    assert_eq!(revision(&reader), 3);
    assert!(
        reader
            .blocking_write(|store| store.next_revision())
            .is_err()
    );
}

#[test]
fn only_one_agent_holds_a_state_folder() {
    let state = TempDir::new().unwrap();
    let agent = StateLock::for_agent(state.path()).unwrap();
    assert!(matches!(
        StateLock::for_agent(state.path()),
        Err(Error::Locked(_))
    ));
    assert!(matches!(
        StateLock::for_command(state.path()),
        Err(Error::Locked(_))
    ));
    StateLock::probe(state.path()).unwrap();
    drop(agent);
    StateLock::for_agent(state.path()).unwrap();
}

#[test]
fn an_agent_waits_for_a_command() {
    let state = TempDir::new().unwrap();
    let command = StateLock::for_command(state.path()).unwrap();
    std::thread::scope(|threads| {
        let agent = threads.spawn(|| StateLock::for_agent(state.path()));
        // Gives the agent time to find the folder taken. The test passes however long that takes.
        std::thread::sleep(std::time::Duration::from_millis(50));
        assert!(!agent.is_finished());
        drop(command);
        agent.join().unwrap().unwrap();
    });
}

#[test]
fn a_state_folder_that_cannot_be_made_is_named_in_the_error() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().join("state");
    let error = StateLock::for_agent(&path).unwrap_err().to_string();
    assert!(error.starts_with(path.to_str().unwrap()), "{error}");
}

#[test]
#[cfg(target_os = "linux")]
fn many_stores_share_a_bounded_number_of_descriptors() {
    let state = TempDir::new().unwrap();
    let descriptors = || {
        let all = fs::read_dir("/proc/self/fd").unwrap();
        all.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok())
            .filter(|target| target.starts_with(state.path()))
            .count()
    };
    let open_files = OpenFiles::default();
    let open_one = |number: usize| {
        let folder = ConnectionFolder::new(state.path(), &number.to_string());
        Store::open(&folder, &open_files).unwrap()
    };
    let stores: Vec<_> = (0..40).map(open_one).collect();
    for store in &stores {
        assert_eq!(write(store), 1);
    }
    assert!((1..=100).contains(&descriptors()), "{}", descriptors());
    stores.iter().for_each(|store| store.close());
    assert_eq!(descriptors(), 0);
    assert_eq!(revision(&stores[0]), 1);
}
