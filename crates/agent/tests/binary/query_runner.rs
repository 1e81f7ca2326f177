//! How a query is started, limited and stopped, and where its result goes.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use athena_agent_sandbox::{Answer, AwsFault, Lake, WorkGroup};
use serde_json::json;

use crate::rig::{Rig, eventually};
use crate::sql_rig::{TB, fail_first, monitor, one, rig_answering};

#[tokio::test]
async fn a_dropped_reply_starts_no_second_query() {
    let rig = rig_answering(one()).await;
    fail_first(&rig, "StartQueryExecution", AwsFault::ResetAfter);
    rig.query(&["SELECT 1"])
        .await
        .exits(0)
        .says("1.0 TiB scanned, $5.00");
    assert_eq!(rig.aws.count("StartQueryExecution"), 2);
    assert_eq!(rig.query_states(), ["SUCCEEDED"]);
}

#[tokio::test]
async fn only_a_retryable_failure_is_run_again_and_not_for_ever() {
    let fault = || Answer::Fail("INTERNAL_ERROR_QUERY_ENGINE: try again".into());
    let rig = Rig::new(Lake::empty()).await;
    let runs = AtomicUsize::new(0);
    rig.aws
        .answer_with(move |_| match runs.fetch_add(1, Ordering::Relaxed) {
            1 => one(),
            2 => Answer::Fail("DIVISION_BY_ZERO: Division by zero".into()),
            _ => fault(),
        });
    for (code, queries_so_far) in [(0, 2), (1, 3), (1, 6)] {
        rig.query(&["SELECT 1"]).await.exits(code);
        assert_eq!(rig.query_states().len(), queries_so_far);
    }
}

#[tokio::test]
async fn a_timeout_or_the_cap_stops_the_query() {
    let rig = rig_answering(Answer::Hang { scanned: TB }).await;
    rig.query(&["SELECT 1", "--timeout", "1s"])
        .await
        .exits(1)
        .says("`timeout`");
    let capped = ["SELECT 1", "--max-scanned-bytes", "1 GiB"];
    rig.query(&capped)
        .await
        .exits(1)
        .says("`max_scanned_bytes`");
    assert_eq!(rig.query_states(), ["CANCELLED"; 2]);
}

#[tokio::test]
async fn a_signal_stops_the_query() {
    for signal in ["INT", "TERM"] {
        let rig = rig_answering(Answer::Hang { scanned: 0 }).await;
        let mut command = rig.spawn(&["query", "SELECT 1"]);
        rig.until_states(&["RUNNING"]).await;
        command.signal(signal).await;
        assert_eq!(command.exit_code().await, Some(1));
        assert_eq!(rig.query_states(), ["CANCELLED"]);
    }
}

#[tokio::test]
async fn a_signal_before_the_id_is_known_stops_the_query_too() {
    let rig = rig_answering(Answer::Hang { scanned: 0 }).await;
    rig.aws.set_latency(Duration::from_millis(700));
    let mut command = rig.spawn(&["query", "SELECT 1"]);
    eventually(|| rig.aws.count("StartQueryExecution") == 1).await;
    command.signal("INT").await;
    command.exit_code().await;
    assert_eq!(rig.query_states(), ["CANCELLED"]);
}

#[tokio::test]
async fn a_query_that_cannot_be_stopped_is_named() {
    let rig = rig_answering(Answer::Hang { scanned: TB }).await;
    fail_first(&rig, "StopQueryExecution", AwsFault::Denied);
    let output = rig
        .query(&["SELECT 1", "--max-scanned-bytes", "1 GiB"])
        .await;
    output
        .exits(1)
        .says("may still be running")
        .says("athena:StopQueryExecution");
}

