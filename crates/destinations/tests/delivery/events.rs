//! Which OpenLineage events are sent, and what they say.

use std::sync::Arc;

use athena_agent_destinations::openlineage::{DatasetNames, OpenLineage, Settings};
use athena_agent_model::{
    Client, ClientName, Dbt, LineageSource, QueryError, QueryStatus, TableName,
};
use athena_agent_sandbox::Consumer;
use athena_agent_store::{KnownTable, Lookup, TableShape, WriteEffect};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::rig::{Printed, Rig, assert_fixture, insert, name, table, upstream, view};

pub fn settings(consumer: &Consumer) -> Settings {
    Settings::new(consumer.url().parse().unwrap())
}

pub fn destination(settings: &Settings) -> Arc<OpenLineage> {
    Arc::new(OpenLineage::new("graph", settings).unwrap())
}

pub fn query_id(event: &Value) -> Option<&str> {
    event["run"]["facets"]["externalQuery"]["externalQueryId"].as_str()
}

pub fn add_insert(rig: &Rig, id: &str, target: &str, minutes_ago: i64) {
    let upstreams = vec![upstream("raw.orders", &[("total", "amount")])];
    rig.add_write(
        &insert(id, target, minutes_ago),
        WriteEffect::Fill,
        upstreams,
    );
}

async fn events_of(rig: &mut Rig, change: impl FnOnce(&mut Settings)) -> Vec<Value> {
    let consumer = Consumer::start().await.unwrap();
    let mut settings = settings(&consumer);
    change(&mut settings);
    rig.deliver(&destination(&settings)).await.unwrap();
    consumer.events()
}

fn event_of<'a>(events: &'a [Value], id: &str) -> &'a Value {
    events
        .iter()
        .find(|event| query_id(event) == Some(id))
        .unwrap()
}

fn shop() -> Rig {
    let rig = Rig::new();
    rig.put_shop();
    rig
}

#[tokio::test]
async fn a_view_and_a_write_have_the_pinned_form() {
    let mut rig = shop();
    add_insert(&rig, "q1", "mart.revenue", 10);
    let events = events_of(&mut rig, |_| {}).await;
    let text = serde_json::to_string_pretty(&events).unwrap() + "\n";
    assert_fixture(
        "events.json",
        &text.replace(env!("CARGO_PKG_VERSION"), "VERSION"),
    );
}

#[tokio::test]
async fn nothing_is_sent_twice_and_a_changed_view_is_a_new_run_of_its_job() {
    let mut rig = shop();
    add_insert(&rig, "q1", "mart.revenue", 10);
    let consumer = Consumer::start().await.unwrap();
    let graph = destination(&settings(&consumer));
    rig.deliver(&graph).await.unwrap();
    rig.deliver(&graph).await.unwrap();
    assert_eq!(consumer.events().len(), 2);

    rig.put_table(&view("SELECT -amount a FROM revenue"));
    rig.deliver(&graph).await.unwrap();
    let events = consumer.events();
    assert_eq!(events.len(), 3);
    assert_eq!(events[2]["job"]["name"], events[0]["job"]["name"]);
    assert_ne!(events[2]["run"]["runId"], events[0]["run"]["runId"]);
}

#[tokio::test]
async fn a_view_is_sent_again_when_its_sources_or_the_names_of_datasets_change() {
    let mut rig = shop();
    let consumer = Consumer::start().await.unwrap();
    let mut settings = settings(&consumer);
    rig.deliver(&destination(&settings)).await.unwrap();

    let sources = vec![upstream("raw.orders", &[("total", "a")])];
    rig.put_lineage(LineageSource::Views, "mart.top", sources);
    rig.deliver(&destination(&settings)).await.unwrap();
    settings.dataset_names = DatasetNames::Glue;
    for _ in 0..2 {
        rig.deliver(&destination(&settings)).await.unwrap();
    }
    let events = consumer.events();
    let inputs: Vec<_> = events
        .iter()
        .map(|event| &event["inputs"][0]["name"])
        .collect();
    assert_eq!(
        inputs,
        [
            "AwsDataCatalog.mart.revenue",
            "AwsDataCatalog.raw.orders",
            "table/raw/orders"
        ]
    );
}

#[tokio::test]
async fn a_write_into_a_new_table_is_sent_again_once_the_table_is_listed() {
    let mut rig = Rig::new();
    let consumer = Consumer::start().await.unwrap();
    let graph = destination(&settings(&consumer));
    add_insert(&rig, "q1", "mart.new", 10);
    rig.deliver(&graph).await.unwrap();
    rig.put_table(&table("mart.new", &["amount"]));
    for _ in 0..2 {
        rig.deliver(&graph).await.unwrap();
    }
    let events = consumer.events();
    let has_schema = |event: &Value| !event["outputs"][0]["facets"]["schema"].is_null();
    assert_eq!(
        events.iter().map(has_schema).collect::<Vec<_>>(),
        [false, true]
    );
}

