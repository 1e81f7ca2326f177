//! Finding the accounts, and following those that come and go.

use athena_agent_proto::agent::{AgentTask, connect_request::Message};
use athena_agent_sandbox::AwsFault;
use itertools::Itertools;
use serde_json::{Value, json};

use super::{BI, NEW, PROD, add_account, column, organization};
use crate::rig::{Process, Rig, eventually};
use crate::series::until_served;
use crate::sql_rig::catalog;

/// The size of each connection's last object list.
fn tables_held(rig: &Rig) -> Vec<(String, usize)> {
    let received = rig.backend.received();
    let held = received.held.iter();
    held.filter_map(|(id, held)| Some((id.clone(), held.catalog()?.objects.as_ref()?.len())))
        .collect()
}

fn holding(expected: &[(&str, usize)]) -> Vec<(String, usize)> {
    let pairs = expected.iter();
    pairs.map(|(id, count)| (id.to_string(), *count)).collect()
}

fn last_hello(rig: &Rig) -> Vec<String> {
    let hello = rig.stream().into_iter().rev().find_map(|it| match it {
        Message::Hello(hello) => Some(hello.available_connections),
        _ => None,
    });
    let connections = hello.into_iter().flatten();
    connections.map(|it| it.connection_id).collect()
}

fn deny_listing(rig: &Rig) {
    rig.aws
        .on_call(|call| (call.operation == "ListAccounts").then_some(AwsFault::Denied));
}

async fn status(agent: &Process) -> Value {
    serde_json::from_str(&agent.get("/status").await.1).unwrap()
}

#[tokio::test]
async fn each_active_and_selected_account_is_read_in_each_region_with_the_defaults() {
    let (mut rig, _) = organization().await;
    add_account(&rig, NEW, "closed", 1).set_state("SUSPENDED");
    add_account(&rig, "-444444444444", "sandbox-a", 1);
    add_account(&rig, "-555555555555", "by-id", 1);
    let acme = &mut rig.config["organizations"]["acme"];
    acme["regions"] = json!(["EU-West-1", "us-east-1"]);
    acme["accounts"]["exclude"] = json!(["management", "sandbox-*", "5555-5555-5555"]);
    rig.config["connection_defaults"]["athena"] = json!({"scope": {"exclude": [{"table": "t_1"}]}});
    rig.once("catalog").await.exits(0);
    let expected = [
        (PROD, 1),
        ("acme-011111111111-us-east-1", 1),
        (BI, 1),
        ("acme-222222222222-us-east-1", 1),
    ];
    assert_eq!(tables_held(&rig), holding(&expected));
    let printed = rig.execute(&["run", "--dry-run"]).await.exits(0);
    printed.says("222222222222.us-east-1");
}

#[tokio::test]
async fn an_account_without_the_role_is_reported_with_the_fix_and_spoils_no_other() {
    let (rig, [prod, _]) = organization().await;
    prod.set_role(None);
    let fix = "arn:aws:iam::011111111111:role/athena-agent cannot be assumed: create it";
    rig.once("catalog").await.exits(1).says(fix);
    assert_eq!(tables_held(&rig), holding(&[(BI, 2)]));

    let checked = rig.execute(&["check"]).await.exits(1).says(fix);
    let checked = checked.says("2 selected, which add 2 connections");
    let failed = checked.stdout.lines().filter(|it| it.starts_with("FAIL"));
    assert!(failed.exactly_one().unwrap().contains(PROD));
    checked.says(&format!("ok   {BI} glue"));
    rig.execute(&["check", "--connection", BI]).await.exits(0);

    let show = ["show", "tables", "--connection", "all", "--format", "json"];
    let rows = rig.execute(&show).await.exits(3).says(fix).json_lines();
    assert_eq!(column(&rows, "connection"), [BI, BI]);
    let report = ["report", "--connection", "all", "--output", "all.html"];
    rig.execute(&report).await.exits(3);
    let page = std::fs::read_to_string(rig.path("all.html")).unwrap();
    assert!(page.contains(fix) && page.contains("db_0.t_1"));
    let only_broken = ["show", "tables", "--connection", "acme-0*"];
    rig.execute(&only_broken).await.exits(1);
}

