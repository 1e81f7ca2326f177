//! Many tables at once: shared listings, idle cycles, and one table that is stuck.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use athena_agent_model::Scope;
use athena_agent_sandbox::{AwsFault, Lake};
use futures::StreamExt;
use parking_lot::Mutex;
use serde_json::json;

use crate::rig::{Rig, at, put_partition, put_table, table};

/// Tables `t0` and up at the top of one bucket, each with as many files of one byte as `files` says.
fn neighbours(files: &[u64]) -> Lake {
    let mut lake = Lake::empty();
    for (number, files) in files.iter().enumerate() {
        put_table(&mut lake, &format!("t{number}"), &[], json!({}));
        (0..*files)
            .for_each(|file| lake.put_data_file(&format!("s3://lake/t{number}/{file}"), 1, at(0)));
    }
    lake
}

async fn assert_sizes(rig: &mut Rig, files: &[u64]) {
    let all = rig.cycle().await;
    for (number, files) in files.iter().enumerate() {
        let measured = &all[&format!("t{number}")];
        assert_eq!(measured.metrics.size_bytes, Some(*files), "t{number}");
    }
}

fn record_prefixes(rig: &Rig, is_top_denied: bool) -> Arc<Mutex<Vec<String>>> {
    let prefixes = Arc::new(Mutex::new(Vec::new()));
    let seen = prefixes.clone();
    rig.aws.on_call(move |call| {
        let prefix = call.request["Prefix"].as_str()?;
        seen.lock().push(prefix.to_owned());
        (is_top_denied && prefix.is_empty()).then_some(AwsFault::Denied)
    });
    prefixes
}

#[tokio::test]
async fn neighbours_share_pages_and_skip_what_is_no_tables() {
    let files = [2; 300];
    let mut lake = neighbours(&files);
    (0..5000).for_each(|file| lake.put_data_file(&format!("s3://lake/t1_export/{file}"), 9, at(9)));
    let mut rig = Rig::new(lake).await;
    assert_sizes(&mut rig, &files).await;
    assert!(rig.lists() <= 3, "{}", rig.lists());
}

#[tokio::test]
async fn sharing_takes_no_more_calls_than_listing_each() {
    const PAGE: u64 = 10;
    for seed in 0..12 {
        let mut dice = fastrand::Rng::with_seed(seed);
        let sizes = [0, 1, 2, 9, 11, 35];
        let files: Vec<u64> = (0..12).map(|_| dice.choice(sizes).unwrap()).collect();
        let mut lake = neighbours(&files);
        for _ in 0..4 {
            let suffix = dice.choice(["-old", "_tmp", "0x"]).unwrap();
            let junk = format!("s3://lake/t{}{suffix}", dice.usize(..12));
            (0..dice.u32(..30))
                .for_each(|file| lake.put_data_file(&format!("{junk}/{file}"), 9, at(9)));
        }
        let mut rig = Rig::new(lake).await;
        rig.aws.set_page_size(PAGE as usize);
        let each: u64 = files.iter().map(|files| files.div_ceil(PAGE).max(1)).sum();
        for _ in 0..2 {
            assert_sizes(&mut rig, &files).await;
            assert!(rig.lists() <= each, "seed {seed}: {} > {each}", rig.lists());
        }
    }
}

#[tokio::test]
async fn a_parent_that_is_denied_is_asked_only_once() {
    let files = [1, 2, 3];
    let mut rig = Rig::new(neighbours(&files)).await;
    let prefixes = record_prefixes(&rig, true);
    assert_sizes(&mut rig, &files).await;
    assert!(prefixes.lock().contains(&String::new()));
    assert_sizes(&mut rig, &files).await;
    assert_eq!(rig.lists(), 3);
}

#[tokio::test]
async fn a_parent_that_holds_an_excluded_table_is_never_listed() {
    let files = [1, 2, 3];
    let mut lake = neighbours(&files);
    let mut secret = table("secret", &[], json!({}));
    secret["StorageDescriptor"]["Location"] = json!("s3://lake/t1x/deep/secret");
    lake.put_table("d", secret);
    let mut rig = Rig::new(lake).await;
    rig.settings.scope =
        serde_json::from_value::<Scope>(json!({"exclude": [{"table": "secret"}]})).unwrap();
    let prefixes = record_prefixes(&rig, false);
    assert_sizes(&mut rig, &files).await;
    // The caches remember it for a process that has not seen the excluded table.
    rig.aws.lake().drop_table("d", "secret");
    assert_sizes(&mut rig, &files).await;
    assert!(
        prefixes
            .lock()
            .iter()
            .all(|prefix| prefix.len() == "t0/".len())
    );
}

#[tokio::test]
async fn an_idle_cycle_changes_no_memo_and_a_small_table_needs_no_state() {
    let mut lake = neighbours(&[0, 3]);
    put_table(&mut lake, "t", &["p"], json!({}));
    let add_partitions = |lake: &mut Lake, count: u32| {
        for value in 0..count {
            let folder = format!("s3://lake/t/p={value}");
            let statistics = json!({"numRows": "1", "totalSize": (value % 2).to_string()});
            put_partition(lake, &[&value.to_string()], &folder, statistics);
            lake.put_data_file(&format!("{folder}/a"), 1, at(0));
        }
    };
    add_partitions(&mut lake, 30);
    let mut rig = Rig::new(lake).await;
    rig.cycle().await;
    let caches = rig.caches.clone();
    rig.cycle().await;
    assert_eq!(rig.caches, caches);
    assert!(caches.values().all(|cache| cache.len() < 1024));
    let state = rig.state.clone();
    assert_eq!(
        state.reads.load(Ordering::Relaxed) + state.writes.load(Ordering::Relaxed),
        0
    );

    add_partitions(&mut rig.aws.lake(), 200);
    rig.cycle().await;
    let caches = rig.caches.clone();
    let writes = state.writes.load(Ordering::Relaxed);
    rig.cycle().await;
    assert_eq!(rig.caches, caches);
    assert_eq!(state.writes.load(Ordering::Relaxed), writes);
}

#[tokio::test]
async fn tables_that_are_stuck_hold_up_no_others() {
    let mut lake = neighbours(&[1; 20]);
    for number in 0..10 {
        put_table(&mut lake, &format!("a{number}"), &["p"], json!({}));
    }
    let rig = Rig::new(lake).await;
    rig.aws
        .on_call(|call| (call.operation == "GetPartitions").then_some(AwsFault::Hang));
    let (scraper, tables) = rig.start().await;
    let first: Vec<_> = scraper.measure_all(tables).take(20).collect().await;
    assert!(
        first
            .iter()
            .all(|(name, result)| name.table().starts_with('t') && result.is_ok())
    );
}

#[tokio::test]
async fn a_table_that_gets_no_answer_in_time_keeps_its_last_numbers() {
    let mut rig = Rig::new(neighbours(&[1])).await;
    rig.settings.table_timeout = Duration::from_millis(100);
    rig.aws
        .on_call(|call| (call.service == "s3").then_some(AwsFault::Hang));
    let error = rig.try_cycle().await.remove("t0").unwrap().unwrap_err();
    assert!(error.kind().is_transient() && error.to_string().contains("table_timeout"));
}
