//! Replaying Delta logs, as their many writers leave them.

use std::io::ErrorKind;
use std::time::Duration;

use athena_agent_formats::Error;
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{WriterProperties, WriterVersion};
use serde_json::{Value, json};

use crate::delta_writer::*;
use crate::lake::{Lake, Numbers, numbers};

fn fresh(lake: &Lake) -> Numbers {
    numbers(read(lake, None).numbers().metrics)
}

#[test]
fn deletion_vectors_are_subtracted_in_any_order_of_actions() {
    let mut lake = started();
    lake.commit(1, &[with_vector(add("a", 5), 1), remove("a")]);
    assert_eq!(fresh(&lake), (Some(4), Some(10), Some(1)));
    lake.checkpoint(1, &[with_vector(add("a", 5), 1), remove("a")]);
    lake.commit(
        2,
        &[with_vector(remove("a"), 1), with_vector(add("a", 5), 3)],
    );
    assert_eq!(fresh(&lake), (Some(2), Some(10), Some(2)));
}

#[test]
fn a_file_is_removed_however_its_path_is_spelled() {
    let mut lake = started();
    lake.commit(1, &[add("k=x/b", 1)]);
    lake.commit(2, &[remove("k%3Dx/b"), remove("s3a://lake/t/a")]);
    assert_eq!(fresh(&lake), (Some(0), Some(0), Some(2)));
}

#[test]
fn the_count_is_absent_while_a_live_file_has_none() {
    let mut lake = started();
    lake.commit(1, &[with(add("b", 1), "stats", Value::Null)]);
    assert_eq!(fresh(&lake), (None, Some(20), Some(1)));
    lake.commit(2, &[remove("b")]);
    assert_eq!(fresh(&lake).0, Some(5));
}

#[test]
fn a_commit_is_dated_by_its_own_clock_before_its_file() {
    let mut lake = started();
    let info = json!({"commitInfo": {"timestamp": 7, "inCommitTimestamp": 8}});
    lake.put(&log_url(1, "json"), lines(&[info, add("b", 1)]));
    assert_eq!(fresh(&lake).2, Some(8));
    lake.put(&log_url(2, "json"), lines(&[add("c", 1)]));
    assert_eq!(
        fresh(&lake).2,
        Some(lake.objects[&log_url(2, "json")].1 * 1000)
    );
}

#[test]
fn the_search_for_the_last_change_is_bounded_but_a_known_one_is_kept() {
    let mut lake = started();
    let first = read(&lake, None);
    let idle_until = |lake: &mut Lake, from, last| {
        (from..=last).for_each(|version| lake.commit(version, &[]));
        lake.checkpoint(last, &[add("a", 5)]);
    };
    idle_until(&mut lake, 1, 99);
    assert_eq!(fresh(&lake).2, Some(0));
    let second = read(&lake, Some(first));
    idle_until(&mut lake, 100, 250);
    assert_eq!(fresh(&lake), (Some(5), Some(10), None));
    assert!(lake.calls().0.len() < 105);
    assert_eq!(
        numbers(read(&lake, Some(second)).numbers().metrics).2,
        Some(0)
    );
}

#[test]
fn a_multi_part_checkpoint_counts_only_when_whole() {
    let mut lake = started();
    let part = |number| log_url(1, &format!("checkpoint.{number:010}.0000000002.parquet"));
    lake.commit(1, &[add("b", 2)]);
    lake.put(&part(1), parquet(&created(&[add("a", 5)])));
    lake.put(&log_url(1, "checkpoint.parquet"), "");
    assert_eq!(fresh(&lake).0, Some(7));
    let parsed = json!({"add": {"path": "b", "size": 10, "stats_parsed": {"numRecords": 2}}});
    lake.put(&part(2), parquet(&[parsed]));
    lake.clean(1);
    assert_eq!(fresh(&lake), (Some(7), Some(20), Some(1)));
}

