//! One focused test for each fault that the campaign was aimed at, or came upon.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use athena_agent_proto::ingest::LineageObjectDomain;
use athena_agent_sandbox::{AwsFault, Consumer, Lake, Query, view};
use serde_json::json;

use super::agent::{Agent, faketime, use_container_credentials};
use super::oracle::{Archive, leaks};
use super::scenario::{ARCHIVE, CHECKPOINTS};
use super::world::{COLUMNS, PLANTED, bare_table};
use crate::rig::{Rig, eventually, short};

/// The tables `a`, `b` and `t`, and the view `v` of `a`, all in `default`.
async fn rig() -> Rig {
    let mut lake = Lake::empty();
    for name in ["a", "b", "t"] {
        lake.put_table("default", bare_table(name));
    }
    lake.put_table("default", view("v", "default", "SELECT * FROM a", &COLUMNS));
    Rig::new(lake).await
}

fn write_from(rig: &Rig, source: &str) {
    let sql = format!("INSERT INTO t SELECT * FROM {source}");
    rig.aws.lake().add_query(Query::new(sql));
}

/// What the backend holds to feed a table or view.
fn upstreams(rig: &Rig, name: &str) -> Vec<(String, LineageObjectDomain)> {
    let held = rig.backend.received().held.get("lake").cloned();
    let by_source = held.unwrap_or_default().lineage.into_values();
    let all = by_source.flat_map(|by_table| by_table.into_values().flatten());
    all.filter_map(|edge| edge.upstream.zip(edge.downstream))
        .filter(|(_, to)| short(&to.fqn) == format!("default.{name}"))
        .map(|(from, _)| (short(&from.fqn), from.domain()))
        .collect()
}

fn delete_store(rig: &Rig) {
    std::fs::remove_file(rig.path("state/lake/store.sqlite")).unwrap();
}

/// A daemon must get new credentials within one cycle, even if `disturb` runs before they expire.
async fn assert_renews(mut rig: Rig, disturb: impl FnOnce(&Agent)) {
    use_container_credentials(&mut rig);
    rig.connection()["schedule"] =
        json!({"catalog": "off", "metrics": "off", "query_logs": "200ms"});
    let mut agent = Agent::new(&rig, true);
    agent.keep_running(&rig).await;
    eventually(|| agent.log().contains("cycle finished")).await;
    disturb(&agent);
    rig.aws.expire_credentials();
    write_from(&rig, "a");
    eventually(|| !rig.query_logs().is_empty() || agent.log().contains("cycle failed")).await;
    agent.kill().await;
    assert_eq!(rig.query_logs().len(), 1, "{}", agent.log());
}

#[tokio::test]
async fn credentials_renew_though_the_clock_runs_hours_fast() {
    if faketime().is_some() {
        assert_renews(rig().await, |agent| agent.set_clock("+3h")).await;
    }
}

#[tokio::test]
async fn credentials_that_athena_calls_expired_are_renewed() {
    assert_renews(rig().await, |_| {}).await;
}

#[tokio::test]
async fn one_failed_renewal_of_credentials_fails_no_cycle() {
    let mut rig = rig().await;
    rig.connection()["athena"]["role_arn"] = json!("arn:aws:iam::123456789012:role/reader");
    let mut renewals = 0;
    rig.aws.on_call(move |call| {
        let is_renewal = call.operation == "AssumeRole";
        renewals += u32::from(is_renewal);
        (is_renewal && renewals == 2).then_some(AwsFault::Internal)
    });
    assert_renews(rig, |_| {}).await;
}

#[tokio::test]
async fn a_clock_that_jumps_years_during_a_call_holds_nothing_up() {
    let rig = rig().await;
    let mut agent = Agent::new(&rig, false);
    agent.keep_running(&rig).await;
    let mut offsets = ["-4000d", "+4000d"].into_iter().cycle();
    eventually(|| {
        agent.set_clock(offsets.next().unwrap());
        agent.log().matches("cycle finished").count() == 3
    })
    .await;
    agent.kill().await;
    assert_eq!(rig.listed().len(), 4);
}

