//! A snapshot's summary is believed only where its manifest list confirms it.

use apache_avro::Codec;
use athena_agent_formats::iceberg::Table;
use athena_agent_formats::{Error, Numbers};
use athena_agent_model::Reason;
use serde_json::{Value, json};

use crate::iceberg_writer::*;
use crate::lake::Lake;

/// Two files of 100 rows and 10 bytes, and `more`, under a summary with `changes`.
fn lake(changes: Value, more: Option<Entry>) -> Lake {
    let mut summary = json!({
        "operation": "append", "added-data-files": "2", "total-records": "200",
        "total-files-size": "20", "total-data-files": "2", "total-delete-files": "0",
    });
    for (key, value) in changes.as_object().unwrap() {
        summary[key] = value.clone();
    }
    let entries: Vec<_> = [data("a", 1), data("b", 1)]
        .into_iter()
        .chain(more)
        .collect();
    lake_with(&[snapshot(5, summary)], &entries)
}

fn measure(lake: &Lake) -> Result<Numbers, Error> {
    let table = Table::read(lake, METADATA, None)?;
    lake.calls();
    table.measure(lake)
}

fn totals(lake: &Lake) -> [Option<u64>; 3] {
    let metrics = measure(lake).unwrap().metrics;
    [metrics.row_count, metrics.size_bytes, metrics.file_count]
}

#[test]
fn a_true_summary_costs_one_read() {
    let lake = lake(json!({}), None);
    assert_eq!(totals(&lake), [200, 20, 2].map(Some));
    assert_eq!(lake.calls().0, ["s3://lake/t/list.avro"]);
}

#[test]
fn a_false_summary_gives_way_to_the_manifests() {
    for changes in [
        json!({"total-records": "9", "total-files-size": "7"}),
        json!({"total-data-files": "1", "total-files-size": "7"}),
        json!({"total-records": "-5"}),
        json!({"total-files-size": "0"}),
        json!({"total-files-size": null}),
        json!({"total-delete-files": "1", "total-files-size": "30"}),
    ] {
        assert_eq!(
            totals(&lake(changes.clone(), None)),
            [200, 20, 2].map(Some),
            "{changes}"
        );
    }
}

#[test]
fn delete_files_that_a_summary_leaves_out_are_found() {
    assert_eq!(
        totals(&lake(json!({}), Some(positions("a", 5, 7)))),
        [193, 20, 2].map(Some)
    );
}

#[test]
fn a_count_that_deletes_leave_open_says_so() {
    let numbers = measure(&lake(json!({}), Some(equality(5)))).unwrap();
    assert_eq!(
        numbers.absences.by_number().map(|(_, reason)| reason),
        [Some(Reason::DeleteFiles), None, None]
    );
    let health = numbers.health;
    assert_eq!(
        (health.delete_files, health.snapshots, health.partitions),
        (1, 1, 1)
    );
}

#[test]
fn manifests_are_read_in_each_codec() {
    for codec in [
        Codec::Deflate(Default::default()),
        Codec::Snappy,
        Codec::Zstandard(Default::default()),
    ] {
        let mut lake = lake(json!({"total-records": null}), None);
        lake.put(
            "s3://lake/t/0.avro",
            manifest(&[&data("a", 1), &data("b", 1)], codec),
        );
        assert_eq!(totals(&lake), [200, 20, 2].map(Some));
    }
}