#[test]
fn a_v2_checkpoint_brings_its_sidecars() {
    let sidecar = |path: &str| json!({"sidecar": {"path": path}});
    let whole_url = format!("{TABLE}/_delta_log/_sidecars/y.parquet");
    let actions = created(&[sidecar("x%201.parquet"), sidecar(&whole_url)]);
    for (ending, body) in [
        ("json", lines(&actions).into()),
        ("parquet", parquet(&actions)),
    ] {
        let mut lake = Lake::default();
        let name = format!("checkpoint.80a083e8-7026-4e79-81be-64bd76c43a11.{ending}");
        lake.put(&log_url(4, &name), body);
        lake.put(&whole_url, parquet(&[add("a", 5)]));
        lake.put(
            &whole_url.replace("y.", "x 1."),
            parquet(&[add("b", 2), remove("c")]),
        );
        assert_eq!(fresh(&lake), (Some(7), Some(20), None));
    }
}

#[test]
fn checkpoints_are_read_in_each_codec_and_encoding() {
    let files: Vec<_> = (0..300)
        .map(|n| add(&format!("part-{}", n * n), 2))
        .collect();
    for (version, codec, encoding) in [
        (
            WriterVersion::PARQUET_1_0,
            Compression::SNAPPY,
            Encoding::DELTA_LENGTH_BYTE_ARRAY,
        ),
        (
            WriterVersion::PARQUET_1_0,
            Compression::ZSTD(Default::default()),
            Encoding::DELTA_BYTE_ARRAY,
        ),
        (
            WriterVersion::PARQUET_2_0,
            Compression::GZIP(Default::default()),
            Encoding::DELTA_BYTE_ARRAY,
        ),
    ] {
        let properties = WriterProperties::builder()
            .set_writer_version(version)
            .set_compression(codec)
            .set_dictionary_enabled(false)
            .set_column_encoding(vec!["add".into(), "path".into()].into(), encoding);
        let mut lake = Lake::default();
        let body = parquet_with(&created(&files), properties.build());
        lake.put(&log_url(3, "checkpoint.parquet"), body);
        assert_eq!(fresh(&lake).0, Some(600));
    }
}

#[test]
fn a_stale_or_torn_hint_is_ignored() {
    let mut lake = started();
    for hint in [r#"{"version":900}"#, r#"{"vers"#] {
        lake.put(&format!("{TABLE}/_delta_log/_last_checkpoint"), hint);
        assert_eq!(fresh(&lake).0, Some(5));
    }
}

#[test]
fn a_gap_is_refused_until_a_checkpoint_covers_it() {
    let mut lake = started();
    let previous = read(&lake, None);
    lake.commit(2, &[add("c", 1)]);
    lake.now += Duration::from_hours(24);
    for previous in [None, Some(previous.clone())] {
        assert!(matches!(
            lake.read_delta(TABLE, previous.as_ref()),
            Err(Error::Malformed { .. })
        ));
    }
    lake.checkpoint(2, &[add("c", 1)]);
    assert_eq!(
        read(&lake, Some(previous)).numbers().metrics.row_count,
        Some(1)
    );
    assert!(matches!(
        Lake::default().read(TABLE),
        Err(Error::Storage(error)) if error.kind() == ErrorKind::NotFound
    ));
}

#[test]
fn an_unknown_reader_feature_costs_the_numbers_and_not_the_columns() {
    let mut lake = started();
    lake.commit(1, &[protocol(&["deletionVectors", "typeWidening-preview"])]);
    assert_eq!(fresh(&lake).0, Some(5));
    lake.commit(2, &[protocol(&["catalogManaged"])]);
    assert_eq!(fresh(&lake), (None, None, None));
    assert_eq!(read(&lake, None).layout().unwrap().columns.len(), 1);
}

