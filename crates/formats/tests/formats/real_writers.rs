//! Tables written by Trino, PyIceberg and delta-rs, against those engines' own answers.

use athena_agent_formats::{Layout, iceberg};
use serde_json::{Value, json};

use crate::lake::{Lake, json_file, numbers, texts};

/// A lake, and each table's location and expected values.
pub type Sample = (Lake, Vec<(String, Value)>);

/// The sandbox's capture.
pub fn captured() -> Sample {
    let glue = json_file("../sandbox/data/glue.json");
    let expected = json_file("../sandbox/data/expected.json");
    let mut tables = Vec::new();
    for database in glue["databases"].as_array().unwrap() {
        for table in database["Tables"].as_array().unwrap() {
            let table = &table["Table"];
            let name = [&database["Database"]["Name"], &table["Name"]];
            let expected = &expected[name.map(|part| part.as_str().unwrap()).join(".")];
            let location = match expected["format"].as_str() {
                Some("iceberg") => &table["Parameters"]["metadata_location"],
                Some("delta") => &table["StorageDescriptor"]["SerdeInfo"]["Parameters"]["path"],
                _ => continue,
            };
            tables.push((location.as_str().unwrap().to_owned(), expected.clone()));
        }
    }
    (
        Lake::from_json(&json_file("../sandbox/data/s3.json")),
        tables,
    )
}

/// What `fixtures/generate.py` wrote.
pub fn generated() -> Sample {
    let bundle = json_file("tests/fixtures/tables.json");
    let tables = bundle["tables"].as_object().unwrap().values();
    let tables = tables.map(|table| (table["location"].as_str().unwrap().into(), table.clone()));
    (Lake::from_json(&bundle["objects"]), tables.collect())
}

fn assert_agrees(lake: &Lake, location: &str, expected: &Value) -> Layout {
    let (layout, metrics) = lake.read(location).unwrap();
    let list = |key: &str| expected[key].as_array().cloned().unwrap_or_default();
    assert_eq!(
        json!([
            numbers(metrics),
            layout.comment,
            texts(&layout.partitioning)
        ]),
        json!([
            [
                expected["row_count"],
                expected["size_bytes"],
                expected["data_changed_at"]
            ],
            expected["comment"],
            list("partitioning"),
        ]),
        "{location}"
    );
    assert_eq!(json!(texts(&layout.sort_order)), json!(list("sort_order")));
    layout
}

#[test]
fn the_captured_lake_reads_as_trino_reads_it() {
    let (lake, tables) = captured();
    assert_eq!(tables.len(), 15);
    for (location, expected) in tables {
        let columns = assert_agrees(&lake, &location, &expected).columns;
        let columns = columns.iter().map(|column| {
            let data_type = column.data_type.to_string();
            json!({"name": column.name, "type": data_type, "comment": column.comment})
        });
        assert_eq!(columns.collect::<Value>(), expected["columns"]);
    }
}

#[test]
fn generated_tables_read_as_their_writers_read_them() {
    let (lake, tables) = generated();
    assert_eq!(tables.len(), 7);
    for (location, expected) in tables {
        let columns = assert_agrees(&lake, &location, &expected).columns;
        let names: Value = columns.into_iter().map(|column| column.name).collect();
        assert_eq!(names, expected["names"]);
    }
}

#[test]
fn an_iceberg_table_without_deletes_costs_its_metadata_file_and_manifest_list() {
    let (lake, tables) = captured();
    for (location, expected) in tables
        .iter()
        .filter(|(_, table)| table["format"] == "iceberg")
    {
        let table = iceberg::Table::read(&lake, location, None).unwrap();
        assert_eq!(lake.calls(), (vec![location.clone()], 0));
        let numbers = table.measure(&lake).unwrap();
        let details = &expected["details"];
        assert_eq!(json!(numbers.metrics.file_count), details["data_files"]);
        assert_eq!(json!(numbers.health.delete_files), details["delete_files"]);
        assert_eq!(
            lake.calls().0.len() > 1,
            details["delete_files"] != 0,
            "{location}"
        );
    }
}

#[test]
fn manifests_give_what_a_summary_without_totals_does_not() {
    for (mut lake, tables) in [captured(), generated()] {
        for (location, expected) in tables {
            let Some((body, _)) = lake.objects.get_mut(&location) else {
                continue;
            };
            if let Ok(json) = str::from_utf8(body) {
                *body = json.replace("\"total-", "\"other-").into();
                let (rows, size, _) = numbers(lake.read(&location).unwrap().1);
                let expected = json!([expected["row_count"], expected["size_bytes"]]);
                assert_eq!(json!([rows, size]), expected, "{location}");
            }
        }
    }
}
