//! A read stays within its allowance, or says that it needs more.

use std::sync::atomic::Ordering;

use apache_avro::Codec;
use athena_agent_formats::{Allowance, Error};
use parquet::file::properties::WriterProperties;
use serde_json::json;

use crate::delta_writer::*;
use crate::iceberg_writer::{METADATA, data, lake_with, manifest, snapshot, table};
use crate::lake::Lake;

const MIB: usize = 1 << 20;

/// A checkpoint of 300 files, in which the field `padded` takes 12 MB.
fn large_checkpoint(padded: &str) -> Lake {
    let text = json!({"numRecords": 2, "minValues": "x".repeat(40_000)}).to_string();
    let files: Vec<_> = (0..300)
        .map(|n| with(add(&n.to_string(), 2), padded, &*text))
        .collect();
    let properties = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_compression(parquet::basic::Compression::UNCOMPRESSED)
        .set_write_batch_size(8);
    let mut lake = Lake::default();
    lake.put(
        &log_url(1, "checkpoint.parquet"),
        parquet_with(&created(&files), properties.build()),
    );
    lake
}

#[test]
fn a_checkpoints_other_columns_are_not_downloaded() {
    let mut lake = large_checkpoint("tags");
    lake.allowance = Allowance::new(2 * MIB);
    assert_eq!(lake.read(TABLE).unwrap().1.row_count, Some(600));
    assert!(lake.bytes_by_range.load(Ordering::Relaxed) < MIB as u64);
}

#[test]
fn a_column_larger_than_the_allowance_is_streamed() {
    let mut lake = large_checkpoint("stats");
    lake.allowance = Allowance::new(10 * MIB);
    assert_eq!(lake.read(TABLE).unwrap().1.row_count, Some(600));
    lake.allowance = Allowance::new(MIB);
    assert!(matches!(lake.read(TABLE), Err(Error::NeedsMemory { .. })));
}

#[test]
fn a_checkpoint_past_the_limit_is_refused_by_its_listed_size() {
    let mut lake = Lake::default();
    // Zeroed memory is not touched, so this takes none.
    lake.put(&log_url(1, "checkpoint.parquet"), vec![0; 513 * MIB]);
    assert!(matches!(lake.read(TABLE), Err(Error::TooLarge { .. })));
    assert!(!lake.calls().0.iter().any(|url| url.ends_with(".parquet")));
}

#[test]
fn many_files_take_memory_and_the_cache_but_no_room_in_the_table() {
    let files: Vec<_> = (0..10_000).map(|n| add(&n.to_string(), 1)).collect();
    let mut lake = started();
    lake.commit(1, &files);
    lake.allowance = Allowance::new(MIB / 4);
    assert!(matches!(lake.read(TABLE), Err(Error::NeedsMemory { .. })));

    lake.allowance = Allowance::new(MIB);
    let first = read(&lake, None);
    assert!(postcard::to_stdvec(&first).unwrap().len() < 250);
    lake.commit(2, &[remove("9999"), remove("a")]);
    assert_eq!(
        read(&lake, Some(first)).numbers().metrics.row_count,
        Some(9999)
    );
    assert_eq!(lake.calls().0, [log_url(2, "json")]);
}

#[test]
fn a_large_value_in_a_metadata_file_is_claimed_as_it_is_read() {
    let mut lake = table(&[], json!({"location": "x".repeat(MIB)}));
    lake.allowance = Allowance::new(MIB);
    let Err(Error::NeedsMemory { needed, .. }) = lake.read(METADATA) else {
        panic!("it was read");
    };
    assert!(needed < MIB + MIB / 8);
}

#[test]
fn a_compressed_manifest_is_streamed() {
    let entries: Vec<_> = (0..50).map(|n| data(&format!("{n:020000}"), 1)).collect();
    let mut lake = lake_with(&[snapshot(1, json!({}))], &entries);
    let body = manifest(
        &Vec::from_iter(&entries),
        Codec::Deflate(Default::default()),
    );
    lake.put("s3://lake/t/0.avro", body);
    lake.allowance = Allowance::new(MIB / 8);
    assert_eq!(lake.read(METADATA).unwrap().1.row_count, Some(5000));
}

#[test]
fn a_cancelled_read_stops() {
    let lake = started();
    lake.allowance.cancel();
    assert!(matches!(lake.read(TABLE), Err(Error::Storage(_))));
}
