//! Row counts from manifests, with the deletes that PyIceberg cannot write.

use apache_avro::Codec;
use athena_agent_formats::{Error, iceberg};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::iceberg_writer::*;
use crate::lake::{Lake, numbers, seeded};

/// A table of five commits by Trino, of which only the third removed a data file.
fn lake(entries: &[Entry]) -> Lake {
    let snapshots = [1, 2, 3, 4, 5].map(|id| {
        let count = if id == 3 {
            "deleted-data-files"
        } else {
            "added-delete-files"
        };
        snapshot(
            id,
            json!({"operation": "overwrite", count: "1", "trino_query_id": "q"}),
        )
    });
    lake_with(&snapshots, entries)
}

/// The rows of two data files, `a` and `b` of commit 2, less `deletes`. The size is always known.
#[track_caller]
fn assert_rows(deletes: impl IntoIterator<Item = Entry>, rows: Option<u64>) {
    let files = [data("a", 2), data("b", 2), data("gone", 1).removed()];
    let entries: Vec<_> = files.into_iter().chain(deletes).collect();
    let metrics = lake(&entries).read(METADATA).unwrap().1;
    assert_eq!(numbers(metrics), (rows, Some(20), Some(5)));
}

#[test]
fn position_deletes_count_only_against_live_files_that_are_no_newer() {
    assert_rows([positions("a", 2, 7), positions("b", 5, 3)], Some(190));
    assert_rows([positions("gone", 4, 7), positions("a", 1, 3)], Some(200));
    assert_rows([positions("a", 4, 7).removed()], Some(200));
    assert_rows(
        [Entry::new(1, 2, 7).with("referenced_data_file", "a")],
        Some(193),
    );
}

#[test]
fn position_deletes_that_are_seen_to_overlap_give_no_count() {
    let two = |rows, first, last| {
        [
            positions("a", 4, 5).between(0, 9),
            positions("a", 5, rows).between(first, last),
        ]
    };
    assert_rows(two(5, 1, 8), Some(190));
    assert_rows(two(6, 1, 8), None);
    assert_rows(two(2, 9, 50), None);
    assert_rows([positions("a", 4, 60), positions("a", 5, 60)], None);
}

/// The rows of the data files `a` and `b` less `deletes`, where commits 4 and 5 have these summaries.
fn rows_after(summaries: [&Value; 2], deletes: impl IntoIterator<Item = Entry>) -> Option<u64> {
    let snapshots = [
        snapshot(4, summaries[0].clone()),
        snapshot(5, summaries[1].clone()),
    ];
    let entries: Vec<_> = [data("a", 2), data("b", 2)]
        .into_iter()
        .chain(deletes)
        .collect();
    lake_with(&snapshots, &entries)
        .read(METADATA)
        .unwrap()
        .1
        .row_count
}

fn spark_delete() -> Value {
    json!({"operation": "delete", "added-delete-files": "1", "spark.app.id": "x"})
}

fn trino_delete() -> Value {
    json!({"operation": "delete", "added-delete-files": "1", "trino_query_id": "q"})
}

/// Two delete files whose positions interleave, so that they may or may not share a row.
fn interleaved() -> [Entry; 2] {
    [
        positions("a", 4, 5).between(0, 50),
        positions("a", 5, 5).between(1, 60),
    ]
}

#[test]
fn deletes_that_may_have_raced_give_no_count() {
    let spark_merge = json!({
        "operation": "overwrite", "added-delete-files": "1", "added-data-files": "1", "spark.app.id": "x",
    });
    let unknown_merge =
        json!({"operation": "overwrite", "added-delete-files": "1", "added-data-files": "1"});
    for (first, second, rows) in [
        (spark_delete(), spark_delete(), None),
        (trino_delete(), spark_delete(), None),
        (trino_delete(), unknown_merge, None),
        (trino_delete(), json!({"operation": "delete"}), None),
        (spark_delete(), trino_delete(), Some(190)),
        (spark_delete(), spark_merge, Some(190)),
    ] {
        assert_eq!(
            rows_after([&first, &second], interleaved()),
            rows,
            "{first} {second}"
        );
    }
}

#[test]
fn racing_deletes_count_where_they_cannot_share_a_row() {
    let rows = |deletes: [Entry; 2]| rows_after([&spark_delete(), &spark_delete()], deletes);
    assert_eq!(
        rows([positions("a", 4, 5), positions("b", 5, 5)]),
        Some(190)
    );
    assert_eq!(
        rows([
            positions("a", 4, 5).between(0, 9),
            positions("a", 5, 5).between(10, 20)
        ]),
        Some(190)
    );
    assert_eq!(
        rows([spanning("a", "b", 4, 5), positions("gone", 5, 5)]),
        Some(195)
    );
    assert_eq!(rows([positions("a", 4, 5), positions("a", 5, 5)]), None);
    assert_eq!(
        rows([spanning("a", "b", 4, 5), spanning("a", "b", 5, 5)]),
        None
    );
    assert_eq!(rows([spanning("a", "b", 4, 5), positions("a", 5, 5)]), None);
    assert_eq!(rows([positions("a", 4, 5), spanning("a", "b", 5, 5)]), None);
}

