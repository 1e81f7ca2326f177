//! The metrics cycle: numbers that equal the engine's or are absent, sent when they change.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use athena_agent_sandbox::{AwsFault, BackendFault, Lake};
use chrono::{TimeDelta, Utc};
use serde_json::json;

use crate::catalog::truth;
use crate::rig::Rig;

#[tokio::test]
async fn every_number_agrees_with_trino_or_is_absent() {
    let rig = Rig::new(Lake::shop()).await;
    rig.once("metrics").await.exits(0);
    let sent = rig.metrics();
    assert_eq!((sent.len(), rig.aws.count("StartQueryExecution")), (22, 0));
    for (name, metrics) in sent {
        let expected = &truth()[&name];
        let has_no_statistics =
            expected["format"] == "hive" && expected["details"]["show_stats_row_count"].is_null();
        assert_eq!(
            metrics.row_count,
            expected["row_count"]
                .as_i64()
                .filter(|_| !has_no_statistics),
            "{name}"
        );
        assert_eq!(json!(metrics.size_bytes), expected["size_bytes"], "{name}");
        let millis = metrics
            .updated_at
            .map(|at| at.seconds * 1000 + i64::from(at.nanos) / 1_000_000);
        assert_eq!(json!(millis), expected["data_changed_at"], "{name}");
    }
}

#[tokio::test]
async fn only_changes_are_read_and_sent_whatever_their_time() {
    let rig = Rig::new(Lake::shop()).await;
    rig.aws
        .lake()
        .append_delta("shop", "log", 10, 100, Utc::now());
    rig.once("metrics").await.exits(0);
    rig.once("metrics").await.exits(0);
    // Each Delta log is asked for its next commit and its last.
    let probes = rig.aws.count("GetObject");
    let deltas = truth()
        .values()
        .filter(|table| table["format"] == "delta")
        .count();
    assert_eq!((rig.metrics().len(), probes), (0, 2 * (deltas as u64 + 1)));

    let iceberg_reads = Arc::new(AtomicUsize::new(0));
    let counter = iceberg_reads.clone();
    rig.aws.on_call(move |call| {
        let is_iceberg = call.request["Key"].as_str()?.contains("/metadata/");
        counter.fetch_add(is_iceberg.into(), Ordering::Relaxed);
        None
    });
    let long_ago = Utc::now() - TimeDelta::days(3);
    rig.aws
        .lake()
        .append_iceberg("shop", "orders", 5, 50, long_ago);
    rig.aws
        .lake()
        .append_delta("shop", "log", 1, 10, Utc::now());
    rig.once("metrics").await.exits(0);
    let rows: Vec<_> = rig
        .metrics()
        .into_iter()
        .map(|(name, metrics)| (name, metrics.row_count.unwrap()))
        .collect();
    assert_eq!(
        rows,
        [
            ("shop.log".to_owned(), 11),
            ("shop.orders".to_owned(), 2155)
        ]
    );
    // The new metadata file, and its manifest list.
    assert_eq!(iceberg_reads.load(Ordering::Relaxed), 2);
}

#[tokio::test]
async fn numbers_that_the_backend_did_not_accept_are_sent_again() {
    let rig = Rig::new(Lake::shop()).await;
    rig.once("metrics").await.exits(0);
    let before = rig.checkpoint()["lastFetchTime"].clone();
    rig.aws
        .lake()
        .append_iceberg("shop", "orders", 5, 50, Utc::now());
    rig.backend
        .on_call(|_| Some(BackendFault::Refuse(tonic::Code::PermissionDenied)));
    rig.once("metrics").await.exits(1);
    assert_eq!(rig.checkpoint()["lastFetchTime"], before);
    rig.backend.on_call(|_| None);
    rig.once("metrics").await.exits(0);
    assert_eq!(Vec::from_iter(rig.metrics().into_keys()), ["shop.orders"]);
}

#[tokio::test]
async fn glues_own_numbers_go_only_by_choice_and_a_denied_bucket_gets_one_warning() {
    let mut rig = Rig::new(Lake::shop()).await;
    rig.aws
        .on_call(|call| (call.service == "s3").then_some(AwsFault::Denied));
    let denied = rig.once("metrics").await.exits(3);
    assert_eq!(
        denied
            .stderr
            .matches("s3://example-shop-lake: denied")
            .count(),
        1,
        "{denied:#?}"
    );
    assert!(rig.metrics().values().all(|sent| sent.row_count.is_none()));

    std::fs::remove_dir_all(rig.path("state")).unwrap();
    rig.connection()["metrics"]["read_s3"] = json!(false);
    rig.once("metrics").await.exits(0);
    let sent = rig.metrics();
    let exports = &sent["shop_raw.order_exports"];
    assert_eq!(
        (exports.row_count, exports.size_bytes),
        (Some(2150), Some(20033))
    );
    let newest_partition =
        &truth()["shop_raw.order_exports"]["details"]["newest_partition_created_at"];
    assert_eq!(
        exports.updated_at.unwrap().seconds,
        newest_partition.as_i64().unwrap() / 1000
    );
    assert_eq!(
        (
            sent["shop_raw.suppliers"].row_count,
            sent["shop_raw.suppliers"].updated_at
        ),
        (Some(42), None)
    );
    assert!(!sent.contains_key("shop.orders"));
    assert_eq!(
        rig.aws.count("ListObjectsV2") + rig.aws.count("GetObject"),
        0
    );
}

#[tokio::test]
async fn a_bucket_is_followed_to_its_own_region() {
    let mut lake = Lake::shop();
    lake.set_bucket_region("example-shop-lake", "us-west-2");
    let rig = Rig::new(lake).await;
    rig.once("metrics").await.exits(0);
    assert_eq!(rig.metrics()["shop.subscriptions"].row_count, Some(282));
}

#[tokio::test]
async fn last_known_numbers_of_an_unreadable_database_do_not_pass_for_current() {
    let rig = Rig::new(Lake::shop()).await;
    rig.once("catalog").await.exits(0);
    rig.aws
        .on_call(|call| (call.request["DatabaseName"] == "shop").then_some(AwsFault::Denied));
    rig.once("metrics").await.exits(3);
    assert!(
        rig.metrics().keys().all(|name| !name.starts_with("shop.")) && !rig.metrics().is_empty()
    );
}
