//! `/readyz`, by which a rollout is judged.

use std::time::Duration;

use athena_agent_sandbox::{AwsFault, Lake};
use serde_json::{Value, json};

use crate::rig::{Process, Rig};

/// A rig whose state says that every cycle has just ended well.
async fn with_nothing_due() -> Rig {
    let mut rig = Rig::new(Lake::generated(2, 1)).await;
    rig.connection()["schedule"] = json!({"catalog": "24h", "metrics": "24h", "query_logs": "24h"});
    rig.once("catalog,metrics,query-logs").await.exits(0);
    rig.backend.received().clear();
    rig.aws.reset_calls();
    rig
}

/// The first answer that is not about waiting for another's.
async fn verdict(agent: &Process) -> (u16, String) {
    let poll = async {
        loop {
            let (code, text) = agent.get("/readyz").await;
            if !text.contains("no answer yet") {
                return (code, text);
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let verdict = tokio::time::timeout(Duration::from_mins(2), poll).await;
    verdict.expect("a verdict comes")
}

async fn assert_not_ready(rig: &Rig, reason: &str) {
    let (code, text) = verdict(&rig.spawn(&["run"])).await;
    assert!(code == 503 && text.contains(reason), "{code} {text}");
}

#[tokio::test]
async fn a_good_restart_is_ready_without_a_cycle_or_a_request_to_the_backend() {
    let rig = with_nothing_due().await;
    let agent = rig.spawn(&["run"]);
    assert_eq!(verdict(&agent).await.0, 200);
    let calls = ["GetDatabases", "GetTables", "ListQueryExecutions"];
    assert_eq!(calls.map(|call| rig.aws.count(call)), [1, 0, 0]);
    assert!(rig.backend.received().order.is_empty());
}

#[tokio::test]
async fn a_wrong_secret_is_not_ready_until_it_is_right() {
    let rig = with_nothing_due().await;
    rig.backend.set_client_secret("rotated");
    let agent = rig.spawn(&["run"]);
    let (code, text) = verdict(&agent).await;
    assert!(code == 503 && text.starts_with("lake synq: "), "{text}");

    let secret = rig.config["synq"]["client_secret"].as_str().unwrap();
    rig.backend.set_client_secret(secret);
    crate::series::until_served(&agent, "athena_agent_ready 1").await;
}

#[tokio::test]
async fn an_endpoint_where_nothing_listens_is_not_ready() {
    let mut rig = with_nothing_due().await;
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    rig.config["synq"]["endpoint"] = json!(format!("http://{address}"));
    assert_not_ready(&rig, &address.to_string()).await;
}

#[tokio::test]
async fn wrong_aws_credentials_are_never_ready() {
    let rig = with_nothing_due().await;
    rig.aws.set_latency(Duration::from_millis(500));
    rig.aws.on_call(|_| {
        Some(AwsFault::Error {
            status: 403,
            code: "InvalidClientTokenId",
        })
    });
    assert_not_ready(&rig, "AWS refused the credentials").await;
}

#[tokio::test]
async fn a_role_that_may_not_read_glue_is_not_ready() {
    let rig = with_nothing_due().await;
    rig.aws
        .on_call(|call| (call.service == "glue").then_some(AwsFault::Denied));
    assert_not_ready(&rig, "glue:GetDatabases").await;
}

#[tokio::test]
async fn one_working_destination_is_enough() {
    let mut rig = Rig::new(Lake::generated(2, 1)).await;
    std::fs::write(rig.path("a-file"), "").unwrap();
    rig.config["destinations"] = json!({"archive": {"files": {"url": rig.path("a-file/out")}}});
    let agent = rig.spawn(&["run", "--only", "catalog"]);
    agent.until_logged("cycle failed", 1).await;
    assert_eq!(verdict(&agent).await.0, 200);

    rig.config["synq"].take();
    rig.write_config();
    agent.signal("HUP").await;
    agent.until_logged("config reloaded", 1).await;
    let (code, text) = verdict(&agent).await;
    assert!(code == 503 && text.starts_with("lake archive: "), "{text}");
}

#[tokio::test]
async fn the_agent_is_ready_while_one_connection_works_and_healthy_even_if_none_does() {
    let mut rig = Rig::new(Lake::generated(2, 1)).await;
    rig.config["connections"]["broken"] = json!({"athena": {"region": "eu-west-1", "access_key_id": "bad", "secret_access_key": "x"}});
    rig.aws.on_call(|call| {
        (call.access_key == "bad").then_some(AwsFault::Error {
            status: 403,
            code: "InvalidClientTokenId",
        })
    });
    let agent = rig.spawn(&["run"]);
    agent.until_logged("cycle finished", 3).await;
    agent.until_logged("cycle failed", 3).await;
    assert_eq!(agent.get("/readyz").await.0, 200);
    assert_eq!(rig.listed().len(), 2);
    let status: Value = serde_json::from_str(&agent.get("/status").await.1).unwrap();
    let reason = status["connections"][0]["not_ready"][0].as_str().unwrap();
    assert!(
        reason.starts_with("broken ") && reason.contains("AWS refused the credentials"),
        "{reason}"
    );

    rig.connection()["disabled"] = json!(true);
    rig.write_config();
    agent.signal("HUP").await;
    agent.until_logged("config reloaded", 1).await;
    let (code, reasons) = agent.get("/readyz").await;
    assert!(code == 503 && reasons.starts_with("broken "), "{reasons}");
    assert_eq!(agent.get("/healthz").await.0, 200);
}
