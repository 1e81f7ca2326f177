//! Metrics and query logs when all goes well, and what a dry run prints.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};

use athena_agent_engine::delivery::Destination;
use athena_agent_model::{
    Client, ClientName, Constraint, ConstraintKind, Dbt, LineagePrecision, Metrics, Object,
    ObjectKind, QueryDetails, QueryError, Tag, Timings,
};
use serde_json::{Value, json};

use super::*;
use crate::synq::Hello;

fn rows(count: u64) -> Metrics {
    Metrics {
        row_count: Some(count),
        ..Metrics::default()
    }
}

/// What a dry run prints of these topics, after its `Hello`.
async fn dry_run(mut rig: Rig, topics: &[Topic]) -> Vec<Value> {
    let (reader, writer) = std::io::pipe().unwrap();
    rig.synq = Synq::dry_run(writer);
    let hello = Hello {
        name: "agent".into(),
        version: "1.2.3".into(),
        build_time: String::new(),
        connections: Vec::new(),
    };
    rig.synq.print_hello(hello).await.unwrap();
    for &topic in topics {
        rig.deliver(topic).await.unwrap();
    }
    drop(rig);
    let lines = BufReader::new(reader).lines();
    lines.map(|line| line.unwrap().parse().unwrap()).collect()
}

#[tokio::test]
async fn its_position_is_keyed_by_the_ingest_endpoint() {
    let mut settings = settings(&Backend::start().await.unwrap());
    settings.ingest_endpoint = "http://127.0.0.1:1".parse().ok();
    assert_eq!(direct(settings).info().key(), "synq http://127.0.0.1:1");
}

#[tokio::test]
async fn the_metrics_of_one_collection_share_an_upload_and_leave_out_tables_without_numbers() {
    let rig = Rig::start().await;
    let tables = tables(3);
    rig.list(&tables);
    let mut delivery = rig.delivery();
    delivery.collected_at = at(1_700_000_005);
    rig.measure(
        &tables[2..],
        Metrics {
            file_count: Some(1),
            ..Metrics::default()
        },
    );
    for table in tables[..2].chunks(1) {
        rig.measure(table, rows(0));
        delivery.run_topic(Topic::Metrics).await.unwrap();
    }
    rig.measure(&tables[..1], rows(1));
    rig.deliver(Topic::Metrics).await.unwrap();

    let got = rig.take_received();
    let [first, second, later] = &got.metrics[..] else {
        panic!("not three requests");
    };
    assert_eq!(
        (&first.upload_id, first.state_at),
        (&second.upload_id, second.state_at)
    );
    assert_eq!(first.state_at.unwrap().seconds, 1_700_000_000);
    assert_ne!(first.upload_id, later.upload_id);
    assert_eq!(got.held["lake"].metrics.len(), 2);
    assert!(rig.synq.bytes_sent() > 300);
}

#[tokio::test]
async fn nothing_new_makes_no_call() {
    let rig = Rig::start().await;
    rig.put_lineage(&[]);
    for &topic in rig.synq.info().topics {
        rig.deliver(topic).await.unwrap();
    }
    assert_eq!(rig.take_received().sign_ins, 0);
}

#[tokio::test]
async fn a_backlog_of_queries_arrives_once_in_batches_with_their_own_ids() {
    let rig = Rig::start().await;
    assert_eq!(rig.send_queries(2100).await.unwrap().records, 2100);
    assert_eq!(rig.counts_of(Topic::Queries).await, (0, 0));
    let got = rig.take_received();
    let logs = got
        .query_logs
        .iter()
        .flat_map(|request| &request.query_logs);
    assert_eq!(
        BTreeSet::from_iter(logs.map(|log| &log.query_id)).len(),
        2100
    );
}