#[tokio::test]
async fn a_view_keeps_its_column_lineage_from_a_table_that_is_not_listed_yet() {
    let mut rig = shop();
    let sources = vec![upstream("unread.orders", &[("total", "a")])];
    rig.put_lineage(LineageSource::Views, "mart.top", sources);
    let events = events_of(&mut rig, |_| {}).await;
    let fields = &events[0]["outputs"][0]["facets"]["columnLineage"]["fields"];
    assert_eq!(fields["a"]["inputFields"][0]["field"], "total");
}

#[tokio::test]
async fn another_store_gives_the_same_uuid_v7() {
    let mut ids = Vec::new();
    for unrelated_tables in 0..2 {
        let mut rig = Rig::new();
        (0..unrelated_tables).for_each(|_| rig.put_table(&table("raw.other", &["id"])));
        rig.put_shop();
        add_insert(&rig, "q1", "mart.revenue", 10);
        let events = events_of(&mut rig, |_| {}).await;
        let id = |event: &Value| {
            event["run"]["runId"]
                .as_str()
                .unwrap()
                .parse::<Uuid>()
                .unwrap()
        };
        ids.push(events.iter().map(id).collect::<Vec<_>>());
    }
    assert_eq!(ids[0], ids[1]);
    assert_eq!(ids[0][1].get_version_num(), 7);
    let submitted_at = insert("q1", "mart.revenue", 10)
        .started_at
        .timestamp_millis();
    assert_eq!(ids[0][1].as_u128() >> 80, submitted_at as u128);
}

#[tokio::test]
async fn a_write_that_did_not_succeed_claims_no_column_lineage() {
    let mut rig = shop();
    for (id, status) in [
        ("failed", QueryStatus::Failed),
        ("canceled", QueryStatus::Canceled),
    ] {
        let mut query = insert(id, "mart.revenue", 5);
        query.status = status;
        query.details.error = Some(QueryError {
            name: Some("TYPE_MISMATCH".to_owned()),
            ..QueryError::default()
        });
        rig.add_query(&query);
    }
    let mut without_target = insert("no target", "mart.new", 4);
    without_target.status = QueryStatus::Failed;
    without_target.statement.outputs.clear();
    rig.add_query(&without_target);

    let events = events_of(&mut rig, |_| {}).await;
    for (id, event_type) in [("failed", "FAIL"), ("canceled", "ABORT")] {
        let event = event_of(&events, id);
        assert_eq!(event["eventType"], event_type);
        assert_eq!(event["job"]["name"], "123456789012.eu-west-1.mart.revenue");
        assert_eq!(event["inputs"][0]["name"], "AwsDataCatalog.raw.orders");
        assert_eq!(event["outputs"][0]["name"], "AwsDataCatalog.mart.revenue");
        assert!(!event.to_string().contains("columnLineage"));
    }
    assert_eq!(
        event_of(&events, "failed")["run"]["facets"]["errorMessage"]["message"],
        "TYPE_MISMATCH"
    );
    assert_eq!(event_of(&events, "no target")["outputs"], json!([]));
}

#[tokio::test]
async fn reads_plain_ddl_and_writes_into_short_lived_tables_send_nothing() {
    let mut rig = Rig::new();
    let mut read = insert("read", "mart.revenue", 9);
    read.statement.kind = "SELECT".to_owned();
    read.statement.outputs.clear();
    rig.add_query(&read);
    add_insert(&rig, "copy", "mart.revenue__dbt_tmp", 8);
    for (kind, effect) in [
        ("DROP_TABLE", WriteEffect::Drop),
        ("CREATE_TABLE", WriteEffect::Create),
    ] {
        let mut ddl = insert(kind, "mart.revenue", 7);
        ddl.statement.kind = kind.to_owned();
        rig.add_write(&ddl, effect, Vec::new());
    }
    assert_eq!(events_of(&mut rig, |_| {}).await, Vec::<Value>::new());
}

#[tokio::test]
async fn flows_follow_the_resolved_write_and_the_current_columns() {
    let mut rig = shop();
    let mut query = insert("q1", "mart.revenue", 10);
    query.statement.inputs = vec![name("mart.revenue__dbt_tmp")];
    let upstreams = vec![
        upstream("mart.revenue", &[("amount", "amount")]),
        upstream(
            "raw.orders",
            &[
                ("total", "amount"),
                ("dropped", "amount"),
                ("id", "dropped"),
            ],
        ),
    ];
    rig.add_write(&query, WriteEffect::Fill, upstreams);
    let events = events_of(&mut rig, |_| {}).await;
    let event = event_of(&events, "q1");
    assert_eq!(event["inputs"].as_array().unwrap().len(), 1);
    let expected = json!({"amount": {"inputFields": [{
        "namespace": "awsathena://athena.eu-west-1.amazonaws.com",
        "name": "AwsDataCatalog.raw.orders",
        "field": "total",
        "transformations": [{"type": "DIRECT"}],
    }]}});
    assert_eq!(
        event["outputs"][0]["facets"]["columnLineage"]["fields"],
        expected
    );
}

