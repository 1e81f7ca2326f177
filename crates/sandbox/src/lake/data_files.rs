//! Valid Parquet and ORC files that hold any number of rows in about a hundred bytes.

use bytes::Bytes;
use prost::encoding::encode_varint;

/// A Parquet page counts its values in 32 bits.
const ROWS_PER_GROUP: u64 = 1 << 30;

/// A Parquet file with one column, `id`, which is null in every row.
pub fn parquet_file(rows: u64) -> Bytes {
    const INT32: u64 = 1;
    const OPTIONAL: u64 = 1;
    const PLAIN: u64 = 0;
    const RLE: u64 = 3;
    use Thrift::{I32, I64, List, Struct, Text};

    let mut file = b"PAR1".to_vec();
    let mut groups = Vec::new();
    for first in (0..rows).step_by(ROWS_PER_GROUP as usize) {
        let count = ROWS_PER_GROUP.min(rows - first);
        // One run of definition level 0, after its length. Nulls have no values.
        let run = [varint(count << 1), vec![0]].concat();
        let page = [&(run.len() as u32).to_le_bytes()[..], &run].concat();
        let page_size = page.len() as u64;
        let levels = Struct(vec![
            (1, I32(count)),
            (2, I32(PLAIN)),
            (3, I32(RLE)),
            (4, I32(RLE)),
        ]);
        let header = Struct(vec![
            (1, I32(0)),
            (2, I32(page_size)),
            (3, I32(page_size)),
            (5, levels),
        ]);

        let offset = file.len() as u64;
        header.write(&mut file);
        file.extend(page);
        let size = file.len() as u64 - offset;
        let column = Struct(vec![
            (1, I32(INT32)),
            (2, List(vec![I32(PLAIN), I32(RLE)])),
            (3, List(vec![Text("id")])),
            (4, I32(0)),
            (5, I64(count)),
            (6, I64(size)),
            (7, I64(size)),
            (9, I64(offset)),
        ]);
        let chunk = Struct(vec![(2, I64(offset)), (3, column)]);
        groups.push(Struct(vec![
            (1, List(vec![chunk])),
            (2, I64(size)),
            (3, I64(count)),
        ]));
    }
    let schema = List(vec![
        Struct(vec![(4, Text("schema")), (5, I32(1))]),
        Struct(vec![(1, I32(INT32)), (3, I32(OPTIONAL)), (4, Text("id"))]),
    ]);
    let start = file.len();
    Struct(vec![
        (1, I32(1)),
        (2, schema),
        (3, I64(rows)),
        (4, List(groups)),
    ])
    .write(&mut file);
    file.extend(((file.len() - start) as u32).to_le_bytes());
    file.extend(b"PAR1");
    file.into()
}

/// An uncompressed ORC file with rows but no columns, so that every column of a table reads as null.
pub fn orc_file(rows: u64) -> Bytes {
    const STRUCT: u64 = 12;
    const DIRECT: u64 = 0;
    let integer = |number: u64, value: u64| [varint(number << 3), varint(value)].concat();
    let nested = |number: u64, value: &[u8]| {
        [&varint(number << 3 | 2), &varint(value.len() as u64), value].concat()
    };

    let mut file = b"ORC".to_vec();
    let mut stripes = Vec::new();
    if rows > 0 {
        let stripe_footer = nested(2, &integer(1, DIRECT));
        let stripe = [
            integer(1, file.len() as u64),
            integer(2, 0),
            integer(3, 0),
            integer(4, stripe_footer.len() as u64),
            integer(5, rows),
        ];
        stripes = nested(3, &stripe.concat());
        file.extend(stripe_footer);
    }
    let footer = [
        integer(1, 3),
        integer(2, file.len() as u64),
        stripes,
        nested(4, &integer(1, STRUCT)),
        integer(6, rows),
        nested(7, &integer(1, rows)),
    ]
    .concat();
    let postscript = [
        integer(1, footer.len() as u64),
        integer(2, 0),
        nested(4, &[0, 12]),
        nested(8000, b"ORC"),
    ]
    .concat();
    file.extend(footer);
    file.extend(&postscript);
    file.push(postscript.len() as u8);
    file.into()
}

/// A value in Thrift's compact encoding. Field ids rise by at most 15.
enum Thrift {
    I32(u64),
    I64(u64),
    Text(&'static str),
    List(Vec<Thrift>),
    Struct(Vec<(u8, Thrift)>),
}

impl Thrift {
    const STRUCT_TAG: u8 = 12;

    fn tag(&self) -> u8 {
        match self {
            Self::I32(_) => 5,
            Self::I64(_) => 6,
            Self::Text(_) => 8,
            Self::List(_) => 9,
            Self::Struct(_) => Self::STRUCT_TAG,
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::I32(number) | Self::I64(number) => encode_varint(number << 1, out),
            Self::Text(text) => {
                encode_varint(text.len() as u64, out);
                out.extend(text.as_bytes());
            }
            Self::List(items) => {
                let tag = items.first().map_or(Self::STRUCT_TAG, Self::tag);
                out.push((items.len().min(15) as u8) << 4 | tag);
                if items.len() >= 15 {
                    encode_varint(items.len() as u64, out);
                }
                items.iter().for_each(|item| item.write(out));
            }
            Self::Struct(fields) => {
                let mut previous = 0;
                for (id, value) in fields {
                    out.push((id - previous) << 4 | value.tag());
                    value.write(out);
                    previous = *id;
                }
                out.push(0);
            }
        }
    }
}

fn varint(number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_varint(number, &mut bytes);
    bytes
}