#[tokio::test]
async fn a_query_log_has_its_context_tables_and_metadata_and_no_exact_hash() {
    let rig = Rig::start().await;
    let mut sent = queries(2);
    let query = &mut sent[0];
    query.id = "q".into();
    query.started_at = at(1_700_000_000);
    query.finished_at = at(1_700_000_009);
    query.scanned_bytes = 7;
    query.cost_usd = Some(1.25);
    query.principal.role = Some("analyst".into());
    query.principal.user = Some("user-1".into());
    query.statement.default_database = Some(table("t").parent().clone());
    query.statement.inputs = vec![TableName::new("PARTNER", "crm", "people")];
    query.statement.precision = Some(LineagePrecision::Tables);
    query.statement.client = Some(Client {
        name: ClientName::Dbt,
        dashboard: Some("42".into()),
        dbt: Some(Dbt {
            node_id: Some("model.shop.orders".into()),
            resource_type: Some("model".into()),
            version: Some("1.9.0".into()),
        }),
    });
    query.details = QueryDetails {
        statement_type: Some("DML".into()),
        timings: Timings {
            total_ms: Some(9000),
            ..Timings::default()
        },
        dpu_count: Some(f64::NAN),
        error: Some(QueryError {
            name: Some("COLUMN_NOT_FOUND".into()),
            category: Some(2),
            number: Some(1006),
        }),
        is_reused: true,
        is_own: true,
        is_duckdb: false,
        exact_hash: Some(123_456_789),
    };
    rig.add_queries(&sent);

    let lines = dry_run(rig, &[Topic::Queries]).await;
    let logs = &lines[1]["request"]["query_logs"];
    let instance = "111122223333.eu-west-1";
    assert_eq!(
        logs[0],
        json!({
            "connection_id": "lake", "query_id": "q", "created_at": "2023-11-14T22:13:29Z",
            "started_at": "2023-11-14T22:13:20Z", "finished_at": "2023-11-14T22:13:29Z",
            "sql": "SELECT ?", "sql_dialect": "athena", "query_type": "SELECT", "status": "SUCCESS",
            "dwh_context": {"instance": instance, "database": "AwsDataCatalog", "schema": "shop",
                "warehouse": "primary", "user": "user-1", "role": "analyst"},
            "sql_obfuscation_mode": "SQL_OBFUSCATION_MODE_REDACT_LITERALS",
            "metadata": {
                "workgroup": "primary", "statement_type": "DML", "data_scanned_bytes": 7.0,
                "estimated_cost_usd": 1.25, "total_execution_time_ms": 9000.0, "reused_result": true,
                "error_code": "COLUMN_NOT_FOUND", "error_category": 2.0, "error_type": 1006.0,
                "dbt_node_id": "model.shop.orders", "dbt_resource_type": "model", "dbt_version": "1.9.0",
                "agent_query": true, "lineage_precision": "tables", "client": "dbt", "dashboard_id": "42",
            },
            "native_lineage": {"input_tables": [{"instance_name": instance, "database_name": "Partner",
                "schema_name": "crm", "object_name": "people"}]},
        })
    );
    assert_eq!(
        logs[1]["metadata"],
        json!({"workgroup": "primary", "data_scanned_bytes": 0.0})
    );
    assert_eq!(logs[1].get("native_lineage"), None);
}

#[tokio::test]
async fn a_dry_run_prints_each_request_as_a_line() {
    let rig = Rig::start().await;
    let mut tables = tables(1);
    tables[0].constraints = vec![Constraint {
        kind: ConstraintKind::PartitionBy,
        columns: vec!["at".into()],
        expression: "day(at)".into(),
    }];
    tables[0].object = Object {
        kind: ObjectKind::View,
        comment: Some("Orders".into()),
        tags: vec![Tag::new("owner", "sales")],
    };
    rig.list(&tables);
    rig.end_listing(|status| status.listed_at = Some(at(1_700_000_005)));
    rig.measure(
        &tables,
        Metrics {
            size_bytes: Some(u64::MAX),
            ..rows(0)
        },
    );

    let lines = dry_run(rig, &[Topic::Catalog, Topic::Metrics]).await;
    let [hello, _, _, constraints, objects, metrics] = &lines[..] else {
        panic!("not six lines");
    };
    let fqn = json!({"instance_name": "111122223333.eu-west-1", "database_name": "AwsDataCatalog",
        "schema_name": "shop", "object_name": "t0"});
    assert_eq!(
        *hello,
        json!({"method": "Connect", "request": {"hello": {"name": "agent", "build_version": "1.2.3"}}})
    );
    assert_eq!(constraints["method"], "IngestTableConstraints");
    assert_eq!(constraints["request"]["state_at"], "2023-11-14T22:13:20Z");
    assert_eq!(
        constraints["request"]["table_constraints"][0]["constraints"],
        json!([{"name": "partition_by", "type": "PARTITION BY", "columns": ["at"], "expression": "day(at)"}])
    );
    assert_eq!(
        objects["request"]["objects"],
        json!([{"fqn": fqn, "object_native_type": "VIEW", "is_view": true, "description": "Orders",
            "tags": [{"tag_name": "owner", "tag_value": "sales"}]}])
    );
    assert_eq!(
        metrics["request"]["metrics"],
        json!([{"fqn": fqn, "row_count": "0"}])
    );
}
