//! Row counts from the footers of pyarrow's files, of built ones and of damaged ones.

use std::fs;

use athena_agent_formats::footer::{Error, FileFormat, Footer, MAX_FOOTER_BYTES};
use fastrand::Rng;

const ZSTD: u64 = 5;

struct Fixture {
    name: String,
    format: FileFormat,
    bytes: Vec<u8>,
    rows: u64,
}

fn fixtures() -> Vec<Fixture> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/footers");
    let mut fixtures = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_name().unwrap().to_str().unwrap().to_owned();
        let (stem, format) = match name.rsplit_once('.') {
            Some((stem, "parquet")) => (stem, FileFormat::Parquet),
            Some((stem, "orc")) => (stem, FileFormat::Orc),
            _ => continue,
        };
        fixtures.push(Fixture {
            rows: stem.rsplit('-').next().unwrap().parse().unwrap(),
            bytes: fs::read(&path).unwrap(),
            name,
            format,
        });
    }
    fixtures.sort_by(|a, b| a.name.cmp(&b.name));
    assert_eq!(fixtures.len(), 10);
    fixtures
}

/// Reads the shortest tail that is allowed, and then the one that the parser asks for.
fn count(format: FileFormat, file: &[u8]) -> Result<u64, Error> {
    let parse = |start| format.parse_footer(&file[start..], file.len() as u64);
    let footer = match parse(file.len().saturating_sub(256))? {
        Footer::NeedsTail(length) => parse(file.len() - length as usize)?,
        rows => rows,
    };
    match footer {
        Footer::Rows(rows) => Ok(rows),
        Footer::NeedsTail(_) => panic!("it asked for a third read"),
    }
}

fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}

fn parquet(total: i64, groups: &[i64]) -> Vec<u8> {
    let zigzag = |number: i64| varint(((number << 1) ^ (number >> 63)) as u64);
    // A schema of one empty element, and the header of `num_rows`.
    let mut metadata = vec![0x29, 0x1c, 0, 0x16];
    metadata.extend(zigzag(total));
    metadata.extend([0x19, 0xfc]);
    metadata.extend(varint(groups.len() as u64));
    for rows in groups {
        metadata.extend([&[0x36][..], &zigzag(*rows), &[0]].concat());
    }
    metadata.push(0);
    let length = (metadata.len() as u32).to_le_bytes();
    [&b"PAR1"[..], &metadata, &length, b"PAR1"].concat()
}

fn integer_field(number: u64, value: u64) -> Vec<u8> {
    [varint(number << 3), varint(value)].concat()
}

fn bytes_field(number: u64, value: &[u8]) -> Vec<u8> {
    [&varint(number << 3 | 2), &varint(value.len() as u64), value].concat()
}

fn orc_footer(total: u64, stripes: &[u64]) -> Vec<u8> {
    let stripes = stripes
        .iter()
        .flat_map(|rows| bytes_field(3, &integer_field(5, *rows)));
    let root_type = bytes_field(4, &integer_field(1, 12));
    [stripes.collect(), root_type, integer_field(6, total)].concat()
}

fn orc(footer: &[u8], compression: u64) -> Vec<u8> {
    let postscript = [
        integer_field(1, footer.len() as u64),
        integer_field(2, compression),
        bytes_field(8000, b"ORC"),
    ]
    .concat();
    [b"ORC", footer, &postscript, &[postscript.len() as u8]].concat()
}

fn chunk(bytes: &[u8], is_compressed: bool) -> Vec<u8> {
    let body = match is_compressed {
        true => zstd::bulk::compress(bytes, 1).unwrap(),
        false => bytes.to_vec(),
    };
    let header = (body.len() as u32) << 1 | u32::from(!is_compressed);
    [&header.to_le_bytes()[..3], &body].concat()
}

#[test]
fn files_from_pyarrow_give_the_rows_that_were_written() {
    for file in fixtures() {
        assert_eq!(
            count(file.format, &file.bytes),
            Ok(file.rows),
            "{}",
            file.name
        );
    }
}

#[test]
fn a_file_that_is_cut_short_or_in_another_format_gives_no_count() {
    for file in fixtures() {
        let other = match file.format {
            FileFormat::Parquet => FileFormat::Orc,
            FileFormat::Orc => FileFormat::Parquet,
        };
        assert_eq!(count(other, &file.bytes), Err(Error::NotInFormat));
        for length in 1..file.bytes.len() {
            let counted = count(file.format, &file.bytes[..length]);
            assert!(counted.is_err(), "{} at {length}", file.name);
        }
        assert_eq!(count(file.format, &[]), Ok(0));
    }
}

