//! What arrives when all goes well.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};

use athena_agent_model::{Constraint, ConstraintKind, Detail, Metrics, Object, ObjectKind, Tag};
use athena_agent_proto::ingest::{LineageObjectDomain, LineageReplaceMode, SqlObfuscationMode};
use athena_agent_sandbox::dotted;
use serde_json::json;

use super::*;

#[tokio::test]
async fn an_upload_has_one_id_and_one_time_and_the_vendors_batch_sizes() {
    let rig = Rig::start().await;
    let upload = rig.upload();
    let (schemas, sql) = (tables(250, column("int")), tables(101, "CREATE".to_owned()));
    let (first, second) = tokio::join!(upload.schemas(&schemas), upload.definitions(&sql));
    assert_eq!(
        (first.unwrap().accepted, second.unwrap().accepted),
        (250, 101)
    );
    let objects = tables(1001, Object::default());
    let listing = tokio::spawn(async move { upload.objects(&objects).await });
    assert_eq!(listing.await.unwrap().unwrap().accepted, 1001);

    let got = rig.backend.received();
    let batches: Vec<_> = (got
        .schemas
        .iter()
        .map(|r| (&r.upload_id, r.state_at, r.schemas.len())))
    .chain(
        got.definitions
            .iter()
            .map(|r| (&r.upload_id, r.state_at, r.sql_definitions.len())),
    )
    .chain(
        got.objects
            .iter()
            .map(|r| (&r.upload_id, r.state_at, r.objects.len())),
    )
    .collect();
    assert!(
        batches
            .iter()
            .all(|b| (b.0, b.1) == (batches[0].0, batches[0].1))
    );
    let mut sizes: Vec<_> = batches.iter().map(|batch| batch.2).collect();
    sizes.sort();
    assert_eq!(sizes, [1, 1, 50, 100, 100, 100, 1000]);
    assert_eq!(got.sign_ins, 1);
    assert!(rig.uplink.bytes_sent() > 50_000);
}

#[tokio::test]
async fn only_the_object_list_is_sent_empty() {
    let rig = Rig::start().await;
    let upload = rig.upload();
    upload.schemas(&[]).await.unwrap();
    upload.metrics(&[]).await.unwrap();
    rig.send_logs(&[]).await.unwrap();
    rig.send_lineage(Replace::Merge, &[]).await.unwrap();
    upload.objects(&[]).await.unwrap();
    assert_eq!(rig.backend.received().order, ["IngestObjectInformation"]);
}

#[tokio::test]
async fn batches_are_cut_by_bytes_and_a_record_too_large_spoils_only_itself() {
    let rig = Rig::start().await;
    let mut records = tables(20, "x".repeat(300_000));
    records[5].1 = "x".repeat(4 << 20);
    let receipt = rig.upload().definitions(&records).await.unwrap();
    assert_eq!(
        (receipt.accepted, rejected(&receipt)),
        (19, vec!["shop.t5"])
    );
    assert!(receipt.rejected[0].reason.contains("4 MiB"));
    assert!(rig.backend.received().violations.is_empty());
}

#[tokio::test]
async fn deep_nesting_is_cut_and_its_type_text_kept() {
    let rig = Rig::start().await;
    let hive = format!("{}int{}", "array<struct<a:".repeat(60), ">>".repeat(60));
    rig.upload()
        .schemas(&tables(1, column(&hive)))
        .await
        .unwrap();

    let got = rig.backend.received();
    let column = &got.schemas[0].schemas[0].columns[0];
    assert!(column.is_struct && column.is_repeated && column.ordinal_position == 1);
    let levels: Vec<_> =
        std::iter::successors(column.fields.first(), |f| f.fields.first()).collect();
    assert_eq!(levels.len(), 50);
    let rest = format!("{}integer{}", "array(row(a ".repeat(10), "))".repeat(10));
    assert_eq!(levels[49].native_type, rest);
}