#[tokio::test]
async fn runs_of_one_dbt_model_are_one_job_and_arrive_oldest_first() {
    let mut rig = Rig::new();
    for minutes_ago in 0..20 {
        let target = format!("mart.t{}", minutes_ago % 3);
        let mut query = insert(&minutes_ago.to_string(), &target, minutes_ago);
        query.statement.client = Some(Client {
            name: ClientName::Dbt,
            dashboard: None,
            dbt: Some(Dbt {
                node_id: Some("model.shop.revenue".to_owned()),
                ..Dbt::default()
            }),
        });
        rig.add_write(&query, WriteEffect::Fill, Vec::new());
    }
    let events = events_of(&mut rig, |_| {}).await;
    assert_eq!(events.len(), 20);
    assert!(
        events
            .iter()
            .all(|event| event["job"]["name"] == "model.shop.revenue")
    );
    assert!(events.is_sorted_by_key(|event| event["eventTime"].as_str()));
}

#[tokio::test]
async fn glue_names_swap_with_athenas_except_in_another_catalog() {
    let mut rig = shop();
    let mut federated = upstream("crm.people", &[]);
    federated.table = TableName::new("mysql", "crm", "people");
    let upstreams = vec![federated, upstream("raw.orders", &[("total", "amount")])];
    rig.add_write(
        &insert("q1", "mart.revenue", 1),
        WriteEffect::Fill,
        upstreams,
    );
    let events = events_of(&mut rig, |settings| {
        settings.dataset_names = DatasetNames::Glue
    })
    .await;
    let event = event_of(&events, "q1");
    let output = &event["outputs"][0];
    assert_eq!(output["namespace"], "arn:aws:glue:eu-west-1:123456789012");
    assert_eq!(output["name"], "table/mart/revenue");
    assert_eq!(
        output["facets"]["symlinks"]["identifiers"][0]["name"],
        "AwsDataCatalog.mart.revenue"
    );
    assert_eq!(
        output["facets"]["columnLineage"]["fields"]["amount"]["inputFields"][0]["name"],
        "table/raw/orders"
    );
    assert_eq!(event["inputs"][0]["name"], "mysql.crm.people");
    assert_eq!(event["inputs"][0]["facets"]["symlinks"], Value::Null);
}

#[tokio::test]
async fn dataset_events_describe_each_lasting_table() {
    let mut rig = shop();
    rig.put_table(&table("mart.revenue__dbt_tmp", &["amount"]));
    let events = events_of(&mut rig, |settings| settings.dataset_events = true).await;
    let mut names: Vec<_> = (events.iter())
        .filter(|event| {
            event["schemaURL"]
                .as_str()
                .unwrap()
                .ends_with("/DatasetEvent")
        })
        .map(|event| event["dataset"]["name"].as_str().unwrap())
        .collect();
    names.sort_unstable();
    assert_eq!(
        names,
        ["AwsDataCatalog.mart.revenue", "AwsDataCatalog.raw.orders"]
    );
    assert_eq!(events.len(), 3);
}

#[tokio::test]
async fn the_event_of_a_table_or_view_has_its_listed_columns_whatever_a_lookup_saw() {
    let mut rig = Rig::new();
    rig.put_shop();
    let shape = TableShape {
        is_view: false,
        columns: table("raw.any", &["passing"]).columns.into(),
        columns_since: rig.now,
    };
    let known = KnownTable {
        answer: Lookup::Found(shape),
        as_of: rig.now,
    };
    for looked_up in ["raw.orders", "mart.top"] {
        rig.write(|store| store.put_lookup(&name(looked_up), &known));
    }
    let events = events_of(&mut rig, |settings| settings.dataset_events = true).await;
    assert_eq!(events.len(), 3);
    for event in events {
        let subject = event.get("dataset").unwrap_or(&event["outputs"][0]);
        let fields = subject["facets"]["schema"]["fields"].to_string();
        assert!(
            fields.contains("name") && !fields.contains("passing"),
            "{fields}"
        );
    }
}

#[tokio::test]
async fn a_dry_run_prints_the_very_events_and_sends_none() {
    let mut rig = shop();
    add_insert(&rig, "q1", "mart.revenue", 10);
    let consumer = Consumer::start().await.unwrap();
    let printed = Printed::default();
    let dry_run = OpenLineage::dry_run("graph", &settings(&consumer), printed.clone());
    rig.deliver(&Arc::new(dry_run)).await.unwrap();
    assert_eq!(consumer.events().len(), 0);

    let sent = events_of(&mut rig, |_| {}).await;
    let expected: Vec<_> = sent
        .iter()
        .map(|event| json!({"destination": "graph", "event": event}))
        .collect();
    assert_eq!(printed.lines(), expected);
}