#[tokio::test]
async fn a_retry_does_not_log_what_a_failed_query_took_for_a_table() {
    let mut rig = rig().await;
    rig.config["agent"]["log_level"] = json!("trace");
    let query = Query::new(format!("SELECT * FROM \"{PLANTED}\"")).error("TABLE_NOT_FOUND");
    rig.aws.lake().add_query(query);
    let mut fault = Some(AwsFault::Throttle);
    rig.aws
        .on_call(move |call| fault.take_if(|_| call.operation == "GetTable"));
    let output = rig.once("query-logs").await.exits(0).says("trying again");
    assert!(!output.stderr.contains(PLANTED), "{}", output.stderr);
}

#[tokio::test]
async fn an_edge_from_a_view_is_mended_once_the_catalog_is_known() {
    let rig = rig().await;
    write_from(&rig, "v");
    rig.once("query-logs").await.exits(0);
    rig.once("catalog").await.exits(0);
    assert_eq!(
        upstreams(&rig, "t"),
        [("default.v".into(), LineageObjectDomain::View)]
    );
}

#[tokio::test]
async fn a_view_that_turns_unreadable_loses_its_old_edges() {
    let rig = rig().await;
    rig.once("catalog").await.exits(0);
    assert_eq!(upstreams(&rig, "v").len(), 1);
    let mut changed = view("v", "default", "", &COLUMNS);
    changed["ViewOriginalText"] = json!("/* Presto View: ! */");
    rig.aws.lake().put_table("default", changed);
    rig.once("catalog").await.exits(3);
    assert_eq!(upstreams(&rig, "v"), []);
}

#[tokio::test]
async fn a_write_that_goes_unanswered_while_the_store_is_rebuilt_is_asked_for_again() {
    let rig = rig().await;
    write_from(&rig, "a");
    rig.once("query-logs").await.exits(0);
    delete_store(&rig);
    rig.aws.on_call(|call| {
        call.operation
            .starts_with("Batch")
            .then_some(AwsFault::EmptyPage)
    });
    rig.once("query-logs").await.exits(3);
    rig.aws.on_call(|_| None);
    rig.once("query-logs").await.exits(0);
    assert_eq!(upstreams(&rig, "t").len(), 1);
}

#[tokio::test]
async fn a_cycle_that_outlives_its_store_sends_no_stale_edges() {
    let mut rig = rig().await;
    rig.connection()["schedule"] =
        json!({"catalog": "200ms", "metrics": "off", "query_logs": "200ms"});
    write_from(&rig, "a");
    let agent = rig.spawn(&["run"]);
    eventually(|| upstreams(&rig, "t").len() == 1 && upstreams(&rig, "v").len() == 1).await;

    let is_held_up = Arc::new(AtomicBool::new(false));
    let flag = is_held_up.clone();
    rig.aws.on_call(move |call| {
        (call.operation == "GetDatabases").then(|| {
            flag.store(true, Ordering::Relaxed);
            AwsFault::Throttle
        })
    });
    eventually(|| is_held_up.load(Ordering::Relaxed)).await;
    delete_store(&rig);
    write_from(&rig, "b");
    eventually(|| upstreams(&rig, "t").len() == 2).await;

    // Withdrawing a view's edges makes a cycle send all the others of its database again.
    rig.aws.lake().drop_table("default", "v");
    let catalog_runs = || agent.log().matches("cycle=\"catalog\"").count();
    let before = catalog_runs();
    rig.aws.on_call(|_| None);
    eventually(|| catalog_runs() > before).await;
    assert_eq!(upstreams(&rig, "t").len(), 2);
}

