//! Tells that a table is unchanged, which takes far less time than describing it.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, Hasher};

use athena_agent_model::ObjectKind;
use aws_sdk_glue::types::{Column, StorageDescriptor};
use foldhash::quality::FixedState;

use super::Entry;
use super::entry::Format;
use crate::Scraper;

impl Scraper {
    /// A number that stays the same only while [`Self::describe`] would give the same for this table.
    ///
    /// It is `None` where the description takes more than Glue's entry, such as an Iceberg table's metadata.
    pub fn fingerprint(&self, entry: &Entry) -> Option<u64> {
        let settings = self.settings();
        let glue = &*entry.glue;
        let address = entry.address.as_ref()?;
        let descriptor = entry.descriptor()?;
        let takes_more = settings.lake_formation_tags
            || self.wants_athena_ddl(ObjectKind::Table)
            || glue.target_table.is_some()
            || descriptor.schema_reference.is_some()
            || entry.kind() != ObjectKind::Table
            || matches!(entry.format(), Format::Iceberg | Format::Delta);
        if takes_more {
            return None;
        }
        let mut hasher = FixedState::default().build_hasher();
        let state = &mut hasher;
        // Another release may describe the same entry differently.
        env!("CARGO_PKG_VERSION").hash(state);
        for pattern in &settings.tag_parameters {
            pattern.as_str().hash(state);
        }
        (&address.catalog_id, &address.database, &address.table).hash(state);
        // Glue changes these with each update. But Lake Formation hides columns without one, so the content counts too.
        (&glue.version_id, glue.update_time, glue.create_time).hash(state);
        (
            &glue.catalog_id,
            &glue.table_type,
            &glue.owner,
            &glue.description,
        )
            .hash(state);
        hash_parameters(glue.parameters(), state);
        hash_columns(glue.partition_keys(), state);
        hash_descriptor(descriptor, state);
        Some(hasher.finish())
    }
}

fn hash_descriptor(descriptor: &StorageDescriptor, state: &mut impl Hasher) {
    hash_columns(descriptor.columns(), state);
    (
        &descriptor.location,
        &descriptor.input_format,
        &descriptor.output_format,
    )
        .hash(state);
    (descriptor.number_of_buckets, &descriptor.bucket_columns).hash(state);
    for order in descriptor.sort_columns() {
        (&order.column, order.sort_order).hash(state);
    }
    hash_parameters(descriptor.parameters(), state);
    if let Some(serde) = descriptor.serde_info() {
        serde.serialization_library.hash(state);
        hash_parameters(serde.parameters(), state);
    }
}

fn hash_columns(columns: &[Column], state: &mut impl Hasher) {
    columns.len().hash(state);
    for column in columns {
        (&column.name, &column.r#type, &column.comment).hash(state);
        hash_parameters(column.parameters(), state);
    }
}

/// A map has no order, so its entries' hashes are added up.
fn hash_parameters(parameters: Option<&HashMap<String, String>>, state: &mut impl Hasher) {
    let hashes = parameters
        .into_iter()
        .flatten()
        .map(|pair| FixedState::default().hash_one(pair));
    hashes.fold(0, u64::wrapping_add).hash(state);
}
