//! The long-running process: schedules, state, signals and the admin endpoints.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use athena_agent_sandbox::{AwsFault, Backend, BackendFault, Lake, Query};
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::rig::{Rig, eventually};

const CATALOG_FINISHED: &str = r#"cycle="catalog"}: cycle finished"#;

#[tokio::test]
async fn cycles_run_on_their_own_schedules_and_show_on_the_admin_endpoints() {
    let mut rig = Rig::new(Lake::generated(2, 1)).await;
    rig.connection()["schedule"] =
        json!({"catalog": "* * * * * *", "metrics": "0 3 1 1 *", "query_logs": "100ms"});
    let mut agent = rig.spawn(&["run"]);
    agent.until_logged(CATALOG_FINISHED, 3).await;
    agent
        .until_logged(r#"cycle="query-logs"}: cycle finished"#, 3)
        .await;
    assert_eq!(
        agent
            .log()
            .matches(r#"cycle="metrics"}: cycle finished"#)
            .count(),
        1
    );
    assert_eq!(
        (agent.get("/healthz").await.0, agent.get("/readyz").await.0),
        (200, 200)
    );
    let (_, series) = agent.get("/metrics").await;
    for line in [
        r#"athena_agent_cycle_records{connection="lake",cycle="catalog"} 6"#,
        r#"athena_agent_cycle_successes_total{connection="lake",cycle="metrics"} 1"#,
        r#"athena_agent_aws_calls_total{operation="GetCallerIdentity"} 1"#,
        "athena_agent_estimated_aws_spend_usd_total 0.0000",
    ] {
        assert!(series.contains(line), "no {line} in {series}");
    }
    assert!(!series.contains("t_0"));
    let status: Value = serde_json::from_str(&agent.get("/status").await.1).unwrap();
    assert!(
        status["bytes_sent"].as_u64() > Some(0)
            && status["cycles"][0]["checkpoint_lag_seconds"].is_number(),
        "{status}"
    );

    rig.execute(&["run", "--once"])
        .await
        .exits(1)
        .says("another agent is using this state folder");
    agent.signal("TERM").await;
    assert_eq!(agent.exit_code().await, Some(0));
}

#[tokio::test]
async fn only_a_cycle_that_is_due_runs_at_the_start() {
    let mut rig = Rig::new(Lake::generated(2, 1)).await;
    // Cycles that have one schedule would run together.
    rig.connection()["schedule"] = json!({"catalog": "2h"});
    rig.once("catalog,metrics").await.exits(0);
    let mut checkpoint = rig.checkpoint();
    checkpoint["lastRuns"]["metrics"] = json!("2024-01-01T00:00:00Z");
    std::fs::write(
        rig.path("state/lake/checkpoint.json"),
        checkpoint.to_string(),
    )
    .unwrap();
    let agent = rig.spawn(&["run"]);
    agent.until_logged("cycle finished", 2).await;
    assert!(!agent.log().contains(CATALOG_FINISHED));
}

#[tokio::test]
async fn a_cycle_never_overlaps_itself() {
    let mut rig = Rig::new(Lake::generated(1, 1)).await;
    rig.connection()["schedule"] =
        json!({"catalog": "10ms", "metrics": "off", "query_logs": "off"});
    rig.aws.set_latency(Duration::from_millis(60));
    let agent = rig.spawn(&["run"]);
    agent.until_logged(CATALOG_FINISHED, 5).await;
    let (began, ended) = (
        rig.aws.count("GetDatabases"),
        rig.backend.received().objects.len() as u64,
    );
    // One call is the probe at the start, and one run may be under way.
    assert!(began <= ended + 2, "{began} began and {ended} ended");
}

#[tokio::test]
async fn sigterm_in_the_middle_of_an_upload_loses_nothing() {
    let rig = Rig::new(Lake::empty()).await;
    rig.aws.lake().add_query(Query::new("SELECT 1"));
    let stalled = Arc::new(AtomicUsize::new(0));
    let count = stalled.clone();
    rig.backend.on_call(move |call| {
        (call.method == "IngestQueryLogs")
            .then(|| count.fetch_add(1, Ordering::SeqCst))
            .map(|_| BackendFault::Stall)
    });
    let mut agent = rig.spawn(&["run"]);
    eventually(|| stalled.load(Ordering::SeqCst) > 0).await;
    agent.signal("TERM").await;
    assert_eq!(agent.exit_code().await, Some(0));
    rig.backend.on_call(|_| None);
    rig.once("query-logs").await.exits(0);
    assert_eq!(rig.query_logs().len(), 1);
}

#[tokio::test]
async fn sighup_takes_a_good_config_and_keeps_the_old_one_after_a_bad() {
    let mut rig = Rig::new(Lake::generated(2, 1)).await;
    rig.connection()["schedule"] =
        json!({"catalog": "* * * * * *", "metrics": "off", "query_logs": "off"});
    let agent = rig.spawn(&["run"]);
    agent.until_logged(CATALOG_FINISHED, 1).await;
    std::fs::write(rig.path("agent.yaml"), "connexions: {}").unwrap();
    agent.signal("HUP").await;
    agent
        .until_logged("the nearest known one is `connections`", 1)
        .await;
    agent
        .until_logged(
            CATALOG_FINISHED,
            agent.log().matches(CATALOG_FINISHED).count() + 1,
        )
        .await;

    rig.connection()["athena"]["scope"] = json!({"exclude": [{"table": "t_1"}]});
    rig.write_config();
    agent.signal("HUP").await;
    eventually(|| {
        rig.catalog()
            .objects
            .is_some_and(|objects| objects.len() == 1)
    })
    .await;
    assert!(!agent.log().contains("cycle failed"));
}

#[tokio::test]
async fn a_rotated_secret_file_is_picked_up() {
    let mut rig = Rig::new(Lake::empty()).await;
    let file = rig.path("secret");
    std::fs::write(&file, format!("{}\n", Backend::CLIENT_SECRET)).unwrap();
    rig.config["synq"]["client_secret"] = Value::Null;
    rig.config["synq"]["client_secret_file"] = json!(file);
    rig.connection()["schedule"]["catalog"] = json!("100ms");
    let agent = rig.spawn(&["run", "--only", "catalog"]);
    agent.until_logged(CATALOG_FINISHED, 1).await;
    std::fs::write(&file, "rotated").unwrap();
    rig.backend.set_client_secret("rotated");
    rig.backend.revoke_tokens();
    agent
        .until_logged(
            CATALOG_FINISHED,
            agent.log().matches(CATALOG_FINISHED).count() + 2,
        )
        .await;
}

#[tokio::test]
async fn systemd_hears_of_readiness_liveness_reload_and_stop() {
    let mut rig = Rig::new(Lake::empty()).await;
    let socket = tokio::net::UnixDatagram::bind(rig.path("notify")).unwrap();
    rig.env.insert(
        "NOTIFY_SOCKET".to_owned(),
        rig.path("notify").display().to_string(),
    );
    rig.env
        .insert("WATCHDOG_USEC".to_owned(), "300000".to_owned());
    let agent = rig.spawn_after("export WATCHDOG_PID=$$", &["run"]);
    for (signal, expected) in [
        (None, "READY=1"),
        (None, "WATCHDOG=1"),
        (Some("HUP"), "RELOADING=1"),
        (None, "READY=1"),
        (Some("TERM"), "STOPPING=1"),
    ] {
        if let Some(signal) = signal {
            agent.signal(signal).await;
        }
        let mut message = [0; 256];
        let hear = async {
            while !message.starts_with(expected.as_bytes()) {
                socket.recv(&mut message).await.unwrap();
            }
        };
        tokio::time::timeout(Duration::from_secs(60), hear)
            .await
            .expect(expected);
    }
}

#[tokio::test]
async fn health_asks_the_running_agent() {
    let mut rig = Rig::new(Lake::empty()).await;
    let mut agent = rig.spawn(&["run"]);
    rig.config["agent"]["admin_addr"] = json!(agent.admin_address().await);
    rig.execute(&["health"]).await.exits(0);
    agent.signal("TERM").await;
    agent.exit_code().await;
    rig.execute(&["health"])
        .await
        .exits(1)
        .says("no agent answers");
}

#[tokio::test]
async fn a_damaged_checkpoint_is_an_error_and_is_never_overwritten() {
    let rig = Rig::new(Lake::generated(1, 1)).await;
    rig.once("catalog").await.exits(0);
    let path = rig.path("state/lake/checkpoint.json");
    std::fs::write(&path, r#"{"version": 1, "inst"#).unwrap();
    rig.once("catalog,metrics,query-logs")
        .await
        .exits(1)
        .says("checkpoint.json: the checkpoint is damaged");
    assert_eq!(
        std::fs::read_to_string(path).unwrap(),
        r#"{"version": 1, "inst"#
    );
    assert!(rig.backend.received().order.is_empty());
}

#[tokio::test]
async fn another_accounts_checkpoint_is_not_used() {
    let rig = Rig::new(Lake::generated(1, 1)).await;
    rig.once("catalog").await.exits(0);
    rig.aws.lake().account_id = "222222222222".to_owned();
    rig.once("catalog")
        .await
        .exits(1)
        .says("the checkpoint is of 123456789012.eu-west-1");
    rig.execute(&["check"])
        .await
        .exits(1)
        .says("FAIL lake checkpoint");
}

#[tokio::test]
async fn state_is_private_and_json_logs_hold_no_secret_at_any_level() {
    let mut rig = Rig::new(Lake::shop()).await;
    rig.config["agent"] = json!({"log_level": "TRACE", "log_json": true});
    rig.env.insert("RUST_LOG".to_owned(), "trace".to_owned());
    // Cycles that run together finish in no set order.
    let mut log = String::new();
    for cycle in ["catalog", "metrics", "query-logs"] {
        log += &rig.once(cycle).await.exits(0).stderr;
    }
    let lines: Vec<Value> = log
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let summaries = lines
        .iter()
        .filter(|line| line["message"] == "cycle finished" && line["records"].is_number());
    assert_eq!(
        summaries
            .map(|line| &line["span"]["cycle"])
            .collect::<Vec<_>>(),
        ["catalog", "metrics", "query-logs"]
    );
    for secret in [
        Backend::CLIENT_SECRET,
        &rig.env["AWS_SECRET_ACCESS_KEY"],
        "Bearer",
        "Signature=",
        "10115",
    ] {
        assert!(!log.contains(secret), "{secret}");
    }
    for path in [
        "state",
        "state/lake",
        "state/lake/checkpoint.json",
        "state/lake/store.sqlite",
    ] {
        assert_eq!(
            rig.path(path).metadata().unwrap().permissions().mode() & 0o077,
            0,
            "{path}"
        );
    }
}

#[tokio::test]
async fn a_name_cannot_forge_a_log_line() {
    let mut lake = Lake::empty();
    lake.put_database(json!({"Name": "a\nforged\u{1b}[2j"}));
    let rig = Rig::new(lake).await;
    rig.aws
        .on_call(|call| (call.operation == "GetTables").then_some(AwsFault::Denied));
    let log = rig.once("catalog").await.exits(3).says(r"a\nforged").stderr;
    assert!(!log.contains("\nforged") && !log.contains('\u{1b}'));
}

#[tokio::test]
async fn a_list_that_sigterm_cut_short_goes_at_the_next_start_without_a_new_listing() {
    let rig = Rig::new(Lake::generated(25, 1)).await;
    rig.once("catalog").await.exits(0);
    rig.aws.lake().drop_table("db_0", "t_0");
    rig.backend.received().clear();
    let refused = Arc::new(AtomicBool::new(false));
    let has_refused = refused.clone();
    rig.backend.on_call(move |call| {
        let is_list = call.method == "IngestObjectInformation";
        has_refused.fetch_or(is_list, Ordering::SeqCst);
        is_list.then_some(BackendFault::Refuse(tonic::Code::Unavailable))
    });
    let mut agent = rig.spawn(&["run", "--once", "--only", "catalog"]);
    eventually(|| refused.load(Ordering::SeqCst)).await;
    agent.signal("TERM").await;
    assert_eq!(agent.exit_code().await, Some(1));

    rig.backend.on_call(|_| None);
    rig.aws.reset_calls();
    let _agent = rig.spawn(&["run", "--only", "catalog"]);
    eventually(|| rig.listed().len() == 24).await;
    assert_eq!(rig.aws.count("GetTables"), 0);
}

#[tokio::test]
async fn collect_only_needs_no_destination_and_a_later_run_sends_what_it_stored() {
    let mut lake = Lake::generated(2, 1);
    let id = lake.add_query(Query::new("SELECT 1"));
    let mut rig = Rig::new(lake).await;
    let synq = rig.config["synq"].take();
    rig.execute(&["run", "--once"]).await.exits(2);
    rig.execute(&["run", "--once", "--collect-only"])
        .await
        .exits(0);
    assert_eq!(rig.backend.received().sign_ins, 0);

    rig.config["synq"] = synq;
    rig.aws
        .on_call(|call| (call.service == "athena").then_some(AwsFault::Denied));
    rig.once("query-logs").await;
    assert_eq!(rig.query_logs()[0].query_id, id);
}

#[tokio::test]
async fn idle_clients_of_the_admin_port_are_dropped_and_keep_no_probe_out() {
    let mut rig = Rig::new(Lake::generated(1, 1)).await;
    let agent = rig.serve_tasks();
    let address = agent.admin_address().await;
    let mut idle = Vec::new();
    for _ in 0..200 {
        idle.push(TcpStream::connect(&address).await.unwrap());
    }
    assert_eq!(agent.get("/healthz").await.0, 200);
    let descriptors = format!("/proc/{}/fd", agent.child.id().unwrap());
    assert!(std::fs::read_dir(descriptors).unwrap().count() < 120);
}