#[test]
fn a_writer_is_known_after_its_snapshots_expire() {
    let append = json!({"operation": "append", "added-data-files": "1"});
    let expired = |deletes: [Entry; 2]| {
        let entries: Vec<_> = deletes.into_iter().chain([data("a", 2)]).collect();
        lake_with(&[snapshot(6, append.clone())], &entries)
    };
    let rows = |lake: Lake, previous| {
        let table = iceberg::Table::read(&lake, METADATA, previous).unwrap();
        table.measure(&lake).unwrap().metrics.row_count
    };
    assert_eq!(rows(expired(interleaved()), None), None);

    let name = "s3://lake/t/data/20260304_050607_00018_cy38v-5b6f0c1a.parquet";
    let named = interleaved().map(|entry| entry.with("file_path", name));
    assert_eq!(rows(expired(named), None), Some(90));

    let earlier = table(&[4, 5].map(|id| snapshot(id, trino_delete())), json!({}));
    let earlier = iceberg::Table::read(&earlier, METADATA, None).unwrap();
    assert_eq!(rows(expired(interleaved()), Some(&earlier)), Some(90));
}

#[test]
fn a_deletion_vector_supersedes_position_deletes() {
    assert_rows(
        [
            positions("a", 4, 7),
            vector("a", 5, 9),
            vector("gone", 2, 1),
        ],
        Some(191),
    );
    assert_rows([vector("a", 4, 7), vector("a", 5, 9)], None);
    assert_rows([spanning("a", "b", 4, 7), vector("a", 5, 9)], None);
    assert_rows(
        [
            spanning("a", "b", 4, 7),
            vector("a", 5, 9),
            vector("b", 5, 1),
        ],
        Some(190),
    );
}

#[test]
fn deletes_with_no_single_target_count_only_while_no_data_file_has_gone() {
    assert_rows([spanning("a", "b", 4, 7), Entry::new(1, 5, 2)], Some(191));
    assert_rows([spanning("a", "b", 3, 7)], None);
    assert_rows([spanning("a", "b", 4, 201)], None);
    assert_rows([spanning("a", "b", 1, 7)], Some(200));
    assert_rows([spanning("a", "b", 3, 7).on_day(Some(2))], Some(200));
}

#[test]
fn a_commit_that_changed_nothing_removed_no_data_file() {
    for (size, rows) in [("20", Some(93)), ("30", None)] {
        let summaries = [
            json!({"operation": "delete", "added-delete-files": "1", "total-records": "100", "total-files-size": "20"}),
            json!({"operation": "delete", "total-records": "100", "total-files-size": size}),
        ];
        let snapshots: Vec<_> = (4..)
            .zip(summaries)
            .map(|(id, summary)| snapshot(id, summary))
            .collect();
        let entries = [data("a", 2), spanning("a", "b", 4, 7)];
        let metrics = lake_with(&snapshots, &entries).read(METADATA).unwrap().1;
        assert_eq!(metrics.row_count, rows);
    }
}

#[test]
fn equality_deletes_leave_a_count_only_where_they_dangle() {
    assert_rows([equality(5)], None);
    assert_rows([equality(3).on_day(None)], None);
    assert_rows([equality(2), equality(2).on_day(None)], Some(200));
    assert_rows([equality(5).on_day(Some(2))], Some(200));
}

#[test]
fn a_manifest_that_lacks_listed_files_is_refused() {
    let mut lake = lake(&[data("a", 2), data("b", 2)]);
    lake.put(
        "s3://lake/t/0.avro",
        manifest(&[&data("a", 2)], Codec::Null),
    );
    assert!(matches!(lake.read(METADATA), Err(Error::Malformed { .. })));
}

#[test]
fn version_1_needs_neither_summary_nor_manifest_list() {
    let bare = json!({"snapshot-id": 1, "timestamp-ms": 1, "manifests": ["s3://lake/t/0.avro"]});
    let mut lake = table(&[bare], json!({"format-version": 1}));
    // Iceberg leaves such letters in a partition field's name.
    let mut body = manifest(&[&data("a", 0)], Codec::Null);
    let name = body.windows(3).position(|bytes| bytes == b"day").unwrap();
    body[name..name + 3].copy_from_slice("dí".as_bytes());
    lake.put("s3://lake/t/0.avro", body);
    assert_eq!(
        numbers(lake.read(METADATA).unwrap().1),
        (Some(100), Some(10), None)
    );
}

proptest! {
    #![proptest_config(seeded(48))]

    /// Each file's rows are dealt to its three delete files, or stay.
    #[test]
    fn disjoint_deletes_give_the_exact_count(
        files in prop::collection::vec((any::<bool>(), prop::collection::vec(0..4i64, 0..100)), 0..5),
    ) {
        let mut entries = Vec::new();
        let mut rows = 0;
        for (index, (is_live, fates)) in files.iter().enumerate() {
            let path = index.to_string();
            entries.push(if *is_live { data(&path, 1) } else { data(&path, 1).removed() });
            for fate in 1..4 {
                let dealt: Vec<_> = (0..).zip(fates).filter(|(_, to)| **to == fate).map(|(at, _)| at).collect();
                if let (Some(first), Some(last)) = (dealt.first(), dealt.last()) {
                    entries.push(positions(&path, fate, dealt.len() as u64).between(*first, *last));
                }
            }
            rows += u64::from(*is_live) * (100 - fates.iter().filter(|fate| **fate > 0).count() as u64);
        }
        prop_assert_eq!(lake(&entries).read(METADATA).unwrap().1.row_count, Some(rows));
    }
}
