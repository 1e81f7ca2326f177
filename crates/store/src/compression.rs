//! Compresses records, each by itself, so that any one can be read alone.

use std::cell::RefCell;

use lz4_flex::block::{compress_with_dict, decompress_into_with_dict};

/// Shorter records do not shrink enough to pay for the time.
const MIN_LZ4_BYTES: usize = 64;
/// zstd compresses better, but builds tables for each record. Below this, they take most of its time.
const MIN_ZSTD_BYTES: usize = 4096;
/// A damaged zstd frame could claim any size.
const MAX_BYTES: u64 = 1 << 28;

/// The first byte says how the rest is written.
const PLAIN: u8 = 0;
const ZSTD: u8 = 1;
const LZ4: u8 = 2;

/// Text that most tables' DDL and tags have. Stored records refer to it, so it can never change.
const DICTIONARY: &[u8] = b"\
    ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe'
STORED AS INPUTFORMAT 'org.apache.hadoop.mapred.TextInputFormat'
OUTPUTFORMAT 'org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat'
TBLPROPERTIES (
  'classification' = 'parquet'
)CREATE EXTERNAL TABLE `` timestamp,
  `` string,
  `` bigint
)
PARTITIONED BY (
ROW FORMAT SERDE 'org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe'
STORED AS INPUTFORMAT 'org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat'
OUTPUTFORMAT 'org.apache.hadoop.hive.ql.io.parquet.MapredParquetOutputFormat'
LOCATION 's3://\x0eclassification\x07parquet\x06format\x07parquet\x08location";

thread_local! {
    // Making a context takes longer than compressing a record with it.
    static COMPRESSOR: RefCell<zstd::bulk::Compressor<'static>> = RefCell::new(zstd::bulk::Compressor::new(1).unwrap_or_default());
    static DECOMPRESSOR: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
}

pub(crate) fn compress(plain: &[u8]) -> Vec<u8> {
    compress_with(plain, lz4_flex::block::compress)
}

/// As [`compress`], for the parts of a table. Other records gain nothing by the dictionary.
pub(crate) fn compress_table(plain: &[u8]) -> Vec<u8> {
    compress_with(plain, |plain| compress_with_dict(plain, DICTIONARY))
}

fn compress_with(plain: &[u8], lz4: fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let compressed = match plain.len() {
        ..MIN_LZ4_BYTES => None,
        MIN_LZ4_BYTES..MIN_ZSTD_BYTES => Some((LZ4, lz4(plain))),
        _ => COMPRESSOR
            .with_borrow_mut(|compressor| compressor.compress(plain).ok())
            .map(|frame| (ZSTD, frame)),
    };
    match compressed.filter(|(_, bytes)| bytes.len() < plain.len()) {
        Some((method, bytes)) => [&[method], bytes.as_slice()].concat(),
        None => [&[PLAIN], plain].concat(),
    }
}

/// `None` if the bytes are not from [`compress`].
pub(crate) fn decompress(stored: &[u8]) -> Option<Vec<u8>> {
    match stored.split_first()? {
        (&PLAIN, plain) => Some(plain.to_vec()),
        (&LZ4, block) => {
            let mut plain = [0; MIN_ZSTD_BYTES];
            let size = decompress_into_with_dict(block, &mut plain, DICTIONARY).ok()?;
            Some(plain[..size].to_vec())
        }
        (&ZSTD, frame) => {
            let size = zstd::zstd_safe::get_frame_content_size(frame).ok()??;
            let size = usize::try_from(size.min(MAX_BYTES)).ok()?;
            DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress(frame, size).ok())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_dictionary_is_the_one_that_stored_records_refer_to() {
        assert_eq!(crate::digest(DICTIONARY), 2_931_355_727_051_398_672);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_record_of_any_size_reads_back(size in 0..2 * MIN_ZSTD_BYTES, start in 0..DICTIONARY.len()) {
            let plain: Vec<_> = DICTIONARY.iter().cycle().skip(start).take(size).copied().collect();
            for stored in [compress(&plain), compress_table(&plain)] {
                prop_assert_eq!(decompress(&stored), Some(plain.clone()));
            }
        }

        #[test]
        fn a_damaged_block_is_refused_or_stays_small(block in prop::collection::vec(any::<u8>(), 0..300)) {
            let read = decompress(&[&[LZ4], block.as_slice()].concat());
            prop_assert!(read.is_none_or(|plain| plain.len() <= MIN_ZSTD_BYTES));
        }
    }
}
