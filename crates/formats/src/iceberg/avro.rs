//! Reads Avro files as loose records, since each writer has its own schema for a manifest.
//!
//! Blocks are decompressed as a stream. The library's own file reader holds a whole block, and
//! PyIceberg writes a manifest of any size as one.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::sync::Once;

use apache_avro::error::Details;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value;
use apache_avro::validator::{RecordFieldNameValidator, set_record_field_name_validator};
use apache_avro::{AvroResult, Schema};
use flate2::bufread::DeflateDecoder;

use crate::allowance::Claim;
use crate::error::{Error, Fault};
use crate::schema::JSON_EXPANSION;
use crate::storage::read_file;
use crate::{Storage, limits};

const NOT_AVRO: Fault = Fault::Malformed("it is not valid Avro");
/// The memory for one decoded value, with the name of its field.
const VALUE_BYTES: usize = 100;
/// Zstandard's levels up to 19 look back at most 8 MiB.
const ZSTD_WINDOW_LOG: u32 = 23;

/// Passes each record of a file to `visit`.
pub fn for_each_record(
    storage: &dyn Storage,
    url: &str,
    mut visit: impl FnMut(Datum<'_>) -> Result<(), Fault>,
) -> Result<(), Error> {
    static CONFIGURE: Once = Once::new();
    CONFIGURE.call_once(|| {
        // Both settings are process-wide. If the program has already made its own, those stay.
        apache_avro::util::max_allocation_bytes(limits::AVRO_RECORD.0);
        drop(set_record_field_name_validator(Box::new(AnyName)));
    });
    read_file(storage, url, |stream| {
        let mut header_memory = storage.allowance().empty_claim();
        let mut block_memory = storage.allowance().empty_claim();
        let mut record_memory = storage.allowance().empty_claim();
        let header = Header::read(stream, &mut header_memory)?;
        let reader = GenericDatumReader::builder(&header.schema)
            .build()
            .map_err(fault)?;
        let mut all_values = 0;
        while !is_at_end(stream)? {
            let records = read_count(stream)?;
            let size = read_count(stream)?;
            limits::AVRO_BLOCK.check(size)?;
            let mut packed = stream.take(size as u64);
            let unpacked = decompress(&header.codec, &mut packed, size, &mut block_memory)?;
            let mut block = BufReader::new(unpacked.take(limits::FILE.plus_one()));
            for _ in 0..records {
                let record = reader.read_value(&mut block).map_err(fault)?;
                let values = count_values(&record);
                record_memory.resize(values * VALUE_BYTES)?;
                all_values += values;
                limits::AVRO_VALUES.check(all_values)?;
                visit(Datum(&record))?;
            }
            if !is_at_end(&mut block)? {
                return Err(NOT_AVRO);
            }
            drop(block);
            // Writers that use zlib leave a part of its checksum after the compressed data.
            io::copy(&mut packed, &mut io::sink()).map_err(|_| NOT_AVRO)?;
            if read_array(stream)? != header.marker {
                return Err(NOT_AVRO);
            }
        }
        Ok(())
    })
}

struct Header {
    schema: Schema,
    codec: String,
    /// The bytes that end each block.
    marker: [u8; 16],
}

impl Header {
    fn read(stream: &mut impl Read, memory: &mut Claim) -> Result<Self, Fault> {
        if read_array(stream)? != *b"Obj\x01" {
            return Err(NOT_AVRO);
        }
        let map_of_bytes = Schema::parse_str(r#"{"type": "map", "values": "bytes"}"#);
        let entries = match read_value(&map_of_bytes.map_err(fault)?, stream)? {
            Value::Map(entries) => entries,
            _ => return Err(NOT_AVRO),
        };
        let text = |key| Datum(entries.get(key)?).text();
        let schema = text("avro.schema").ok_or(NOT_AVRO)?;
        memory.resize(schema.len() * JSON_EXPANSION)?;
        Ok(Self {
            schema: Schema::parse_str(schema).map_err(fault)?,
            codec: text("avro.codec").unwrap_or("null").to_owned(),
            marker: read_array(stream)?,
        })
    }
}

fn decompress<'a>(
    codec: &str,
    packed: &'a mut impl BufRead,
    size: usize,
    memory: &mut Claim,
) -> Result<Box<dyn Read + 'a>, Fault> {
    match codec {
        "null" => Ok(Box::new(packed)),
        "deflate" => Ok(Box::new(DeflateDecoder::new(packed))),
        "zstandard" => {
            memory.resize(1 << ZSTD_WINDOW_LOG)?;
            let mut decoder = zstd::Decoder::with_buffer(packed).map_err(|_| NOT_AVRO)?;
            decoder
                .window_log_max(ZSTD_WINDOW_LOG)
                .map_err(|_| NOT_AVRO)?;
            Ok(Box::new(decoder))
        }
        // Snappy cannot be streamed.
        "snappy" => {
            memory.resize(size)?;
            let mut block = vec![0; size];
            packed.read_exact(&mut block).map_err(|_| NOT_AVRO)?;
            let (block, checksum) = block.split_last_chunk().ok_or(NOT_AVRO)?;
            memory.grow(snap::raw::decompress_len(block).map_err(|_| NOT_AVRO)?)?;
            let unpacked = snap::raw::Decoder::new()
                .decompress_vec(block)
                .map_err(|_| NOT_AVRO)?;
            let mut crc = flate2::Crc::new();
            crc.update(&unpacked);
            if crc.sum() != u32::from_be_bytes(*checksum) {
                return Err(NOT_AVRO);
            }
            Ok(Box::new(Cursor::new(unpacked)))
        }
        _ => Err(Fault::Malformed("its Avro codec is not supported")),
    }
}

