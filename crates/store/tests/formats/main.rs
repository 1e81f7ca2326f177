//! Every released format stays readable. `tests/fixtures` has a sample of each.
//!
//! A stored record has no field names, so a new field, or a variant anywhere but last, changes the
//! store's format. So does any change to the schema. To make one:
//!
//! 1. Add a migration to `MIGRATIONS`, which raises the version.
//! 2. Add the new field or type to `samples.rs`, with the value that the migration gives it.
//! 3. Run this test, which writes `store-vVERSION.sqlite.zst`, and commit that file.
//!
//! While a version is unreleased, change it in place and delete its fixture instead of step 1.
//! A new version of the checkpoint needs a migration, and a `checkpoint-vVERSION.json` with every field.

mod samples;

use std::fs;
use std::path::{Path, PathBuf};

use athena_agent_model::DatabaseName;
use athena_agent_store::checkpoint::TableNames;
use athena_agent_store::{Checkpoint, ConnectionFolder, OpenFiles, Store};
use rusqlite::Connection;
use serde_json::Value;
use tempfile::TempDir;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures")
        .join(name)
}

fn schema(folder: &ConnectionFolder) -> Vec<String> {
    let sqlite = Connection::open(folder.store_path()).unwrap();
    let sql = "SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL ORDER BY name";
    let mut statement = sqlite.prepare(sql).unwrap();
    let rows = statement
        .query_map([], |row| row.get::<_, String>(0))
        .unwrap();
    let without_comments = |sql: String| {
        let lines = sql.lines().map(str::trim);
        lines
            .filter(|line| !line.starts_with("--"))
            .collect::<Vec<_>>()
            .join(" ")
    };
    rows.map(|sql| without_comments(sql.unwrap())).collect()
}

#[test]
fn a_store_of_each_version_reads_as_one_that_is_written_today() {
    let state = TempDir::new().unwrap();
    let folder = ConnectionFolder::new(state.path(), "today");
    let store = Store::open(&folder, &OpenFiles::default()).unwrap();
    store.blocking_write(samples::write).unwrap();
    let expected = store.blocking_read(samples::read).unwrap();
    store.close();
    let current_version: u32 = Connection::open(folder.store_path())
        .unwrap()
        .pragma_query_value(None, "user_version", |row| row.get(0))
        .unwrap();

    for version in 1..=current_version {
        let path = fixture(&format!("store-v{version}.sqlite.zst"));
        if version == current_version && !path.exists() {
            let bytes = fs::read(folder.store_path()).unwrap();
            fs::write(&path, zstd::bulk::compress(&bytes, 19).unwrap()).unwrap();
            panic!(
                "{} was missing, and has been written: commit it",
                path.display()
            );
        }
        let old_folder = ConnectionFolder::new(state.path(), &version.to_string());
        fs::create_dir(old_folder.path()).unwrap();
        let bytes = zstd::decode_all(fs::File::open(path).unwrap()).unwrap();
        fs::write(old_folder.store_path(), bytes).unwrap();

        let advice = format!("version {version} needs a migration: see the top of this file");
        let old = Store::open(&old_folder, &OpenFiles::default()).expect(&advice);
        assert_eq!(schema(&old_folder), schema(&folder), "{advice}");
        let found = old.blocking_read(samples::read).expect(&advice);
        for (found, expected) in found.iter().zip(&expected) {
            assert_eq!(found, expected, "{advice}");
        }
    }
}

#[test]
fn a_checkpoint_of_each_version_is_read_and_the_current_one_is_written_back_unchanged() {
    let json_of = |checkpoint: Checkpoint| checkpoint.to_json().parse::<Value>().unwrap();
    let current_version = json_of(Checkpoint::default())["version"].as_u64().unwrap();
    for version in 1..=current_version {
        let json = fs::read_to_string(fixture(&format!("checkpoint-v{version}.json"))).unwrap();
        let checkpoint = Checkpoint::parse(json.as_bytes(), "the fixture").unwrap();
        if version == current_version {
            assert_eq!(json_of(checkpoint), json.parse::<Value>().unwrap());
        }
    }
}

#[test]
fn table_names_of_version_1_are_read() {
    let file =
        b"\x01\x01\x0eawsdatacatalog\x04shop\x11\x28\xb5\x2f\xfd\x20\x08\x41\x00\x00\x01\x06orders";
    let names = TableNames::parse(file).unwrap();
    let shop = DatabaseName::new("AwsDataCatalog", "shop");
    assert_eq!(names.get(&shop), ["orders"]);
    assert_eq!(names.to_bytes(), file);
}
