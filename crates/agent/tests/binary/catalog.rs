//! The catalog cycle: what is sent, in what order, and that a list is whole or not sent.

use std::collections::BTreeSet;
use std::process::Stdio;

use athena_agent_sandbox::{AwsFault, BackendFault, Call, Lake, hive_table};
use serde_json::{Value, json};

use crate::rig::Rig;

/// Trino's own answers about the shop lake.
pub fn truth() -> serde_json::Map<String, Value> {
    serde_json::from_str(include_str!("../../../sandbox/data/expected.json")).unwrap()
}

fn fail_database(rig: &Rig, database: &'static str, fault: AwsFault) {
    rig.aws
        .on_call(move |call: &Call| (call.request["DatabaseName"] == database).then_some(fault));
}

#[tokio::test]
async fn every_definition_agrees_with_trino_and_no_query_runs() {
    let mut rig = Rig::new(Lake::shop()).await;
    rig.connection()["catalog"] = json!({"obfuscation": "none"});
    rig.once("catalog").await.exits(0);
    assert_eq!(rig.listed(), truth().keys().cloned().collect());
    assert_eq!(rig.aws.count("StartQueryExecution"), 0);
    let sent = rig.catalog();
    for (name, expected) in truth() {
        let key = format!("AwsDataCatalog.{name}");
        let object = &sent.objects.as_ref().unwrap()[&key];
        assert_eq!(
            object.fqn.as_ref().unwrap().instance_name,
            "123456789012.eu-west-1"
        );
        assert_eq!(json!(object.description), expected["comment"], "{name}");
        assert_eq!(object.is_view, expected["kind"] == "view", "{name}");
        let columns = sent.schemas[&key]
            .columns
            .iter()
            .map(|column| json!([column.name, column.native_type, column.description]));
        let trinos = expected["columns"]
            .as_array()
            .unwrap()
            .iter()
            .map(|column| json!([column["name"], column["type"], column["comment"]]));
        assert_eq!(
            columns.collect::<Vec<_>>(),
            trinos.collect::<Vec<_>>(),
            "{name}"
        );
        if object.is_view {
            assert_eq!(sent.definitions[&key].sql, expected["view_sql"], "{name}");
            continue;
        }
        let constraints = sent
            .constraints
            .get(&key)
            .map(|table| table.constraints.as_slice())
            .unwrap_or_default();
        let partitioning = constraints
            .iter()
            .find(|constraint| constraint.r#type == "PARTITION BY")
            .cloned()
            .unwrap_or_default();
        assert_eq!(
            json!(partitioning.columns),
            expected["partition_columns"],
            "{name}"
        );
        let transforms: Vec<String> =
            serde_json::from_value(expected["partitioning"].clone()).unwrap();
        assert_eq!(partitioning.expression, transforms.join(", "), "{name}");
    }
}

#[tokio::test]
async fn one_upload_goes_in_the_vendors_order() {
    let rig = Rig::new(Lake::generated(1200, 3)).await;
    rig.once("catalog").await.exits(0);
    let mut received = rig.backend.received();
    received.order.dedup();
    assert_eq!(
        received.order,
        [
            "IngestSchemas",
            "IngestSqlDefinitions",
            "IngestObjectInformation"
        ]
    );
    assert_eq!(received.held["lake"].uploads.len(), 1);
    assert_eq!(received.records["IngestObjectInformation"], 1200);
}

#[tokio::test]
async fn an_empty_list_goes_only_after_a_confirmed_drop() {
    let rig = Rig::new(Lake::empty()).await;
    rig.once("catalog")
        .await
        .exits(3)
        .says("no table is in sight");
    assert!(rig.backend.received().order.is_empty());

    rig.aws.lake().put_table(
        "web",
        hive_table("hits", "s3://lake/hits", &[("url", "string")]),
    );
    rig.once("catalog").await.exits(0);
    rig.aws.lake().drop_database("web");
    rig.once("catalog").await.exits(0);
    assert_eq!(rig.aws.count("GetDatabase"), 1);
    assert_eq!(rig.backend.received().order, ["IngestObjectInformation"]);
    assert!(rig.listed().is_empty());
}

#[tokio::test]
async fn an_unreadable_database_keeps_its_last_known_tables() {
    let rig = Rig::new(Lake::generated(6, 3)).await;
    rig.once("catalog").await.exits(0);
    let mut expected = rig.listed();
    rig.aws.lake().drop_table("db_0", "t_0");
    rig.aws.lake().drop_database("db_2");
    expected.retain(|name| name != "db_0.t_0" && !name.starts_with("db_2."));
    fail_database(&rig, "db_1", AwsFault::Denied);
    rig.once("catalog")
        .await
        .exits(3)
        .says("database db_1: denied: grant `glue:GetTables`");
    assert_eq!(rig.listed(), expected);
    assert_eq!(rig.catalog().schemas.len(), expected.len());
}

#[tokio::test]
async fn no_list_goes_when_an_unreadable_databases_tables_are_not_at_hand() {
    let rig = Rig::new(Lake::generated(6, 3)).await;
    rig.once("catalog").await.exits(0);
    std::fs::remove_file(rig.path("state/lake/store.sqlite-wal")).unwrap();
    std::fs::write(
        rig.path("state/lake/store.sqlite"),
        "not a database ".repeat(999),
    )
    .unwrap();
    fail_database(&rig, "db_1", AwsFault::Denied);
    rig.once("catalog")
        .await
        .exits(3)
        .says("the store is damaged")
        .says("no object list was sent");
    assert!(rig.backend.received().objects.is_empty());
    rig.aws.on_call(|_| None);
    rig.once("catalog").await.exits(0);
    assert_eq!(rig.listed().len(), 6);
}

#[tokio::test]
async fn a_first_run_with_a_denied_database_sends_no_list() {
    let rig = Rig::new(Lake::generated(6, 3)).await;
    fail_database(&rig, "db_1", AwsFault::Denied);
    rig.once("catalog").await.exits(3).says("exclude");
    assert!(rig.backend.received().objects.is_empty());
}

#[tokio::test]
async fn throttling_and_odd_pages_are_never_taken_for_absence() {
    let rig = Rig::new(Lake::generated(450, 1)).await;
    let script = [
        AwsFault::EmptyPage,
        AwsFault::RepeatedPage,
        AwsFault::Throttle,
        AwsFault::Reset,
        AwsFault::Internal,
    ];
    let mut script = script.into_iter().flat_map(|fault| [Some(fault), None]);
    rig.aws.on_call(move |call| {
        (call.operation == "GetTables")
            .then(|| script.next())
            .flatten()
            .flatten()
    });
    rig.once("catalog").await.exits(0);
    assert_eq!(rig.listed().len(), 450);
}

#[tokio::test]
async fn endless_throttling_ends_at_the_deadline_with_no_list() {
    let mut rig = Rig::new(Lake::generated(4, 2)).await;
    rig.connection()["schedule"]["deadline"] = json!("1s");
    fail_database(&rig, "db_1", AwsFault::Throttle);
    rig.once("catalog").await.exits(1).says("schedule.deadline");
    assert!(rig.backend.received().objects.is_empty());
}

#[tokio::test]
async fn scope_comes_before_any_call_and_exact_names_need_no_listing() {
    let mut rig = Rig::new(Lake::generated(9, 3)).await;
    rig.connection()["athena"]["scope"] = json!({"include": [{"schema": "DB_0"}, {"schema": "db_1"}], "exclude": [{"table": "*_3"}, {"schema": "*1"}]});
    rig.aws.on_call(|call| {
        let text = call.request.to_string();
        (call.operation == "GetDatabases"
            || ["db_1", "db_2", "t_3"]
                .iter()
                .any(|name| text.contains(name)))
        .then_some(AwsFault::Denied)
    });
    rig.once("catalog,metrics").await.exits(0);
    assert_eq!(
        rig.listed(),
        BTreeSet::from(["db_0.t_0".to_owned(), "db_0.t_6".to_owned()])
    );
    assert_eq!(
        rig.aws.count("GetTables"),
        1,
        "the two cycles share a listing"
    );
}

#[tokio::test]
async fn a_narrower_scope_also_narrows_the_last_known_tables() {
    let mut rig = Rig::new(Lake::generated(2, 1)).await;
    rig.once("catalog").await.exits(0);
    rig.connection()["athena"]["scope"] = json!({"exclude": [{"table": "t_1"}]});
    fail_database(&rig, "db_0", AwsFault::Denied);
    rig.once("catalog").await.exits(3);
    assert_eq!(rig.listed(), BTreeSet::from(["db_0.t_0".to_owned()]));
}

#[tokio::test]
async fn a_record_that_is_refused_blocks_no_other() {
    let mut lake = Lake::generated(30, 1);
    lake.put_table(
        "db_0",
        hive_table("odd", "s3://lake/odd", &[("refused", "int")]),
    );
    let rig = Rig::new(lake).await;
    rig.backend.on_call(|call| {
        let is_refused = call.method == "IngestSchemas"
            && call.encoded.windows(7).any(|bytes| bytes == b"refused");
        is_refused.then_some(BackendFault::Refuse(tonic::Code::InvalidArgument))
    });
    rig.once("catalog").await.exits(3).says("db_0.odd");
    assert_eq!((rig.catalog().schemas.len(), rig.listed().len()), (30, 31));
}

#[tokio::test]
async fn a_dry_run_prints_the_requests_and_leaves_no_trace() {
    let mut rig = Rig::new(Lake::shop()).await;
    rig.config["synq"] = json!({"client_secret": "${NOT_SET}", "endpoint": rig.backend.url()});
    let lines = rig
        .execute(&["run", "--dry-run"])
        .await
        .exits(0)
        .json_lines();
    let methods: BTreeSet<_> = lines
        .iter()
        .map(|line| line["method"].to_string())
        .collect();
    assert_eq!(methods.len(), 8, "{methods:?}");
    assert!(lines[0]["request"]["hello"].is_object());
    assert_eq!(rig.backend.received().sign_ins, 0);
    assert!(!rig.path("state").exists());
}

#[tokio::test]
async fn a_cycle_that_a_passing_fault_left_empty_handed_is_a_failure() {
    let rig = Rig::new(Lake::generated(2, 2)).await;
    let fault = AwsFault::Error {
        status: 400,
        code: "UnrecognizedClientException",
    };
    fail_database(&rig, "db_1", fault);
    rig.once("catalog")
        .await
        .exits(1)
        .says("no object list was sent");
    rig.aws
        .on_call(move |call| (call.operation == "GetTables").then_some(fault));
    rig.once("metrics")
        .await
        .exits(1)
        .says("Glue answered for no database");
    assert_eq!(rig.checkpoint()["lastRuns"], json!({}));
}

#[tokio::test]
async fn a_dry_run_ends_quietly_when_its_reader_leaves() {
    let rig = Rig::new(Lake::generated(500, 1)).await;
    let mut command = rig.command(&["run", "--dry-run"]);
    let mut agent = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(agent.stdout.take());
    let output = agent.wait_with_output().await.unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && !log.contains("ERROR"), "{log}");
}

#[tokio::test]
async fn damage_deep_in_the_store_is_mended_within_the_run() {
    let rig = Rig::new(Lake::generated(3, 1)).await;
    rig.once("catalog").await.exits(0);
    let path = rig.path("state/lake/store.sqlite");
    let mut bytes = std::fs::read(&path).unwrap();
    let schema_page = 8192;
    bytes[4 * schema_page..].fill(0xff);
    std::fs::write(&path, bytes).unwrap();
    rig.once("catalog")
        .await
        .exits(0)
        .says("the store is damaged");
    assert_eq!(rig.listed().len(), 3);
}
