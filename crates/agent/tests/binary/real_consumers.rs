//! The demo lake's events in data-rentgen, and its archive in Trino.

use std::collections::{BTreeMap, BTreeSet};

use athena_agent_sandbox::{Consumer, Lake};
use chrono::DateTime;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::destinations::{rows_in_s3, shop_with};
use crate::engines::{client, glue, moto_url, new_bucket, s3_put, text, trino, url_from};
use crate::rig::Rig;

const ALL: &str = "catalog,metrics,query-logs";
const MANUAL: &str = include_str!("../../../../docs/archive.md");

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// Every column flow that data-rentgen's API gives, as `DATASET.COLUMN` of its source and its target.
async fn rentgen_flows(url: &str) -> BTreeSet<(String, String)> {
    let json = async |request| serde_json::from_str::<Value>(&text(request).await).unwrap();
    let login = [("username", "test"), ("password", "test")];
    let token = json(client().post(format!("{url}/v1/auth/token")).form(&login)).await;
    let get = |path: String| {
        client()
            .get(format!("{url}/v1/{path}"))
            .bearer_auth(string(&token["access_token"]))
    };
    let datasets = json(get(
        "datasets?page_size=50&location_type=awsathena".to_owned()
    ))
    .await;
    assert_eq!(datasets["meta"]["has_next"], false);
    let mut flows = BTreeSet::new();
    for dataset in items(&datasets["items"]) {
        let graph = json(get(format!(
            "datasets/lineage?start_node_id={}&since=2017-01-01T00:00:00Z&direction=UPSTREAM&granularity=DATASET&include_column_lineage=true",
            string(&dataset["id"])
        )))
        .await;
        let name = |end: &Value| string(&graph["nodes"]["datasets"][string(&end["id"])]["name"]);
        for edge in items(&graph["relations"]["direct_column_lineage"]) {
            for (column, sources) in edge["fields"].as_object().unwrap() {
                for source in items(sources) {
                    let from = format!("{}.{}", name(&edge["from"]), string(&source["field"]));
                    flows.insert((from, format!("{}.{column}", name(&edge["to"]))));
                }
            }
        }
    }
    flows
}

#[tokio::test]
#[ignore = "needs data-rentgen: run .ci/engines"]
async fn data_rentgen_gives_back_the_column_lineage() {
    let url = url_from("RENTGEN_URL");
    let witness = Consumer::start().await.unwrap();
    let rig = shop_with(json!({
        "rentgen": {"openlineage": {"url": url, "endpoint": "v1/openlineage"}},
        "witness": {"openlineage": {"url": witness.url()}},
    }))
    .await;
    // A refused event would make it exit with 3.
    rig.once(ALL).await.exits(0);

    let flows = rentgen_flows(&url).await;
    println!(
        "{} events, {} column flows",
        witness.events().len(),
        flows.len()
    );
    assert_eq!(flows, witness.column_flows());
    // From the lake's own SQL: an INSERT, a CREATE TABLE AS, and dbt's MERGE through a short-lived table.
    for (from, to) in [
        (
            "shop_raw.order_exports.export_date",
            "shop.orders.ordered_at",
        ),
        ("shop_raw.product_feed.title", "shop.products.name"),
        ("shop_raw.product_feed.fetched_at", "shop.prices.valid_from"),
    ] {
        let flow = (
            format!("AwsDataCatalog.{from}"),
            format!("AwsDataCatalog.{to}"),
        );
        assert!(flows.contains(&flow), "{flow:?} is not in {flows:#?}");
    }
}

/// The Glue table that Athena makes of one printed statement. Trino does not speak Hive's DDL.
fn glue_table(statement: &str) -> Value {
    let quoted_after = |start: &str| {
        statement
            .split_once(start)
            .unwrap()
            .1
            .split('\'')
            .next()
            .unwrap()
    };
    let column = |line: &str| {
        let (name, data_type) = line.strip_prefix("  `")?.split_once("` ")?;
        Some(json!({"Name": name, "Type": data_type.trim_end_matches(',').replace('`', "")}))
    };
    let property = |line| {
        let (key, value) = str::strip_prefix(line, "  '")?.split_once("' = '")?;
        Some((key, value.trim_end_matches([',', '\''])))
    };
    json!({
        "Name": statement.split('`').nth(3).unwrap(),
        "TableType": "EXTERNAL_TABLE",
        "Parameters": statement.lines().filter_map(property).collect::<BTreeMap<_, _>>(),
        "PartitionKeys": [{"Name": "day", "Type": "string"}],
        "StorageDescriptor": {
            "Columns": statement.lines().filter_map(column).collect_vec(),
            "Location": quoted_after("LOCATION '"),
            "InputFormat": "org.apache.hadoop.mapred.TextInputFormat",
            "OutputFormat": "org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat",
            "NumberOfBuckets": -1,
            "SerdeInfo": {"SerializationLibrary": quoted_after("SERDE '")},
        },
    })
}

