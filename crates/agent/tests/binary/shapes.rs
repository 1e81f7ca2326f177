//! The many shapes that Glue holds, and other catalogs.

use std::collections::BTreeMap;

use athena_agent_sandbox::{AwsFault, Lake, hive_table};
use serde_json::{Value, json};

use crate::rig::Rig;

fn lake_of(tables: impl IntoIterator<Item = Value>) -> Lake {
    let mut lake = Lake::empty();
    tables
        .into_iter()
        .for_each(|table| lake.put_table("odd", table));
    lake
}

fn columns(rig: &Rig, name: &str) -> Vec<String> {
    let schema = rig
        .catalog()
        .schemas
        .remove(name)
        .unwrap_or_else(|| panic!("no schema of {name}"));
    schema
        .columns
        .iter()
        .map(|column| format!("{} {}", column.name, column.native_type))
        .collect()
}

fn tags(rig: &Rig, name: &str) -> BTreeMap<String, String> {
    let object = rig.catalog().objects.unwrap().remove(name).unwrap();
    object
        .tags
        .into_iter()
        .map(|tag| (tag.tag_name, tag.tag_value))
        .collect()
}

#[tokio::test]
async fn each_odd_table_keeps_what_can_be_read() {
    let deep = format!("{}int{}", "struct<a:".repeat(120), ">".repeat(120));
    let spark_schema =
        r#"{"type":"struct","fields":[{"name":"day","type":"date"},{"name":"N","type":"long"}]}"#;
    let rig = Rig::new(lake_of([
        json!({"Name": "bare"}),
        json!({"Name": "untyped", "ViewOriginalText": "SELECT 1"}),
        hive_table("cut", "s3://lake/cut", &[("a", "struct<a:array<"), ("B", "INT")]),
        hive_table("deep", "s3://lake/deep", &[("a", &deep)]),
        json!({
            "Name": "spark",
            "StorageDescriptor": {"Columns": [{"Name": "col", "Type": "array<string>"}]},
            "PartitionKeys": [{"Name": "day", "Type": "date"}],
            "Parameters": {"spark.sql.sources.provider": "parquet", "spark.sql.sources.schema": spark_schema},
        }),
        json!({"Name": "torn_view", "TableType": "VIRTUAL_VIEW", "ViewOriginalText": "/* Presto View: !! */",
               "StorageDescriptor": {"Columns": [{"Name": "a", "Type": "string"}]}}),
        json!({"Name": "dialects", "IsMultiDialectView": true, "ViewDefinition": {"Representations": [
            {"Dialect": "SPARK", "ViewOriginalText": "SELECT `a`"}, {"Dialect": "ATHENA", "ViewOriginalText": "SELECT a"}]}}),
        json!({"Name": "kept", "IsMaterializedView": true, "ViewOriginalText": "SELECT 1 AS a"}),
        json!({"Name": "lost", "Parameters": {"table_type": "iceberg", "metadata_location": "s3://lake/lost.metadata.json"},
               "StorageDescriptor": {"Columns": [{"Name": "id", "Type": "int"},
                   {"Name": "fax", "Type": "int", "Parameters": {"iceberg.field.current": "false"}}]}}),
    ]))
    .await;
    rig.once("catalog,metrics")
        .await
        .exits(3)
        .says("odd.torn_view")
        .says("odd.lost");
    let (sent, of) = (rig.catalog(), |name: &str| {
        format!("AwsDataCatalog.odd.{name}")
    });
    assert_eq!(rig.listed().len(), 9);
    assert_eq!(
        columns(&rig, &of("cut")),
        ["a struct<a:array<", "b integer"]
    );
    assert_eq!(columns(&rig, &of("spark")), ["n bigint", "day date"]);
    assert_eq!(columns(&rig, &of("torn_view")), ["a varchar"]);
    assert_eq!(columns(&rig, &of("lost")), ["id integer"]);
    assert_eq!(columns(&rig, &of("deep"))[0].matches("row(").count(), 120);
    assert_eq!(sent.definitions[&of("dialects")].sql, "SELECT a");
    assert_eq!(sent.definitions[&of("untyped")].sql, "SELECT ?");
    assert!(!sent.schemas.contains_key(&of("bare")) && !sent.definitions.contains_key(&of("lost")));
    assert!(sent.objects.as_ref().unwrap()[&of("kept")].is_view);
    assert!(
        !sent.definitions.contains_key(&of("cut")),
        "Athena would not accept it"
    );
    assert!(!rig.metrics().contains_key("odd.lost"));
}

