//! What release 0.2.0 keeps in an archive and in the checkpoint must stay usable.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::sync::Arc;

use athena_agent_destinations::files::{Files, Folder};
use athena_agent_sandbox::Consumer;
use athena_agent_store::checkpoint::Topic;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::archive::rows;
use crate::events::{add_insert, destination, query_id, settings};
use crate::rig::{Rig, insert, start_time};

/// Each file of `_index/` for [`Rig::put_shop`], by its name. Never write it anew.
const INDEX: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/delivery/fixtures/index-v1.json"
);

#[tokio::test]
async fn an_index_of_version_1_tells_what_the_archive_holds() {
    let folder = TempDir::new().unwrap();
    let index = folder.path().join("_index/123456789012.eu-west-1");
    fs::create_dir_all(&index).unwrap();
    let files: BTreeMap<String, Value> = serde_json::from_slice(&fs::read(INDEX).unwrap()).unwrap();
    for (name, content) in files {
        let file = File::create(index.join(name)).unwrap();
        serde_json::to_writer(GzEncoder::new(file, Compression::fast()), &content).unwrap();
    }
    let archive = Arc::new(Files::new("archive", Folder::new(folder.path())));
    let mut rig = Rig::new();
    rig.put_shop();
    rig.deliver(&archive).await.unwrap();
    assert_eq!(rig.counters.counts().records, 0);

    // The index is all that knows of the view's edges now, and of when they were archived.
    rig.lose_store();
    rig.now = start_time() - chrono::TimeDelta::hours(1);
    rig.put_row_count("raw.orders", 12);
    rig.deliver(&archive).await.unwrap();
    let [withdrawal] = rows(folder.path(), "lineage").try_into().unwrap();
    assert_eq!(withdrawal["table"], "top");
    assert_eq!(withdrawal["archived_at"], "2026-12-01T12:00:01.001Z");
}

#[tokio::test]
async fn a_log_of_version_1_names_the_files_that_hold_queries() {
    let folder = TempDir::new().unwrap();
    let archive = Arc::new(Files::new("archive", Folder::new(folder.path())));
    let new_rig = || {
        let rig = Rig::new();
        rig.add_query(&insert("q1", "mart.revenue", 1));
        rig
    };
    new_rig().deliver(&archive).await.unwrap();
    let day = folder.path().join("queries/day=2026-12-01");
    let written = fs::read_dir(&day).unwrap().next().unwrap().unwrap();
    fs::rename(written.path(), day.join("first.jsonl.gz")).unwrap();
    let log = "_index/123456789012.eu-west-1/lake.queries.json.gz";
    let file = File::create(folder.path().join(log)).unwrap();
    let content = json!([{"number": 1, "day": "2026-12-01", "name": "first"}]);
    serde_json::to_writer(GzEncoder::new(file, Compression::fast()), &content).unwrap();

    new_rig().deliver(&archive).await.unwrap();
    assert_eq!(rows(folder.path(), "queries").len(), 1);
}

#[tokio::test]
async fn a_write_that_release_0_2_saved_as_incomplete_is_sent_again() {
    let consumer = Consumer::start().await.unwrap();
    let destination = destination(&settings(&consumer));
    let mut rig = Rig::new();
    rig.put_shop();
    add_insert(&rig, "q1", "mart.revenue", 1);
    rig.deliver(&destination).await.unwrap();

    let state = json!({"incompleteWrites": {"q1": {
        "since": "2026-12-01T12:00:01Z",
        "lacks": ["sources", "columns", "definition"],
    }}});
    rig.set_state(Topic::Queries, &state).await;
    rig.deliver(&destination).await.unwrap();
    let events = consumer.events();
    assert_eq!(
        Vec::from_iter(events.iter().filter_map(query_id)),
        ["q1"; 2]
    );
}