#[tokio::test]
async fn accounts_join_and_leave_without_disturbing_the_others() {
    let (rig, [prod, _]) = organization().await;
    let agent = rig.spawn(&["run", "--only", "catalog"]);
    agent.until_logged("cycle finished", 2).await;
    eventually(|| last_hello(&rig) == [PROD, BI]).await;

    add_account(&rig, NEW, "new", 3);
    prod.set_state("SUSPENDED");
    agent.until_logged("cycle finished", 3).await;
    eventually(|| last_hello(&rig) == [BI, NEW]).await;
    assert_eq!(tables_held(&rig), holding(&[(PROD, 1), (BI, 2), (NEW, 3)]));
    assert_eq!(rig.backend.received().objects.len(), 3);
    assert_eq!(agent.log().matches("connection joined").count(), 3);
    assert!(rig.path(&format!("state/{PROD}/store.sqlite")).exists());
    assert!(!agent.get("/metrics").await.1.contains(PROD));

    let task = AgentTask {
        connection_id: NEW.to_owned(),
        ..catalog()
    };
    rig.ask(task).await;
    assert_eq!(rig.backend.received().held[NEW].uploads.len(), 2);

    prod.set_state("ACTIVE");
    eventually(|| last_hello(&rig) == [PROD, BI, NEW]).await;
    let ready = format!(r#"athena_agent_connection_ready{{connection="{PROD}"}} 1"#);
    until_served(&agent, &ready).await;
}

#[tokio::test]
async fn a_failed_discovery_keeps_the_accounts_through_a_reload_and_a_restart() {
    let (mut rig, _) = organization().await;
    let failing = r#"athena_agent_organization_discovery_failing{organization="acme"}"#;
    let mut agent = rig.spawn(&["run", "--only", "catalog"]);
    agent.until_logged("cycle finished", 2).await;
    deny_listing(&rig);
    until_served(&agent, &format!("{failing} 1")).await;
    agent.signal("HUP").await;
    agent.until_logged("config reloaded", 1).await;
    until_served(&agent, "athena_agent_ready 1").await;
    let seen = status(&agent).await;
    assert_eq!(seen["organizations"][0]["accounts"], 2);
    assert_eq!(seen["connections"].as_array().unwrap().len(), 2);
    let error = seen["organizations"][0]["error"].as_str().unwrap();
    assert!(error.contains("organizations:ListAccounts"), "{error}");
    rig.aws.on_call(|_| None);
    until_served(&agent, &format!("{failing} 0")).await;
    agent.signal("TERM").await;
    assert_eq!(agent.exit_code().await, Some(0));

    // A saved list does not outweigh the config.
    deny_listing(&rig);
    rig.config["organizations"]["acme"]["accounts"]["include"] = json!(["bi"]);
    let run = rig.once("catalog").await;
    run.exits(3).says("the last known accounts are read");
    let objects = rig.backend.received().objects.clone();
    assert_eq!(
        objects.iter().map(|it| &it.connection_id).collect_vec(),
        [BI]
    );
}

#[tokio::test]
async fn with_checkpoints_in_s3_the_accounts_outlast_the_disk() {
    let (mut rig, _) = organization().await;
    rig.config["state"]["checkpoint_url"] = json!("s3://state/agent");
    rig.once("catalog").await.exits(0);
    std::fs::remove_dir_all(rig.path("state")).unwrap();
    deny_listing(&rig);
    let agent = rig.spawn(&["run", "--only", "catalog"]);
    agent.until_logged("account discovery failed", 1).await;
    agent.until_logged("cycle finished", 2).await;
}

#[tokio::test]
async fn with_no_known_account_the_agent_is_not_ready_until_discovery_works() {
    let (rig, _) = organization().await;
    deny_listing(&rig);
    rig.once("catalog").await.exits(1).says("none is known");
    let agent = rig.spawn(&["run", "--only", "catalog"]);
    until_served(&agent, r#"discovery_failing{organization="acme"} 1"#).await;
    let (code, reason) = agent.get("/readyz").await;
    assert!(
        code == 503 && reason.contains("delegated administrator"),
        "{reason}"
    );
    rig.aws.on_call(|_| None);
    until_served(&agent, "athena_agent_ready 1").await;
}

#[tokio::test]
async fn a_configured_connection_takes_the_place_of_a_discovered_one() {
    let (mut rig, _) = organization().await;
    add_account(&rig, NEW, "new", 3);
    add_account(&rig, "-444444444444", "off", 1);
    rig.config["organizations"]["acme"]["accounts"] = Value::Null;
    let role = "arn:aws:iam::333333333333:role/athena-agent";
    rig.config["connections"] = json!({
        BI: {"athena": {"scope": {"exclude": [{"table": "t_0"}]}}},
        "named": {"athena": {"region": "eu-west-1", "role_arn": role, "external_id": "x1"}},
        "own": {"athena": {"region": "eu-west-1"}},
    });
    let variable = "ATHENA_AGENT_CONNECTIONS__ACME_444444444444_EU_WEST_1__DISABLED";
    rig.env.insert(variable.to_owned(), "true".to_owned());
    rig.once("catalog").await.exits(0);
    let expected = [(PROD, 1), (BI, 1), ("named", 3), ("own", 5)];
    assert_eq!(tables_held(&rig), holding(&expected));
}

#[tokio::test]
async fn an_account_that_is_meant_to_be_left_out_is_never_read_in_silence() {
    let (mut rig, _) = organization().await;
    let role = "arn:aws:iam::222222222222:role/athena-agent";
    let athena = json!({"region": "eu-west-1", "role_arn": role});
    rig.config["connections"] = json!({"bi": {"athena": athena, "disabled": true}});
    rig.config["organizations"]["acme"]["accounts"]["exclude"] = json!(["Management", "prdo"]);
    rig.once("catalog").await.exits(0).says("names `prdo`");
    assert_eq!(tables_held(&rig), holding(&[(PROD, 1)]));

    for id in [
        "acme-011111111111",
        "acme-11111111111-eu-west-1",
        "acme-011111111111-eu-west1",
        "Acme-011111111111-eu-west-1",
        "ACME_011111111111_EU_WEST_1",
        "former-name-011111111111-eu-west-1",
        "011111111111",
    ] {
        rig.config["connections"] = json!({id: {"disabled": true}});
        rig.once("catalog")
            .await
            .exits(2)
            .says("acme-ACCOUNT-REGION");
    }
    let athena = json!({"region": "eu-west-1", "role_arn": "${BI_ROLE}"});
    rig.config["connections"] =
        json!({"acme2-222222222222-eu-west-1": {"athena": athena, "disabled": true}});
    rig.once("catalog").await.exits(2).says("BI_ROLE");
    rig.env.insert("BI_ROLE".to_owned(), role.to_owned());
    rig.once("catalog").await.exits(0);
    assert_eq!(tables_held(&rig), holding(&[(PROD, 1)]));

    rig.config["connections"] = Value::Null;
    rig.config["organizations"]["acme"]["accounts"]["exclude"] =
        json!(["011111111111, 222222222222"]);
    rig.once("catalog").await.exits(2).says("several accounts");
}

#[tokio::test]
async fn check_needs_no_destination_and_refuses_the_store_of_a_later_release() {
    let (mut rig, _) = organization().await;
    rig.once("catalog").await.exits(0);
    rig.config.as_object_mut().unwrap().remove("synq");
    rig.execute(&["check"]).await.exits(0);

    // SQLite keeps `user_version` in these bytes.
    let path = rig.path("state").join(BI).join("store.sqlite");
    let mut store = std::fs::read(&path).unwrap();
    store[60..64].copy_from_slice(&99_u32.to_be_bytes());
    std::fs::write(path, store).unwrap();
    let output = rig.execute(&["check"]).await;
    assert!(output.exits(1).stdout.contains("99"));
}

#[tokio::test]
async fn the_connections_share_the_agents_own_credentials() {
    let (mut rig, _) = organization().await;
    rig.env.remove("AWS_ACCESS_KEY_ID");
    rig.env.remove("AWS_SECRET_ACCESS_KEY");
    let url = rig.aws.container_credentials_url();
    rig.env
        .insert("AWS_CONTAINER_CREDENTIALS_FULL_URI".to_owned(), url);
    let services = std::sync::Arc::new(parking_lot::Mutex::new(Vec::new()));
    let seen = services.clone();
    rig.aws.on_call(move |call| {
        seen.lock().push(call.service);
        None
    });
    rig.once("catalog").await.exits(0);
    assert_eq!(rig.aws.count("AssumeRole"), 2);
    assert_eq!(services.lock().iter().counts()[&"container"], 1);
}
