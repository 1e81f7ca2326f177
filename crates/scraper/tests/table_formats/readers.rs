//! Reader threads stay within the process's memory, and give it back.

use std::time::Duration;

use athena_agent_sandbox::AwsFault;
use athena_agent_scraper::ErrorKind;
use futures::FutureExt;
use serde_json::json;
use tokio::sync::mpsc;

use crate::rig::*;

#[tokio::test]
async fn a_read_that_outgrows_its_memory_starts_again_with_more() {
    let mut rig = Rig::new(delta()).await;
    rig.edit(&commit_url(0), |action| {
        if let Some(info) = action.get_mut("commitInfo") {
            info["userMetadata"] = json!("x".repeat(1 << 20));
        }
    });
    assert_eq!(rig.cycle().await.metrics.row_count, Some(5));
    assert_eq!(rig.aws.count("ListObjectsV2"), 2);
}

#[tokio::test]
async fn a_commit_that_is_replaced_after_the_listing_is_not_read() {
    let rig = Rig::new(delta()).await;
    let (called, mut calls) = mpsc::unbounded_channel();
    let mut is_first = true;
    // The first read of a commit fails, and its retry comes after the change below.
    rig.aws.on_call(move |call| {
        let key = call.request["Key"].as_str().unwrap_or_default();
        let is_held = key.ends_with("0.json") && std::mem::take(&mut is_first);
        (is_held && called.send(()).is_ok()).then_some(AwsFault::Internal)
    });
    let (scraper, entry) = rig.start().await;
    let replace = async {
        calls.recv().await;
        rig.edit(&commit_url(0), |action| action["other"] = json!(1));
    };
    let (described, ()) = tokio::join!(scraper.describe(entry, None), replace);
    let problem = described.problems[0].to_string();
    assert!(problem.contains("replaced during the read"), "{problem}");
}

#[tokio::test]
async fn a_dropped_read_stops_its_thread() {
    let mut rig = Rig::new(delta()).await;
    rig.settings.access.request_timeout = Duration::from_hours(1);
    let (called, mut calls) = mpsc::unbounded_channel();
    rig.aws.on_call(move |call| {
        (call.service == "s3" && called.send(()).is_ok()).then_some(AwsFault::Hang)
    });
    let (scraper, entry) = rig.start().await;
    let all_memory = || rig.shared.memory.reserve(u64::MAX);
    let mut describing = Box::pin(scraper.describe(entry, None));
    tokio::select! {
        _ = &mut describing => panic!("S3 answered"),
        _ = calls.recv() => assert!(all_memory().now_or_never().is_none()),
    }
    drop(describing);
    drop(all_memory().await);
}

#[tokio::test]
async fn a_read_that_hangs_gives_up_its_memory_at_the_timeout() {
    let mut rig = Rig::new(delta()).await;
    rig.settings.access.request_timeout = Duration::from_hours(1);
    rig.settings.table_timeout = Duration::from_millis(50);
    rig.aws
        .on_call(|call| (call.service == "s3").then_some(AwsFault::Hang));
    let (scraper, entry) = rig.start().await;
    let described = scraper.describe(entry, None).await;
    assert_eq!(described.problems[0].kind(), ErrorKind::Unavailable);
    drop(rig.shared.memory.reserve(u64::MAX).await);
}
