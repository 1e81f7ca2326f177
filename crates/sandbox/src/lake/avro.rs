//! Writes Avro files of flat and nested records.
//!
//! They are encoded by hand because the Avro library's settings are fixed by its first use in a
//! process, and in the demo that use must be the agent's.

use serde_json::{Value, json};

const MARKER: [u8; 16] = *b"sandbox-manifest";

/// One field's value.
pub(super) enum Datum {
    Int(u64),
    Long(u64),
    Text(String),
    Record(Record),
}

pub(super) type Record = Vec<(&'static str, Datum)>;

/// A file of one or more records, which all have the fields of the first.
pub(super) fn file(name: &str, records: &[Record]) -> Vec<u8> {
    let schema = schema(name, &records[0]).to_string();
    let block: Vec<u8> = records.iter().flat_map(encode).collect();
    [
        b"Obj\x01".to_vec(),
        long(1),
        bytes(b"avro.schema"),
        bytes(schema.as_bytes()),
        long(0),
        MARKER.to_vec(),
        long(records.len() as u64),
        bytes(&block),
        MARKER.to_vec(),
    ]
    .concat()
}

fn schema(name: &str, record: &Record) -> Value {
    let field = |(name, datum): &(&str, Datum)| {
        let kind = match datum {
            Datum::Int(_) => json!("int"),
            Datum::Long(_) => json!("long"),
            Datum::Text(_) => json!("string"),
            Datum::Record(record) => schema(name, record),
        };
        json!({"name": name, "type": kind})
    };
    let fields: Value = record.iter().map(field).collect();
    json!({"type": "record", "name": name, "fields": fields})
}

fn encode(record: &Record) -> Vec<u8> {
    let value = |(_, datum): &(&str, Datum)| match datum {
        Datum::Int(number) | Datum::Long(number) => long(*number),
        Datum::Text(text) => bytes(text.as_bytes()),
        Datum::Record(record) => encode(record),
    };
    record.iter().flat_map(value).collect()
}

fn long(number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::encode_varint(number << 1, &mut bytes);
    bytes
}

fn bytes(bytes: &[u8]) -> Vec<u8> {
    [&long(bytes.len() as u64), bytes].concat()
}
