//! Turns what the scraper knows of a table into the bytes that the store keeps.
//!
//! They only save calls, so those of another layout are passed over rather than migrated.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Raise it when `TableMetadata`, `MeasurementCache` or what the readers keep in their state changes its
/// shape or meaning. `tests/binary/layout.rs` notices a change of shape.
pub const LAYOUT: u8 = 5;

pub fn encode(value: &impl Serialize) -> Option<Vec<u8>> {
    postcard::to_extend(value, vec![LAYOUT]).ok()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::from_bytes(bytes.strip_prefix(&[LAYOUT])?).ok()
}
