//! An ORC file ends with its footer, its postscript, and one byte for the postscript's length.
//! Both are Protocol Buffers, and the postscript says how the footer is compressed.

use super::orc_chunks::{Codec, Input};
use super::{Error, Footer, agreed_count, check_length};

const MAGIC: &[u8; 3] = b"ORC";
const DEFAULT_BLOCK_SIZE: u64 = 256 << 10;

// Field numbers in `PostScript`.
const FOOTER_LENGTH: u64 = 1;
const COMPRESSION: u64 = 2;
const COMPRESSION_BLOCK_SIZE: u64 = 3;
const MAGIC_FIELD: u64 = 8000;
// In `Footer`.
const STRIPES: u64 = 3;
const TYPES: u64 = 4;
const NUMBER_OF_ROWS: u64 = 6;
// In `StripeInformation`.
const STRIPE_NUMBER_OF_ROWS: u64 = 5;

struct PostScript {
    footer_length: u64,
    compression: u64,
    block_size: u64,
}

/// The value of a field. The content of `Bytes`, which has this length, is still to be read.
enum Value {
    Integer(u64),
    Bytes(u64),
}

pub(super) fn parse(tail: &[u8], file_size: u64) -> Result<Footer, Error> {
    let (&postscript_length, rest) = tail.split_last().ok_or(Error::NotInFormat)?;
    let start = rest.len().checked_sub(postscript_length.into());
    let (rest, postscript) = rest.split_at(start.ok_or(Error::NotInFormat)?);
    let postscript = read_postscript(postscript).map_err(|_| Error::NotInFormat)?;
    let codec = Codec::from_id(postscript.compression)?;

    let trailer_length = u64::from(postscript_length) + 1;
    let other_bytes = MAGIC.len() as u64 + trailer_length;
    let length = check_length(postscript.footer_length, other_bytes, file_size)?;
    let Some(start) = rest.len().checked_sub(length) else {
        return Ok(Footer::NeedsTail(postscript.footer_length + trailer_length));
    };
    let footer = &rest[start..];
    read_footer(match codec {
        Some(codec) => Input::compressed(footer, codec, postscript.block_size),
        None => Input::plain(footer),
    })
}

fn read_postscript(bytes: &[u8]) -> Result<PostScript, Error> {
    let mut input = Input::plain(bytes);
    let mut has_magic = false;
    let mut postscript = PostScript {
        footer_length: 0,
        compression: 0,
        block_size: DEFAULT_BLOCK_SIZE,
    };
    while !input.is_at_end()? {
        match field(&mut input)? {
            (FOOTER_LENGTH, Value::Integer(length)) => postscript.footer_length = length,
            (COMPRESSION, Value::Integer(id)) => postscript.compression = id,
            (COMPRESSION_BLOCK_SIZE, Value::Integer(size)) => postscript.block_size = size,
            (MAGIC_FIELD, Value::Bytes(3)) => {
                has_magic = [input.byte()?, input.byte()?, input.byte()?] == *MAGIC;
            }
            (_, value) => skip(&mut input, value)?,
        }
    }
    has_magic.then_some(postscript).ok_or(Error::NotInFormat)
}

fn read_footer(mut input: Input) -> Result<Footer, Error> {
    let mut has_types = false;
    let mut stated = 0;
    let mut sum = 0u64;
    while !input.is_at_end()? {
        match field(&mut input)? {
            (NUMBER_OF_ROWS, Value::Integer(rows)) => stated = rows,
            (STRIPES, Value::Bytes(length)) => {
                let rows = stripe_rows(&mut input, length)?;
                sum = sum.checked_add(rows).ok_or(Error::Damaged)?;
            }
            (number, value) => {
                has_types |= number == TYPES;
                skip(&mut input, value)?;
            }
        }
    }
    if !has_types {
        return Err(Error::Damaged);
    }
    agreed_count(stated, sum)
}

fn stripe_rows(input: &mut Input, length: u64) -> Result<u64, Error> {
    let end = input.position().saturating_add(length);
    let mut rows = 0;
    while input.position() < end {
        match field(input)? {
            (STRIPE_NUMBER_OF_ROWS, Value::Integer(stated)) => rows = stated,
            (_, value) => skip(input, value)?,
        }
    }
    if input.position() != end {
        return Err(Error::Damaged);
    }
    Ok(rows)
}

/// Reads a field's number and the start of its value.
fn field(input: &mut Input) -> Result<(u64, Value), Error> {
    let key = varint(input)?;
    let value = match key & 7 {
        _ if key >> 3 == 0 => return Err(Error::Damaged),
        0 => Value::Integer(varint(input)?),
        1 => Value::Bytes(8),
        2 => Value::Bytes(varint(input)?),
        5 => Value::Bytes(4),
        _ => return Err(Error::Damaged),
    };
    Ok((key >> 3, value))
}

fn skip(input: &mut Input, value: Value) -> Result<(), Error> {
    match value {
        Value::Integer(_) => Ok(()),
        Value::Bytes(length) => input.skip(length),
    }
}

fn varint(input: &mut Input) -> Result<u64, Error> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = input.byte()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(Error::Damaged)
}
