//! What a listing may skip: the wait for STS, and the tables that have not changed.

use std::collections::HashSet;

use athena_agent_sandbox::{Aws, Lake, hive_table, view};
use athena_agent_scraper::{Scraper, Settings, Shared};
use futures::TryStreamExt;
use serde_json::{Value, json};

use crate::{scraper, settings};

fn orders() -> Value {
    hive_table(
        "t",
        "s3://lake/d/t",
        &[("id", "bigint"), ("note", "string")],
    )
}

async fn fingerprint(aws: &Aws, settings: Settings, table: Value) -> Option<u64> {
    aws.lake().put_table("d", table);
    let scraper = Scraper::new(settings, Shared::default()).await;
    let catalog = scraper.catalogs().await.unwrap().found.remove(0);
    let database = catalog.database("d");
    let page = scraper.tables(&database).try_next().await.unwrap().unwrap();
    scraper.fingerprint(&page[0])
}

#[tokio::test]
async fn the_fingerprint_follows_each_part_of_a_table_even_if_its_times_stay() {
    let aws = Aws::start(Lake::empty()).await.unwrap();
    let unchanged = fingerprint(&aws, settings(&aws), orders()).await.unwrap();
    assert_eq!(
        fingerprint(&aws, settings(&aws), orders()).await,
        Some(unchanged)
    );

    let mut seen = HashSet::from([unchanged]);
    let descriptor = "/StorageDescriptor";
    let column = "/StorageDescriptor/Columns/0";
    let serde = "/StorageDescriptor/SerdeInfo";
    for (parent, key, value) in [
        ("", "Description", json!("x")),
        ("", "Owner", json!("x")),
        ("", "TableType", json!("GOVERNED")),
        ("", "VersionId", json!("7")),
        (
            "",
            "PartitionKeys",
            json!([{"Name": "day", "Type": "date"}]),
        ),
        ("/Parameters", "numRows", json!("3")),
        (
            descriptor,
            "Columns",
            json!([{"Name": "id", "Type": "bigint"}]),
        ),
        (descriptor, "Location", json!("s3://lake/x")),
        (descriptor, "InputFormat", json!("x")),
        (descriptor, "OutputFormat", json!("x")),
        (descriptor, "NumberOfBuckets", json!(4)),
        (descriptor, "BucketColumns", json!(["id"])),
        (
            descriptor,
            "SortColumns",
            json!([{"Column": "id", "SortOrder": 1}]),
        ),
        (column, "Name", json!("x")),
        (column, "Type", json!("int")),
        (column, "Comment", json!("x")),
        (column, "Parameters", json!({"trino_type_id": "uuid"})),
        (serde, "SerializationLibrary", json!("x")),
        (serde, "Parameters", json!({"path": "s3://lake/x"})),
    ] {
        let mut table = orders();
        table.pointer_mut(parent).unwrap()[key] = value;
        let changed = fingerprint(&aws, settings(&aws), table).await.unwrap();
        assert!(seen.insert(changed), "{parent}/{key}");
    }
    let mut with_tags = settings(&aws);
    with_tags.tag_parameters.push("team".parse().unwrap());
    assert!(seen.insert(fingerprint(&aws, with_tags, orders()).await.unwrap()));
}

#[tokio::test]
async fn a_table_that_takes_more_than_glues_entry_has_no_fingerprint() {
    let aws = Aws::start(Lake::empty()).await.unwrap();
    let of_type = |name: &str| {
        let mut table = orders();
        table["Parameters"]["table_type"] = name.into();
        table
    };
    let mut registered = orders();
    registered["StorageDescriptor"]["SchemaReference"] = json!({"SchemaVersionNumber": 1});
    let a_view = view("t", "d", "SELECT 1 a", &[("a", "int")]);
    for table in [of_type("ICEBERG"), of_type("delta"), registered, a_view] {
        assert_eq!(fingerprint(&aws, settings(&aws), table).await, None);
    }
    let mut with_tags = settings(&aws);
    with_tags.lake_formation_tags = true;
    let mut with_ddl = settings(&aws);
    with_ddl.show_create_table = true;
    for settings in [with_tags, with_ddl] {
        assert_eq!(fingerprint(&aws, settings, orders()).await, None);
    }
}

#[tokio::test]
async fn databases_that_are_listed_before_the_account_is_known_count_only_if_there_are_some() {
    let aws = Aws::start(Lake::empty()).await.unwrap();
    let early = async || scraper(&aws).await.own_databases_early().await.unwrap();
    assert!(early().await.is_none());

    aws.lake().put_table("d", orders());
    assert_eq!(early().await.unwrap()[0].name.database(), "d");
}