fn is_at_end(stream: &mut impl BufRead) -> Result<bool, Fault> {
    Ok(stream.fill_buf().map_err(|_| NOT_AVRO)?.is_empty())
}

fn read_array<const N: usize>(stream: &mut impl Read) -> Result<[u8; N], Fault> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).map_err(|_| NOT_AVRO)?;
    Ok(bytes)
}

fn read_value(schema: &Schema, stream: &mut impl Read) -> Result<Value, Fault> {
    let reader = GenericDatumReader::builder(schema).build();
    reader
        .and_then(|reader| reader.read_value(stream))
        .map_err(fault)
}

fn read_count(stream: &mut impl Read) -> Result<usize, Fault> {
    let count = Datum(&read_value(&Schema::Long, stream)?).count();
    count
        .and_then(|count| count.try_into().ok())
        .ok_or(NOT_AVRO)
}

/// A file's size does not bound the work of decoding it: blocks inflate, and a null takes no byte.
fn count_values(value: &Value) -> usize {
    1 + match value {
        Value::Union(_, chosen) => count_values(chosen),
        Value::Array(items) => items.iter().map(count_values).sum(),
        Value::Map(entries) => entries.values().map(count_values).sum(),
        Value::Record(fields) => fields.iter().map(|(_, value)| count_values(value)).sum(),
        _ => 0,
    }
}

fn fault(error: apache_avro::Error) -> Fault {
    match error.details() {
        Details::MemoryAllocation { .. } => limits::AVRO_RECORD.exceeded(),
        _ => NOT_AVRO,
    }
}

/// Iceberg keeps letters beyond ASCII in the names of partition fields, which Avro forbids.
struct AnyName;

impl RecordFieldNameValidator for AnyName {
    fn validate(&self, _name: &str) -> AvroResult<()> {
        Ok(())
    }
}

/// A value in a record. A field that is absent reads as null.
#[derive(Clone, Copy)]
pub struct Datum<'a>(&'a Value);

impl<'a> Datum<'a> {
    fn new(value: &'a Value) -> Self {
        match value {
            Value::Union(_, chosen) => Self(chosen),
            _ => Self(value),
        }
    }

    pub fn fields(self) -> impl Iterator<Item = (&'a str, Self)> {
        let fields = match self.0 {
            Value::Record(fields) => fields.as_slice(),
            _ => &[],
        };
        fields
            .iter()
            .map(|(name, value)| (name.as_str(), Self::new(value)))
    }

    pub fn get(self, name: &str) -> Self {
        let found = self.fields().find(|(key, _)| *key == name);
        found.map_or(Self(&Value::Null), |(_, value)| value)
    }

    /// Looks into a map by column id, which Iceberg writes as an array of pairs.
    pub fn of_column(self, id: i64) -> Option<Self> {
        let Value::Array(pairs) = self.0 else {
            return None;
        };
        let mut pairs = pairs.iter().map(Self::new);
        let pair = pairs.find(|pair| pair.get("key").integer() == Some(id))?;
        Some(pair.get("value"))
    }

    pub fn is_null(self) -> bool {
        matches!(self.0, Value::Null)
    }

    /// Dates and times too, which only some writers mark as such.
    pub fn integer(self) -> Option<i64> {
        match *self.0 {
            Value::Int(number) | Value::Date(number) => Some(number.into()),
            Value::Long(number)
            | Value::TimeMicros(number)
            | Value::TimestampMicros(number)
            | Value::TimestampNanos(number)
            | Value::LocalTimestampMicros(number)
            | Value::LocalTimestampNanos(number) => Some(number),
            _ => None,
        }
    }

    pub fn count(self) -> Option<u64> {
        self.integer()?.try_into().ok()
    }

    pub fn text(self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }

    /// Text too.
    pub fn bytes(self) -> Option<&'a [u8]> {
        match self.0 {
            Value::Bytes(bytes) => Some(bytes),
            Value::String(text) => Some(text.as_bytes()),
            _ => None,
        }
    }
}
