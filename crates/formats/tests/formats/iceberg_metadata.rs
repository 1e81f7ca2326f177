//! What an Iceberg metadata file alone settles.

use athena_agent_formats::{Error, iceberg};
use serde_json::{Value, json};

use crate::iceberg_writer::{METADATA, snapshot, table};
use crate::lake::{Numbers, numbers, texts};

fn settled(snapshots: &[Value], changes: Value) -> Numbers {
    numbers(table(snapshots, changes).read(METADATA).unwrap().1)
}

#[test]
fn only_a_table_without_a_snapshot_is_empty() {
    let no_history = json!({"snapshots": null, "current-snapshot-id": null});
    assert_eq!(settled(&[], no_history), (Some(0), Some(0), None));
    assert_eq!(
        settled(&[], json!({"current-snapshot-id": 9})),
        (None, None, None)
    );
    assert_eq!(
        settled(&[], json!({"format-version": 4})),
        (None, None, None)
    );
}

#[test]
fn the_oldest_and_newest_spellings_of_a_layout_are_read() {
    let schema = json!({"fields": [{"id": 3, "name": "At", "type": "timestamptz_ns"}]});
    let changes = json!({
        "schemas": null, "current-schema-id": null, "schema": schema,
        "partition-spec": [{"source-id": 3, "transform": "hour"}, {"source-id": 9, "transform": "void"}],
        "sort-orders": [{"order-id": 1, "fields": [{"source-ids": [3], "transform": "bucket[8]"}]}],
        "default-sort-order-id": 1,
        "location": "s3://lake/t",
        "properties": {"comment": "Events", "retries": 4},
    });
    let layout = table(&[], changes).read(METADATA).unwrap().0;
    assert_eq!(
        layout.columns[0].data_type.to_string(),
        "timestamp(9) with time zone"
    );
    assert_eq!(texts(&layout.partitioning), ["hour(at)"]);
    assert_eq!(texts(&layout.sort_order), ["bucket(at, 8) ASC"]);
    assert_eq!(layout.location.unwrap(), "s3://lake/t");
    assert_eq!(json!(layout.properties), json!({"retries": "4"}));
}

#[test]
fn a_long_history_does_not_grow_the_cached_table() {
    let snapshots: Vec<_> = (1..2000)
        .map(|id| snapshot(id, json!({"operation": "append"})))
        .collect();
    let table = iceberg::Table::read(&table(&snapshots, json!({})), METADATA, None).unwrap();
    assert!(postcard::to_stdvec(&table).unwrap().len() < 200);
}

#[test]
fn columns_date_from_the_first_snapshot_that_had_them() {
    // The snapshots' times are 1, 2, 3 and so on.
    for (snapshot_schemas, current, highest, expected) in [
        (json!([0, 0, 0]), 0, 0, Some(1)),
        (json!([0, 1, 1]), 1, 1, Some(2)),
        (json!([null, 0]), 0, 0, Some(2)),
        // Nothing was committed since the schema changed.
        (json!([0, 0]), 1, 1, None),
        // It went back to an earlier schema.
        (json!([0, 0]), 0, 1, None),
        (json!([1, 0, 1]), 1, 1, None),
    ] {
        let snapshots = (1..)
            .zip(snapshot_schemas.as_array().unwrap())
            .map(|(id, schema)| {
                let mut snapshot = snapshot(id, json!({"operation": "append"}));
                snapshot["schema-id"] = schema.clone();
                snapshot
            });
        let schemas = (0..=highest).map(|id| json!({"schema-id": id, "fields": []}));
        let changes = json!({"schemas": Value::from_iter(schemas), "current-schema-id": current});
        let lake = table(&Vec::from_iter(snapshots), changes);
        let since = iceberg::Table::read(&lake, METADATA, None)
            .unwrap()
            .columns_since();
        assert_eq!(
            since.map(|at| at.timestamp_millis()),
            expected,
            "{snapshot_schemas}"
        );
    }
}

#[test]
fn oversized_properties_are_refused() {
    let lake = table(&[], json!({"properties": {"a": "x".repeat(4 << 20)}}));
    assert!(matches!(lake.read(METADATA), Err(Error::TooLarge { .. })));
}