#[tokio::test]
#[ignore = "needs Trino and moto: run .ci/engines"]
async fn trino_reads_the_archive_and_runs_the_manuals_queries() {
    let mut rig = shop_with(Value::Null).await;
    let bucket = new_bucket().await;
    let archive = format!("s3://{bucket}/athena");
    rig.config["destinations"] = json!({"archive": {"files": {"url": archive}}});
    rig.once(ALL).await.exits(0);
    {
        let mut lake = rig.aws.lake();
        lake.change_shop();
        let mut table = lake.table("shop_raw", "order_exports").unwrap();
        let columns = table["StorageDescriptor"]["Columns"]
            .as_array_mut()
            .unwrap();
        columns.push(json!({"Name": "coupon", "Type": "string"}));
        lake.put_table("shop_raw", table);
    }
    rig.once(ALL).await.exits(0);

    // The agent has one S3 endpoint, and the lake's own files are in the sandbox.
    let urls = rig.aws.lake().object_urls(&archive);
    for url in urls {
        let content = rig.aws.lake().object(&url).unwrap();
        s3_put(url.trim_start_matches("s3://"), content).await;
    }
    glue(
        "CreateDatabase",
        json!({"DatabaseInput": {"Name": "athena_archive"}}),
    )
    .await;
    let ddl = rig.execute(&["files-ddl"]).await.exits(0).stdout;
    for statement in ddl.split_terminator(";\n").skip(1) {
        let table = json!({"DatabaseName": "athena_archive", "TableInput": glue_table(statement)});
        glue("CreateTable", table).await;
    }
    let run = async |sql: &str| trino("archive", "athena_archive", sql).await;

    // Trino reads every field of every row as it was written.
    for kind in ["tables", "metrics", "lineage", "changes", "queries"] {
        let written = rows_in_s3(&rig, &archive, kind);
        let fields = written[0].as_object().unwrap().keys();
        let fields = fields.map(|field| format!("\"{field}\"")).join(", ");
        let read = run(&format!("SELECT {fields} FROM {kind} WHERE day >= CAST(current_date - INTERVAL '9' DAY AS varchar)")).await;
        let sorted = |rows: Vec<Value>| rows.iter().map(Value::to_string).sorted().collect_vec();
        assert_eq!(
            sorted(read),
            sorted(written.iter().map(as_trino_shows).collect()),
            "{kind}"
        );
    }

    let blocks = MANUAL.split("```sql\n").skip(1);
    let queries = blocks.filter_map(|it| it.split("```").next()).collect_vec();
    let mut results = Vec::new();
    for query in &queries {
        results.push(run(query).await);
    }
    let [months, statements, unread, growth, flows] = results.try_into().unwrap();
    let counted: u64 = months.iter().map(|row| row[2].as_u64().unwrap()).sum();
    assert_eq!(counted as usize, rig.aws.lake().query_ids().len());
    assert!(
        string(&statements[0][0]).contains("clickstream"),
        "{statements:?}"
    );
    let unread = unread.iter().map(|row| string(&row[1])).collect_vec();
    assert!(
        !unread.is_empty() && !unread.contains(&"clickstream"),
        "{unread:?}"
    );
    // Both were dropped at the time 2, and one has had numbers since.
    let metrics = r#"(VALUES ('c', 'a', 'd', 'gone', 9, 1, 1), ('c', 'a', 'd', 'remade', 9, 3, 3))
        AS m (connection, catalog, database, "table", size_bytes, archived_at, changed_at)"#;
    let changes = r#"(VALUES ('c', 'a', 'd', 'gone', 'table_dropped', 2), ('c', 'a', 'd', 'remade', 'table_dropped', 2))
        AS c (connection, catalog, database, "table", kind, "at")"#;
    let after_drops = queries[2]
        .replace("athena_archive.metrics", metrics)
        .replace("athena_archive.changes", changes);
    assert_eq!(run(&after_drops).await, [json!(["d", "remade", 9])]);
    assert_eq!(growth.last().unwrap()[2], 75);
    assert!(
        flows.contains(&json!([
            "valid_from",
            "shop_raw",
            "product_feed",
            "fetched_at"
        ])),
        "{flows:?}"
    );
}

/// Trino gives a row or struct as a list, and a time without its `T` and `Z`.
fn as_trino_shows(value: &Value) -> Value {
    match value {
        Value::Object(fields) => fields.values().map(as_trino_shows).collect(),
        Value::Array(items) => items.iter().map(as_trino_shows).collect(),
        Value::String(text) if DateTime::parse_from_rfc3339(text).is_ok() => {
            json!(text.replace('T', " ").replace('Z', ""))
        }
        other => other.clone(),
    }
}

#[tokio::test]
#[ignore = "needs moto: run .ci/engines"]
async fn check_tells_a_bucket_that_exists_from_one_that_does_not() {
    let mut rig = Rig::new(Lake::empty()).await;
    rig.env.insert("AWS_ENDPOINT_URL_S3".into(), moto_url());
    for (bucket, verdict) in [
        (new_bucket().await, "ok  "),
        ("no-such-bucket".to_owned(), "FAIL"),
    ] {
        rig.config["destinations"] =
            json!({"archive": {"files": {"url": format!("s3://{bucket}")}}});
        // The second finds the object that the first wrote.
        for _ in 0..2 {
            rig.execute(&["check"])
                .await
                .says(&format!("{verdict} destination archive"));
        }
    }
}
