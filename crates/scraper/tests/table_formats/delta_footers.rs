//! Footers settle the count of a Delta table whose files lack `numRecords`.

use std::sync::Arc;

use athena_agent_model::Reason;
use athena_agent_sandbox::parquet_file;
use parking_lot::Mutex;
use serde_json::json;

use crate::rig::*;

/// Commits a file without statistics, and gives its URL.
fn append(rig: &Rig, version: u64, rows: u64) -> String {
    let body = parquet_file(rows);
    let path = format!("customer=private/{version}.parquet");
    let commit = json!({"add": {"path": path, "size": body.len(), "dataChange": true}});
    let url = format!("s3://lake/d/t/{path}");
    let mut lake = rig.aws.lake();
    lake.put_object(&url, body, at(2));
    lake.put_object(&commit_url(version), commit.to_string().into(), at(2));
    url
}

#[tokio::test]
async fn each_footer_is_read_once_within_the_budget_across_restarts() {
    let mut rig = Rig::new(delta()).await;
    let opened = Arc::new(Mutex::new(0));
    let counter = opened.clone();
    rig.aws.on_call(move |call| {
        *counter.lock() += u32::from(call.request["Key"].as_str()?.ends_with(".parquet"));
        None
    });
    (1..=3).for_each(|version| drop(append(&rig, version, 100)));
    assert_eq!(
        reasons(&rig.cycle().await),
        [Some(Reason::FootersOff), None, None]
    );
    assert_eq!(*opened.lock(), 0);

    rig.settings.read_footers = vec!["*".parse().unwrap()];
    rig.settings.footers_per_table = 2;
    let pending = rig.cycle().await;
    assert_eq!(
        reasons(&pending),
        [Some(Reason::FootersPending), None, None]
    );
    assert_eq!(pending.detail.unwrap(), "2 of 3 footers read");
    let done = rig.cycle().await;
    assert_eq!(
        (done.metrics.row_count, reasons(&done)),
        (Some(305), [None; 3])
    );

    append(&rig, 4, 1000);
    assert_eq!(rig.cycle().await.metrics.row_count, Some(1305));
    assert_eq!(rig.cycle().await.metrics.row_count, Some(1305));
    assert_eq!((*opened.lock(), rig.aws.count("GetObject")), (4, 2));
}

#[tokio::test]
async fn a_bad_file_leaves_no_count_and_is_named_only_in_the_detail() {
    let mut rig = Rig::new(delta()).await;
    rig.settings.read_footers = vec!["*".parse().unwrap()];
    let url = append(&rig, 1, 100);
    let size = parquet_file(100).len();
    rig.aws.lake().put_object(&url, vec![0; size].into(), at(2));
    let measured = rig.cycle().await;
    assert_eq!(
        reasons(&measured),
        [Some(Reason::UnreadableFile), None, None]
    );
    assert!(measured.detail.unwrap().contains(&url));
    assert!(!measured.problem.unwrap().to_string().contains("private"));

    rig.aws.lake().put_data_file(&url, size as u64, at(2));
    assert_eq!(
        reasons(&rig.cycle().await),
        [Some(Reason::Denied), None, None]
    );
    rig.aws.lake().put_object(&url, parquet_file(100), at(2));
    assert_eq!(rig.cycle().await.metrics.row_count, Some(105));
}
