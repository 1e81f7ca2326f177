//! Broken streams and damaged files end in an error, never in a panic or a huge allocation.

use std::io::ErrorKind;

use athena_agent_formats::Error;
use parquet::basic::Encoding;
use parquet::file::properties::WriterProperties;

use crate::delta_writer::{TABLE, add, created, log_url, parquet_with};
use crate::lake::Lake;
use crate::real_writers::{captured, generated};

/// Runs `test` on each file that reading each real table opens, and then restores the file.
fn for_each_file(mut test: impl FnMut(&mut Lake, &str, &str)) {
    for (mut lake, tables) in [captured(), generated()] {
        for (location, _) in tables {
            lake.calls();
            lake.read(&location).unwrap();
            for url in lake.calls().0 {
                if let Some(original) = lake.objects.get(&url).cloned() {
                    test(&mut lake, &location, &url);
                    lake.objects.insert(url, original);
                }
            }
        }
    }
}

#[test]
fn a_failure_in_mid_stream_is_the_storages_own_error() {
    for_each_file(|lake, location, url| {
        let length = lake.objects[url].0.len() as u64;
        // Decoders take this kind for the end of the file.
        for (after, kind) in [
            (length / 2, ErrorKind::TimedOut),
            (length, ErrorKind::UnexpectedEof),
        ] {
            lake.broken = Some((url.to_owned(), after, kind));
            let Err(Error::Storage(error)) = lake.read(location) else {
                panic!("{url} broke unnoticed after {after} bytes");
            };
            assert_eq!(
                (error.kind(), &*error.to_string()),
                (kind, "the storage's own words")
            );
        }
        lake.broken = None;
    });
}

#[test]
fn damaged_bytes_never_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut refusals = 0;
    for_each_file(|lake, location, url| {
        let original = lake.objects[url].0.clone();
        for _ in 0..if url.ends_with(".parquet") { 60 } else { 8 } {
            let mut body = original.clone();
            for _ in 0..random.usize(1..4) {
                body[random.usize(..original.len())] = random.u8(..);
            }
            lake.put(url, body);
            refusals += usize::from(lake.read(location).is_err());
        }
    });
    assert!(refusals > 100);
}

fn read_checkpoint(body: Vec<u8>) -> Error {
    let mut lake = Lake::default();
    lake.put(&log_url(1, "checkpoint.parquet"), body);
    lake.read(TABLE).unwrap_err()
}

/// A checkpoint whose first page, of `add.path`, has `new` written where `old` first stands.
fn overwritten(properties: WriterProperties, old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut body = parquet_with(&created(&[add(&"x".repeat(40), 1)]), properties);
    let start = body
        .windows(old.len())
        .position(|bytes| bytes == old)
        .unwrap();
    // The page gives up the end of its text, so that later offsets hold.
    let text = body
        .windows(8)
        .position(|bytes| bytes == b"xxxxxxxx")
        .unwrap();
    body.drain(text..text + new.len() - old.len());
    body.splice(start..start + old.len(), new.iter().copied());
    body
}

#[test]
fn a_page_that_claims_gigabytes_is_refused() {
    const HUGE: &[u8] = b"\xfe\xff\xff\xff\x0f";
    // In Thrift: the page's type is `dictionary`, and its size 44; then its packed size, and 1 value.
    let size = b"\x15\x04\x15\x58";
    let values = b"\x15\x58\x4c\x15\x02";
    for (old, new) in [
        (&size[..], [b"\x15\x04\x15", HUGE].concat()),
        (&values[..], [b"\x15\x50\x4c\x15", HUGE].concat()),
    ] {
        let error = read_checkpoint(overwritten(WriterProperties::default(), old, &new));
        assert!(matches!(error, Error::TooLarge { .. }), "{error}");
    }
}

#[test]
fn a_wrong_tag_does_not_hide_the_size_of_a_page() {
    // The size is tagged as a byte.
    let old = b"\x15\x04\x15\x58";
    let new = b"\x15\x04\x13\x58";
    let error = read_checkpoint(overwritten(WriterProperties::default(), old, new));
    assert!(matches!(error, Error::Malformed { .. }), "{error}");
}

#[test]
fn a_run_of_lengths_that_claims_terabytes_is_refused() {
    let properties = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_column_encoding(
            vec!["add".into(), "path".into()].into(),
            Encoding::DELTA_LENGTH_BYTE_ARRAY,
        );
    // Blocks of 128 values in 4 parts, and a count of 1.
    let old = b"\x80\x01\x04\x01";
    let new = b"\x80\x01\x04\xff\xff\xff\xff\xff\x7f";
    let error = read_checkpoint(overwritten(properties.build(), old, new));
    assert!(matches!(error, Error::Malformed { .. }), "{error}");
}

/// In Thrift: an optional group, named `g` and with one child.
const GROUP: &[u8] = b"\x35\x02\x18\x01g\x15\x02\x00";

/// Reads a footer that holds `start` and then a list of 100,000 of `group`.
fn read_deep_schema(start: &[u8], group: &[u8]) -> Error {
    let footer = [start, b"\xfc\xa0\x8d\x06", &group.repeat(100_000), b"\x00"].concat();
    let length = (footer.len() as u32).to_le_bytes();
    read_checkpoint([b"PAR1", &footer[..], &length, b"PAR1"].concat())
}

#[test]
fn a_parquet_schema_that_would_overflow_the_stack_is_refused() {
    let error = read_deep_schema(b"\x29", GROUP);
    assert!(error.to_string().contains("levels"), "{error}");
}

#[test]
fn a_wrong_tag_does_not_hide_a_deep_schema() {
    for (start, group) in [
        // The schema is tagged as an integer.
        (&b"\x26"[..], GROUP),
        // Each count of children is tagged as a byte.
        (b"\x29", b"\x35\x02\x18\x01g\x13\x02\x00"),
        // The version is tagged as text, which covers the start of the schema.
        (b"\x18\x05\x19", GROUP),
    ] {
        let error = read_deep_schema(start, group);
        assert!(matches!(error, Error::Malformed { .. }), "{error}");
    }
}

#[test]
fn an_avro_block_that_claims_too_much_is_refused() {
    for_each_file(|lake, location, url| {
        if url.ends_with(".avro") {
            // The header ends in the marker that ends each block. After it: 1 record, in 256 MiB.
            let body = &lake.objects[url].0;
            let marker = &body[body.len() - 16..];
            let header = body.windows(16).position(|bytes| bytes == marker).unwrap() + 16;
            lake.put(url, [&body[..header], b"\x02\x80\x80\x80\x80\x02"].concat());
            let error = lake.read(location).unwrap_err();
            assert!(
                matches!(&error, Error::TooLarge { file, .. } if file == url),
                "{error}"
            );
        }
    });
}
