//! Walks Thrift's compact encoding without building anything, to check sizes before they are allocated.

/// Parquet's own structures nest about seven deep.
const MAX_DEPTH: usize = 16;

// The tags of Thrift's types.
pub const BYTE: u8 = 3;
pub const I32: u8 = 5;
pub const BINARY: u8 = 8;
pub const LIST: u8 = 9;
pub const STRUCT: u8 = 12;

/// The tag that the field at a path of ids must have, if any.
///
/// The `parquet` crate reads a field that it knows by its id, whatever its tag. Where the two
/// disagreed, it would decode other bytes than were checked.
pub type Tags = fn(&[i64]) -> Option<u8>;

/// What is met at a path of field ids.
pub enum Item {
    Integer(i64),
    Bytes(usize),
    StructEnd,
}

/// Reads past one struct. `None` if it is damaged.
pub fn walk(input: &mut &[u8], tags: Tags, mut visit: impl FnMut(&[i64], Item)) -> Option<()> {
    value(input, STRUCT, &mut Vec::new(), 0, tags, &mut visit)
}

fn value(
    input: &mut &[u8],
    kind: u8,
    path: &mut Vec<i64>,
    depth: usize,
    tags: Tags,
    visit: &mut dyn FnMut(&[i64], Item),
) -> Option<()> {
    (depth < MAX_DEPTH).then_some(())?;
    match kind {
        1..=3 => skip(input, 1)?,
        4..=6 => visit(path, Item::Integer(signed(input)?)),
        7 => skip(input, 8)?,
        BINARY => {
            let length = length(input)?;
            skip(input, length)?;
            visit(path, Item::Bytes(length));
        }
        LIST | 10 => {
            let header = *input.split_off_first()?;
            let count = match header >> 4 {
                15 => length(input)?,
                short => short.into(),
            };
            for _ in 0..count {
                value(input, header & 15, path, depth + 1, tags, visit)?;
            }
        }
        STRUCT => {
            let mut id = 0i64;
            let mut seen = 0u64;
            while let header @ 1.. = *input.split_off_first()? {
                id = match header >> 4 {
                    0 => signed(input)?,
                    step => id.checked_add(step.into())?,
                };
                path.push(i16::try_from(id).ok()?.into());
                if let Some(tag) = tags(path) {
                    // Nor may it come twice, since the crate keeps only the last.
                    let bit = 1 << (id & 63);
                    (tag == header & 15 && seen & bit == 0).then_some(())?;
                    seen |= bit;
                }
                // A boolean field holds its value in its header.
                if !matches!(header & 15, 1 | 2) {
                    value(input, header & 15, path, depth + 1, tags, visit)?;
                }
                path.pop();
            }
            visit(path, Item::StructEnd);
        }
        _ => return None,
    }
    Some(())
}

pub fn skip(input: &mut &[u8], count: usize) -> Option<()> {
    input.split_off(..count).map(drop)
}

/// An unsigned varint.
pub fn length(input: &mut &[u8]) -> Option<usize> {
    let mut number = 0u64;
    for shift in (0..64).step_by(7) {
        let byte = *input.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return number.try_into().ok();
        }
    }
    None
}

fn signed(input: &mut &[u8]) -> Option<i64> {
    let zigzag = length(input)? as u64;
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}