#[tokio::test]
async fn a_query_log_keeps_its_context_cost_and_tables() {
    let rig = Rig::start().await;
    let mut sent = logs(2);
    sent[0].default_database = Some(table("t").parent().clone());
    sent[0].inputs = vec![TableName::new("PARTNER", "crm", "people")];
    sent[0].details = [
        ("cost", Detail::Number(1.25)),
        ("odd", Detail::Number(f64::NAN)),
    ]
    .into();
    rig.send_logs(&sent).await.unwrap();

    let got = rig.backend.received();
    let [log, unknown] = &got.query_logs[0].query_logs[..] else {
        panic!("not two logs");
    };
    assert_eq!(log.created_at.unwrap().seconds, 1_700_000_009);
    assert_eq!((&*log.status, &*log.sql_dialect), ("SUCCESS", "athena"));
    assert_eq!(
        log.sql_obfuscation_mode(),
        SqlObfuscationMode::RedactLiterals
    );
    let context = log.dwh_context.as_ref().unwrap();
    let place = (context.database(), context.schema(), context.warehouse());
    assert_eq!(place, ("AwsDataCatalog", "shop", "primary"));
    let metadata = &log.metadata.as_ref().unwrap().fields;
    assert_eq!(metadata, &[("cost".to_owned(), 1.25.into())].into());
    let inputs = &log.native_lineage.as_ref().unwrap().input_tables;
    assert_eq!(dotted(&inputs[0]), "Partner.crm.people");
    assert_eq!(unknown.native_lineage, None);
}

#[tokio::test]
async fn replacing_lineage_comes_first_and_keeps_each_objects_edges_together() {
    let rig = Rig::start().await;
    rig.send_lineage(Replace::Merge, &[fed("old", 1, "c")])
        .await
        .unwrap();
    rig.backend.received().clear();
    let views: Vec<_> = (0..1100)
        .map(|index| fed(&format!("v{index}"), 3, "c"))
        .collect();
    let shop = Replace::Database(table("t").parent().clone());
    assert_eq!(rig.send_lineage(shop, &views).await.unwrap().accepted, 1100);

    let got = rig.backend.received().clone();
    let modes: Vec<_> = got.lineage.iter().map(|r| r.replace_mode()).collect();
    use LineageReplaceMode::{Merge, ReplaceScope};
    assert_eq!(modes, [ReplaceScope, Merge, Merge]);
    let live = got.held["lake"].lineage.values().next().unwrap();
    assert_eq!(live.len(), 1100);
    assert_eq!(BTreeSet::from_iter(live.values().map(Vec::len)), [3].into());
    let edge = &got.lineage[0].edges[0];
    let domains = [&edge.upstream, &edge.downstream].map(|node| node.as_ref().unwrap().domain());
    assert_eq!(
        domains,
        [LineageObjectDomain::Table, LineageObjectDomain::View]
    );

    rig.send_lineage(Replace::Connection, &[]).await.unwrap();
    let got = rig.backend.received();
    assert!(got.held["lake"].lineage.values().all(BTreeMap::is_empty));
}

#[tokio::test]
async fn a_dry_run_prints_each_request_as_a_line() {
    let (reader, writer) = std::io::pipe().unwrap();
    let upload = Uplink::dry_run(writer).upload(&origin(), at(1_700_000_005));
    let layout = Constraint {
        kind: ConstraintKind::PartitionBy,
        columns: vec!["at".into()],
        expression: "day(at)".into(),
    };
    let metrics = Metrics {
        row_count: Some(0),
        size_bytes: Some(u64::MAX),
        updated_at: None,
        file_count: None,
    };
    let view = Object {
        kind: ObjectKind::View,
        comment: Some("Orders".into()),
        tags: vec![Tag::new("owner", "sales")],
    };
    upload.constraints(&tables(1, vec![layout])).await.unwrap();
    upload.metrics(&tables(1, metrics)).await.unwrap();
    upload.objects(&tables(1, view)).await.unwrap();
    drop(upload);

    let lines = BufReader::new(reader).lines();
    let lines: Vec<serde_json::Value> = lines.map(|line| line.unwrap().parse().unwrap()).collect();
    let fqn = json!({"instance_name": "111122223333.eu-west-1", "database_name": "AwsDataCatalog",
        "schema_name": "shop", "object_name": "t0"});
    assert_eq!(lines.len(), 3);
    assert_eq!(lines[0]["method"], "IngestTableConstraints");
    assert_eq!(lines[0]["request"]["state_at"], "2023-11-14T22:13:20Z");
    assert_eq!(
        lines[0]["request"]["table_constraints"][0]["constraints"],
        json!([{"name": "partition_by", "type": "PARTITION BY", "columns": ["at"], "expression": "day(at)"}])
    );
    assert_eq!(
        lines[1]["request"]["metrics"],
        json!([{"fqn": fqn, "row_count": "0"}])
    );
    assert_eq!(
        lines[2]["request"]["objects"],
        json!([{"fqn": fqn, "object_native_type": "VIEW", "is_view": true, "description": "Orders",
            "tags": [{"tag_name": "owner", "tag_value": "sales"}]}])
    );
}