#[test]
fn clustering_columns_follow_a_rename() {
    let mapped = |name: &str| {
        let physical = json!({"delta.columnMapping.physicalName": "col-1"});
        metadata(json!([{"name": name, "type": "long", "metadata": physical}]))
    };
    let configuration = r#"{"clusteringColumns":[["col-1"]]}"#;
    let domain =
        json!({"domainMetadata": {"domain": "delta.clustering", "configuration": configuration}});
    let mut lake = started();
    lake.commit(1, &[domain, mapped("Old")]);
    let previous = read(&lake, None);
    assert_eq!(previous.layout().unwrap().clustering, ["old"]);
    lake.commit(2, &[mapped("New")]);
    assert_eq!(
        read(&lake, Some(previous)).layout().unwrap().clustering,
        ["new"]
    );
}

#[test]
fn a_schema_may_come_in_a_later_commit() {
    for early in [
        json!({}),
        json!({"schemaString": null}),
        json!({"schemaString": ""}),
    ] {
        let mut lake = Lake::default();
        lake.commit(0, &[protocol(&[]), json!({"metaData": early})]);
        let first = read(&lake, None);
        assert_eq!(
            (first.layout(), first.numbers().metrics.row_count),
            (None, Some(0))
        );
        lake.commit(1, &created(&[add("a", 3)]));
        assert_eq!(read(&lake, Some(first)).layout().unwrap().columns.len(), 1);
        assert_eq!(fresh(&lake), (Some(3), Some(10), Some(1)));
    }
}

#[test]
fn a_checkpoint_part_may_hold_only_transactions() {
    let part = |number| log_url(1, &format!("checkpoint.{number:010}.0000000002.parquet"));
    for (column, rows) in [("txn", Some(5)), ("customer", None)] {
        let schema =
            format!("message m {{ optional group {column} {{ optional int64 version; }} }}");
        let mut lake = Lake::default();
        lake.put(&part(1), parquet(&created(&[add("a", 5)])));
        lake.put(
            &part(2),
            parquet_of(
                &schema,
                &[json!({column: {"version": 1}})],
                Default::default(),
            ),
        );
        assert_eq!(
            lake.read(TABLE)
                .ok()
                .and_then(|(_, metrics)| metrics.row_count),
            rows
        );
    }
}

#[test]
fn blank_actions_in_a_checkpoint_are_no_actions() {
    let blank = json!({
        "add": {"path": "", "size": 0}, "metaData": {"schemaString": ""}, "protocol": {}, "sidecar": {},
    });
    let mut lake = Lake::default();
    lake.checkpoint(1, &[add("a", 5), blank]);
    assert_eq!(fresh(&lake), (Some(5), Some(10), None));
    assert!(read(&lake, None).layout().is_some());
}

#[test]
fn properties_and_commit_info_may_be_of_any_type() {
    let properties = json!({"delta.appendOnly": true, "owner": null});
    let defined = with(
        metadata(json!([{"name": "a", "type": "long"}])),
        "configuration",
        properties,
    );
    let mut lake = started();
    lake.commit(1, &[json!({"commitInfo": "by hand"}), defined]);
    let table = read(&lake, None);
    assert_eq!(
        json!(table.layout().unwrap().properties),
        json!({"delta.appendOnly": "true"})
    );
}

#[test]
fn files_vectors_and_partitions_are_counted() {
    let defined = with(
        metadata(json!([{"name": "k", "type": "long"}])),
        "partitionColumns",
        ["k"],
    );
    let mut lake = Lake::default();
    let files = [
        add("k=1/a", 2),
        add("k=1/b", 2),
        with_vector(add("k=2/c", 2), 1),
    ];
    lake.commit(0, &[&[protocol(&[]), defined][..], &files].concat());
    let numbers = read(&lake, None).numbers();
    assert_eq!(numbers.metrics.file_count, Some(3));
    assert_eq!(
        (numbers.health.partitions, numbers.health.delete_files),
        (2, 1)
    );
    lake.commit(1, &[add("x7/d", 1)]);
    assert_eq!(read(&lake, None).numbers().health.partitions, 0);
}