#[test]
fn one_damaged_byte_never_gives_a_wrong_count() {
    let mut random = Rng::with_seed(1);
    for file in fixtures() {
        for _ in 0..500 {
            let mut bytes = file.bytes.clone();
            let at = random.usize(bytes.len().saturating_sub(600)..bytes.len());
            bytes[at] = random.u8(..);
            let rows = count(file.format, &bytes).unwrap_or(file.rows);
            assert_eq!(rows, file.rows, "{} at {at}", file.name);
        }
    }
}

#[test]
fn the_total_must_be_the_sum_of_the_parts() {
    let count_parquet = |total, groups| count(FileFormat::Parquet, &parquet(total, groups));
    assert_eq!(count_parquet(5, &[2, 3]), Ok(5));
    assert_eq!(count_parquet(0, &[2, 3]), Err(Error::Inconsistent));
    assert_eq!(count_parquet(5, &[]), Err(Error::Inconsistent));
    assert_eq!(count_parquet(5, &[7, -2]), Err(Error::Damaged));
    assert_eq!(
        count_parquet(0, &[i64::MAX, i64::MAX, 2]),
        Err(Error::Damaged)
    );

    let count_orc = |total, stripes| count(FileFormat::Orc, &orc(&orc_footer(total, stripes), 0));
    assert_eq!(count_orc(5, &[2, 3]), Ok(5));
    assert_eq!(count_orc(0, &[2, 3]), Err(Error::Inconsistent));
    assert_eq!(count_orc(1, &[u64::MAX, 2]), Err(Error::Damaged));
    assert_eq!(count_orc(u64::MAX, &[u64::MAX]), Err(Error::Damaged));
}

#[test]
fn an_orc_footer_may_be_cut_into_chunks_anywhere() {
    let mut random = Rng::with_seed(2);
    for _ in 0..200 {
        let stripes: Vec<u64> = (0..random.usize(..60))
            .map(|_| random.u64(..1 << 40))
            .collect();
        let total = stripes.iter().sum();
        let footer = orc_footer(total, &stripes);
        let chunks = footer.chunks(random.usize(1..50));
        let chunks: Vec<u8> = chunks.flat_map(|part| chunk(part, random.bool())).collect();
        assert_eq!(count(FileFormat::Orc, &orc(&chunks, ZSTD)), Ok(total));
    }
}

#[test]
fn encrypted_footers_and_lzo_are_refused_by_name() {
    let encrypted = b"PARE........\x08\0\0\0PARE";
    assert_eq!(count(FileFormat::Parquet, encrypted), Err(Error::Encrypted));
    let lzo = orc(&chunk(&orc_footer(1, &[1]), false), 3);
    assert_eq!(
        count(FileFormat::Orc, &lzo),
        Err(Error::UnsupportedCompression)
    );
}

#[test]
fn a_footer_past_the_limit_is_refused_before_it_is_read() {
    let parse = |length: u64| {
        let tail = [&[0; 300][..], &(length as u32).to_le_bytes(), b"PAR1"].concat();
        FileFormat::Parquet.parse_footer(&tail, 1 << 30)
    };
    assert_eq!(
        parse(MAX_FOOTER_BYTES),
        Ok(Footer::NeedsTail(MAX_FOOTER_BYTES + 8))
    );
    assert_eq!(parse(MAX_FOOTER_BYTES + 1), Err(Error::TooLarge));
    assert_eq!(parse(1 << 30), Err(Error::Damaged));
}

#[test]
fn a_small_orc_footer_that_inflates_past_the_limit_is_refused() {
    let block = bytes_field(7, &[0; 250_000]);
    let file = |blocks: usize| {
        let chunks = [
            chunk(&orc_footer(1, &[1]), true),
            chunk(&block, true).repeat(blocks),
        ];
        orc(&chunks.concat(), ZSTD)
    };
    assert_eq!(count(FileFormat::Orc, &file(130)), Ok(1));
    assert_eq!(count(FileFormat::Orc, &file(140)), Err(Error::TooLarge));
}