#[tokio::test]
async fn an_event_is_sent_again_once_its_short_lived_table_is_traced() {
    let consumer = Consumer::start().await.unwrap();
    let mut rig = rig().await;
    rig.config["destinations"] = json!({"lineage": {"openlineage": {"url": consumer.url()}}});
    let create = Query::new("CREATE TABLE t__dbt_tmp AS SELECT id, note FROM a");
    let create = create.age(Duration::from_mins(11));
    let create_id = rig.aws.lake().add_query(create);
    write_from(&rig, "t__dbt_tmp");
    // The first run gets the newest query alone.
    rig.aws.set_page_size(1);
    rig.aws.on_call(move |call| {
        let is_for_create = call.request.to_string().contains(&create_id);
        is_for_create.then_some(AwsFault::EmptyPage)
    });
    rig.once("query-logs").await.exits(3);
    assert_eq!(consumer.events().len(), 1);
    assert!(consumer.column_flows().is_empty());

    rig.aws.on_call(|_| None);
    for _ in 0..2 {
        rig.once("query-logs").await.exits(0);
    }
    let events = consumer.events();
    assert_eq!(events.len(), 2);
    assert_eq!(events[0]["run"]["runId"], events[1]["run"]["runId"]);
    let id_of = |table: &str| format!("AwsDataCatalog.default.{table}.id");
    assert!(consumer.column_flows().contains(&(id_of("a"), id_of("t"))));
}

#[tokio::test]
async fn an_address_that_a_failed_query_took_for_a_table_is_not_looked_up_or_stored() {
    let rig = rig().await;
    for value in [
        format!("{PLANTED}@example.com"),
        format!("s3://{PLANTED}/1"),
    ] {
        let query = Query::new(format!("SELECT * FROM \"{value}\"")).error("TABLE_NOT_FOUND");
        rig.aws.lake().add_query(query);
    }
    rig.once("query-logs").await.exits(0);
    assert_eq!(rig.query_logs().len(), 2);
    assert_eq!(rig.aws.count("GetTable"), 0);
    assert_eq!(leaks::in_state(&rig), [""; 0]);
}

#[tokio::test]
async fn tables_that_return_to_sight_after_a_lost_store_are_neither_dropped_nor_new() {
    let mut rig = rig().await;
    rig.config["destinations"] = json!({"archive": {"files": {"url": ARCHIVE}}});
    rig.once("catalog").await.exits(0);
    delete_store(&rig);

    // The grants return between the listing and the calls for the tables that the checkpoint names.
    let whole = rig.aws.lake().clone();
    for name in ["a", "b", "v"] {
        rig.aws.lake().drop_table("default", name);
    }
    rig.aws.reset_calls();
    rig.aws
        .on_call(|call| (call.operation == "GetTable").then_some(AwsFault::Hang));
    rig.connection()["athena"]["request_timeout"] = json!("3s");
    let return_grants = async {
        eventually(|| rig.aws.count("GetTable") > 0).await;
        *rig.aws.lake() = whole;
        rig.aws.on_call(|_| None);
    };
    let (output, ()) = tokio::join!(rig.once("catalog"), return_grants);
    output.exits(3).says("no object list was sent");
    assert!(rig.listed().is_empty());

    rig.once("catalog").await.exits(0);
    assert_eq!(rig.listed().len(), 4);
    let archive = Archive::read(&rig.aws.lake(), ARCHIVE);
    assert_eq!(archive.rows("changes").next(), None);
}

#[tokio::test]
async fn one_hidden_table_of_very_many_is_not_dropped_with_the_store() {
    for is_checkpoint_in_s3 in [false, true] {
        let mut rig = rig().await;
        if is_checkpoint_in_s3 {
            rig.config["state"]["checkpoint_url"] = json!(CHECKPOINTS);
        }
        for number in 0..1000 {
            let table = bare_table(&format!("many_{number}"));
            rig.aws.lake().put_table("default", table);
        }
        rig.once("catalog").await.exits(0);
        // The names are saved a second time, over the first.
        rig.aws.lake().put_table("default", bare_table("newest"));
        rig.once("catalog").await.exits(0);
        delete_store(&rig);

        rig.aws.lake().drop_table("default", "newest");
        rig.aws
            .on_call(|call| (call.operation == "GetTable").then_some(AwsFault::Denied));
        let output = rig.once("catalog").await;
        output.exits(3).says("no object list was sent");
    }
}