#[tokio::test]
async fn ddl_and_tags_keep_text_as_text_and_secrets_at_home() {
    let mut table = hive_table(
        "it`s",
        "s3://lake/t/",
        &[("a", "struct<b:string>"), ("c", "int")],
    );
    table["Owner"] = json!("etl");
    table["PartitionKeys"] = json!([{"Name": "day", "Type": "date", "Comment": "the 'day'\n"}]);
    table["Parameters"] = json!({"team": "red", "jdbc.password": "hunter2", "numRows": "5", "recordCount": "4", "comment": "a\\b"});
    table["StorageDescriptor"] = json!({
        "Columns": table["StorageDescriptor"]["Columns"], "Location": "s3://lake/t/", "InputFormat": "in", "OutputFormat": "out",
        "NumberOfBuckets": 4, "BucketColumns": ["c"], "SortColumns": [{"Column": "c", "SortOrder": 0}],
        "SerdeInfo": {"SerializationLibrary": "JsonSerDe", "Parameters": {"url": "https://u:hunter2@host"}},
    });
    let mut lake = lake_of([table]);
    lake.glue_catalog("123456789012")
        .tag("odd", "it`s", None, "tier", "gold");
    lake.glue_catalog("123456789012")
        .tag("odd", "it`s", Some("c"), "pii", "yes");
    let mut rig = Rig::new(lake).await;
    rig.connection()["catalog"] =
        json!({"tag_parameters": ["team", "jdbc.*"], "lake_formation_tags": true});
    rig.once("catalog").await.exits(0);

    let (sent, name) = (rig.catalog(), "AwsDataCatalog.odd.it`s");
    let ddl = r"CREATE EXTERNAL TABLE `odd`.`it``s` (
  `a` struct<`b`:string>,
  `c` int
)
COMMENT 'a\\b'
PARTITIONED BY (
  `day` date COMMENT 'the \'day\'\n'
)
CLUSTERED BY (`c`) INTO 4 BUCKETS
ROW FORMAT SERDE 'JsonSerDe'
WITH SERDEPROPERTIES (
  'url' = '***'
)
STORED AS INPUTFORMAT 'in'
OUTPUTFORMAT 'out'
LOCATION 's3://lake/t/'
TBLPROPERTIES (
  'jdbc.password' = '***',
  'team' = '***'
)";
    assert_eq!(sent.definitions[name].sql, ddl);
    let expected = json!({"estimated_row_count": "4", "format": "json", "jdbc.password": "***", "lf:tier": "gold",
                          "location": "s3://lake/t/", "owner": "etl", "team": "red"});
    assert_eq!(json!(tags(&rig, name)), expected);
    assert_eq!(sent.schemas[name].columns[1].tags[0].tag_name, "lf:pii");
    let layout = sent.constraints[name]
        .constraints
        .iter()
        .map(|one| format!("{} {}", one.r#type, one.expression));
    assert_eq!(
        layout.collect::<Vec<_>>(),
        [
            "PARTITION BY day",
            "CLUSTER BY c INTO 4 BUCKETS",
            "SORTING KEY c DESC"
        ]
    );
}

#[tokio::test]
async fn iceberg_and_delta_get_the_ddl_that_athena_takes_for_them() {
    let rig = Rig::new(Lake::shop()).await;
    rig.once("catalog").await.exits(0);
    let ddl = |name: &str| {
        rig.catalog().definitions[&format!("AwsDataCatalog.{name}")]
            .sql
            .clone()
    };
    let (orders, spend) = (ddl("shop.orders"), ddl("marketing-ops.ad_spend"));
    assert!(
        orders.starts_with(
            "CREATE TABLE `shop`.`orders` (\n  `order_id` bigint COMMENT 'Order number',"
        ),
        "{orders}"
    );
    assert!(
        orders.contains(
            "PARTITIONED BY (day(`ordered_at`), bucket(4, `customer_id`), truncate(2, `postcode`))"
        ),
        "{orders}"
    );
    assert!(orders.contains("'table_type' = 'ICEBERG'"), "{orders}");
    assert!(
        spend.starts_with("CREATE EXTERNAL TABLE `marketing-ops`.`ad_spend`\nLOCATION 's3://"),
        "{spend}"
    );
}

#[tokio::test]
async fn resource_links_are_read_under_their_own_names_unless_their_target_is_excluded() {
    let link = |name: &str, account: &str, database: &str, table: &str| json!({"Name": name, "TargetTable": {"CatalogId": account, "DatabaseName": database, "Name": table}});
    let mut lake = lake_of([
        link("fares", "222222222222", "theirs", "t"),
        link("dead", "222222222222", "theirs", "gone"),
        link("pay", "123456789012", "hr", "pay"),
        json!({"Name": "pay_too", "TargetTable": {"DatabaseName": "hr", "Name": "pay"}}),
    ]);
    lake.put_table(
        "hr",
        hive_table("pay", "s3://lake/pay", &[("salary", "int")]),
    );
    lake.glue_catalog("222222222222").put_table(
        "theirs",
        hive_table("t", "s3://theirs/t", &[("fare", "double")]),
    );
    lake.put_data_file("s3://theirs/t/a", 70, chrono::Utc::now());
    lake.put_database(json!({"Name": "shared", "TargetDatabase": {"CatalogId": "222222222222", "DatabaseName": "theirs"}}));
    let mut rig = Rig::new(lake).await;
    rig.connection()["athena"]["scope"] = json!({"exclude": [{"schema": "hr"}]});
    rig.once("catalog,metrics").await.exits(3).says("odd.dead");
    assert_eq!(
        Vec::from_iter(rig.listed()),
        ["odd.dead", "odd.fares", "shared.t"]
    );
    for name in ["odd.fares", "shared.t"] {
        assert_eq!(
            columns(&rig, &format!("AwsDataCatalog.{name}")),
            ["fare double"]
        );
        assert_eq!(rig.metrics()[name].size_bytes, Some(70));
    }
}

fn four_catalogs() -> Lake {
    let table = || hive_table("t", "s3://lake/t", &[("a", "int")]);
    let mut lake = lake_of([table()]);
    lake.register_glue_catalog("Partner", "222222222222")
        .put_table("p", table());
    lake.glue_catalog("123456789012:s3tablescatalog/bucket")
        .put_table("s", table());
    lake.lambda_catalog("dynamo").put_table("l", table());
    lake
}

#[tokio::test]
async fn other_catalogs_are_named_or_discovered() {
    let mut rig = Rig::new(four_catalogs()).await;
    rig.connection()["athena"]["catalog"] = json!("Partner");
    rig.once("catalog").await.exits(0);
    assert_eq!(
        Vec::from_iter(rig.catalog().schemas.into_keys()),
        ["Partner.p.t"]
    );

    rig.connection()["athena"]["catalog"] = json!(["*"]);
    rig.once("catalog,metrics").await.exits(0);
    let all = [
        "AwsDataCatalog.odd.t",
        "dynamo.l.t",
        "partner.p.t",
        "s3tablescatalog/bucket.s.t",
    ];
    assert_eq!(Vec::from_iter(rig.catalog().schemas.into_keys()), all);
    assert_eq!(columns(&rig, "dynamo.l.t"), ["a integer"]);

    rig.aws.on_call(|call| {
        ["ListDataCatalogs", "GetCatalogs"]
            .contains(&&*call.operation)
            .then_some(AwsFault::Denied)
    });
    rig.once("catalog")
        .await
        .exits(3)
        .says("athena:ListDataCatalogs");
    assert_eq!(
        rig.listed().len(),
        4,
        "catalogs that cannot be found are not gone"
    );
}