#[tokio::test]
async fn settings_come_from_the_config_and_flags_override_them() {
    let mut rig = rig_answering(one()).await;
    rig.aws.lake().put_workgroup("etl", WorkGroup::NoLocation);
    let starts = rig.watch_starts();
    rig.query(&["SELECT 1"]).await.exits(0);
    rig.connection()["query"] = json!({
        "database": "shop", "output_location": "s3://mine/a/", "reuse_results": true,
        "encryption": "SSE_KMS", "kms_key": "alias/one",
    });
    rig.query(&["SELECT 1"]).await.exits(0);
    let flags = "--workgroup etl --database raw --output-location s3://mine/b/ --reuse-max-age 5m \
                 --encryption CSE_KMS --kms-key alias/two --param -7 --param 'paid'";
    let arguments: Vec<_> = ["SELECT ?, ?"]
        .into_iter()
        .chain(flags.split(' '))
        .collect();
    rig.query(&arguments).await.exits(0);
    rig.query(&[
        "SELECT 1",
        "--encryption",
        "SSE_S3",
        "--reuse-results=false",
    ])
    .await
    .exits(0);

    let sent = |pointer| {
        json!(
            starts
                .lock()
                .iter()
                .map(|start| start.pointer(pointer))
                .collect::<Vec<_>>()
        )
    };
    assert_eq!(
        sent("/WorkGroup"),
        json!(["primary", "primary", "etl", "primary"])
    );
    assert_eq!(
        sent("/QueryExecutionContext/Database"),
        json!(["default", "shop", "raw", "shop"])
    );
    assert_eq!(
        sent("/ResultConfiguration/OutputLocation"),
        json!([null, "s3://mine/a/", "s3://mine/b/", "s3://mine/a/"])
    );
    assert_eq!(
        sent("/ResultConfiguration/EncryptionConfiguration"),
        json!([
            null,
            {"EncryptionOption": "SSE_KMS", "KmsKey": "alias/one"},
            {"EncryptionOption": "CSE_KMS", "KmsKey": "alias/two"},
            {"EncryptionOption": "SSE_S3"},
        ])
    );
    assert_eq!(
        sent("/ResultReuseConfiguration/ResultReuseByAgeConfiguration/MaxAgeInMinutes"),
        json!([null, 60, 5, null])
    );
    assert_eq!(
        sent("/ExecutionParameters"),
        json!([null, null, ["-7", "'paid'"], null])
    );
}

#[tokio::test]
async fn managed_and_enforced_workgroups_decide_where_results_go() {
    for setup in [WorkGroup::ManagedResults, WorkGroup::Enforced] {
        let mut rig = rig_answering(one()).await;
        rig.aws.lake().put_workgroup("primary", setup);
        rig.query(&["SELECT 1"]).await.exits(0);
        rig.connection()["query"] =
            json!({"output_location": "s3://mine/", "encryption": "SSE_S3", "keep_results": false});
        let starts = rig.watch_starts();
        rig.query(&["SELECT 1"]).await.exits(0);
        assert!(starts.lock()[0]["ResultConfiguration"].is_null());
    }
}

#[tokio::test]
async fn a_workgroup_without_a_location_says_so_and_needs_no_get_work_group() {
    let rig = rig_answering(one()).await;
    rig.aws
        .lake()
        .put_workgroup("primary", WorkGroup::NoLocation);
    rig.query(&["SELECT 1"])
        .await
        .exits(1)
        .says("No output location");
    fail_first(&rig, "GetWorkGroup", AwsFault::Denied);
    rig.query(&["SELECT 1", "--output-location", "s3://mine/"])
        .await
        .exits(0);
}

#[tokio::test]
async fn result_files_stay_unless_asked_and_only_its_own_go() {
    let rig = rig_answering(one()).await;
    let files = || rig.aws.lake().object_urls("s3://sandbox-results/");
    rig.query(&["SELECT 1"]).await.exits(0);
    let kept = files();
    assert_eq!(kept.len(), 2);
    rig.query(&["SELECT 1", "--keep-results=false"])
        .await
        .exits(0);
    assert_eq!(files(), kept);
}

#[tokio::test]
async fn no_sql_of_any_kind_starts_in_a_duckdb_workgroup() {
    let mut rig = rig_answering(one()).await;
    rig.aws.lake().put_workgroup("primary", WorkGroup::DuckDb);
    let fix = "set `athena.workgroup`";
    for arguments in [
        &["SELECT 1"][..],
        &["--no-wait", "SELECT 1"],
        &["--shape", "SELECT 1"],
    ] {
        rig.query(arguments)
            .await
            .exits(1)
            .says("runs DuckDB")
            .says(fix);
    }
    rig.connection()["athena"]["use_show_create_table"] = json!(true);
    rig.once("catalog").await.says(fix);
    rig.connection()["athena"]["use_iceberg_metrics_scan"] = json!(true);
    rig.connection()["metrics"]["read_s3"] = json!(false);
    rig.once("metrics").await.says(fix);
    let _agent = rig.serve_tasks();
    assert!(rig.ask(monitor(&["SELECT 1"])).await.error().contains(fix));
    assert_eq!(rig.aws.count("StartQueryExecution"), 0);
}

#[tokio::test]
async fn a_workgroup_of_unknown_engine_runs_nothing() {
    let rig = rig_answering(one()).await;
    rig.aws.lake().put_workgroup("primary", WorkGroup::DuckDb);
    fail_first(&rig, "GetWorkGroup", AwsFault::Denied);
    rig.query(&["SELECT 1"]).await.exits(1).says("runs DuckDB");
    rig.aws.on_call(|call| {
        call.operation
            .contains("WorkGroup")
            .then_some(AwsFault::Denied)
    });
    rig.query(&["SELECT 1"])
        .await
        .exits(1)
        .says("grant `athena:GetWorkGroup`");
    assert_eq!(rig.aws.count("StartQueryExecution"), 0);
}
