//! Tables whose columns are in the Glue Schema Registry, and the time from which columns hold.

use athena_agent_model::Time;
use athena_agent_sandbox::{Aws, AwsFault, Lake, hive_table};
use athena_agent_scraper::{Description, TableMetadata};
use futures::TryStreamExt;
use serde_json::{Value, json};

use crate::scraper;

/// Registers a version of `events` with these columns, and gives its id.
fn register(aws: &Aws, columns: &[&str]) -> String {
    let fields = columns
        .iter()
        .map(|name| json!({"name": name, "type": "long"}));
    let schema = json!({"type": "record", "name": "Event", "fields": Value::from_iter(fields)});
    aws.lake()
        .register_schema("events", "AVRO", &schema.to_string())
}

/// Makes `d.t`, which is partitioned by `day`.
fn refer_to(aws: &Aws, reference: Value) {
    let mut table = hive_table("t", "s3://lake/d/t", &[]);
    table["PartitionKeys"] = json!([{"Name": "day", "Type": "date"}]);
    table["StorageDescriptor"]["SchemaReference"] = reference;
    aws.lake().put_table("d", table);
}

async fn describe(aws: &Aws, previous: Option<TableMetadata>) -> Description {
    let scraper = scraper(aws).await;
    let catalog = scraper.catalogs().await.unwrap().found.remove(0);
    let database = scraper.databases(&catalog).await.unwrap().remove(0);
    let mut page = scraper.tables(&database).try_next().await.unwrap().unwrap();
    scraper.describe(page.remove(0), previous).await
}

fn names(description: &Description) -> Vec<&str> {
    let columns = description.table.columns.iter();
    columns.map(|column| column.name.as_str()).collect()
}

#[tokio::test]
async fn a_version_is_read_once_unless_the_table_follows_the_latest() {
    let aws = Aws::start(Lake::empty()).await.unwrap();
    let id = register(&aws, &["day", "a"]);
    register(&aws, &["a", "b"]);
    let schema = json!({"RegistryName": "default-registry", "SchemaName": "events"});
    let mut metadata = None;
    for (reference, columns, calls) in [
        (
            json!({"SchemaVersionId": id, "SchemaVersionNumber": 1}),
            &["a", "day"][..],
            1,
        ),
        (
            json!({"SchemaId": schema, "SchemaVersionNumber": 2}),
            &["a", "b", "day"],
            1,
        ),
        (json!({"SchemaId": schema}), &["a", "b", "day"], 2),
    ] {
        refer_to(&aws, reference);
        aws.reset_calls();
        for _ in 0..2 {
            let described = describe(&aws, metadata.take()).await;
            assert_eq!(names(&described), columns);
            assert!(described.table.sql.unwrap().contains("`a` bigint"));
            assert_eq!(described.columns_since.is_some(), calls == 1);
            metadata = Some(described.facts);
        }
        assert_eq!(aws.count("GetSchemaVersion"), calls);
    }
}

#[tokio::test]
async fn a_denial_keeps_the_columns_of_the_same_version_only_and_costs_no_numbers() {
    let aws = Aws::start(Lake::empty()).await.unwrap();
    let id = register(&aws, &["a"]);
    refer_to(
        &aws,
        json!({"SchemaId": {"RegistryName": "default-registry", "SchemaName": "events"}}),
    );
    let first = describe(&aws, None).await;
    aws.on_call(|call| (call.operation == "GetSchemaVersion").then_some(AwsFault::Denied));
    let same = describe(&aws, Some(first.facts)).await;
    assert_eq!(names(&same), ["a", "day"]);

    refer_to(&aws, json!({"SchemaVersionId": id}));
    let other = describe(&aws, Some(same.facts)).await;
    assert_eq!(names(&other), ["day"]);
    assert!(other.is_degraded);
    assert!(
        other.problems[0]
            .to_string()
            .contains("grant `glue:GetSchemaVersion`")
    );
    let scraper = scraper(&aws).await;
    let measured = scraper.measure(&other.table.name, &other.facts, None).await;
    assert_eq!(measured.unwrap().metrics.row_count, Some(0));
}

#[tokio::test]
async fn a_schema_that_gives_no_columns_is_reported() {
    let aws = Aws::start(Lake::empty()).await.unwrap();
    for (format, cause) in [
        ("PROTOBUF", "only Avro and JSON"),
        ("JSON", "not valid JSON"),
    ] {
        let id = aws.lake().register_schema(format, format, "message A {}");
        refer_to(&aws, json!({"SchemaVersionId": id}));
        let problem = describe(&aws, None).await.problems.remove(0).to_string();
        assert!(
            problem.contains(cause) && problem.contains("d.t"),
            "{problem}"
        );
    }
}

#[tokio::test]
async fn commits_do_not_move_the_time_from_which_columns_hold() {
    let at = |seconds: i64| Time::from_timestamp(1_760_000_000 + seconds, 0).unwrap();
    for append in [Lake::append_iceberg, Lake::append_delta] {
        let mut lake = Lake::empty();
        append(&mut lake, "d", "t", 1, 1, at(1));
        append(&mut lake, "d", "t", 1, 1, at(500));
        let aws = Aws::start(lake).await.unwrap();
        assert_eq!(describe(&aws, None).await.columns_since, Some(at(1)));

        // The same files are registered anew.
        let mut table = aws.lake().table("d", "t").unwrap();
        table["CreateTime"] = json!(at(300).timestamp());
        aws.lake().put_table("d", table);
        assert_eq!(describe(&aws, None).await.columns_since, Some(at(300)));
    }
}
