//! What a listing leaves behind for measuring a table, and for describing it cheaply next time.

use serde::{Deserialize, Serialize};

use super::Storage;
use super::registry::RegisteredSchema;
use crate::ErrorKind;

/// Opaque knowledge of one table. Keep it, in any serde format, and hand it back.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct TableMetadata {
    pub(crate) storage: Storage,
    /// Why the table's own metadata, or a link's target, could not be read this time.
    pub(crate) unread: Option<ErrorKind>,
    pub(crate) athena_ddl: Option<AthenaDdl>,
    pub(crate) registered_schema: Option<RegisteredSchema>,
}

impl TableMetadata {
    /// Whether nothing is lost by not keeping it.
    pub fn is_empty(&self) -> bool {
        !self.is_measurable() && self.athena_ddl.is_none() && self.registered_schema.is_none()
    }

    /// Whether it has data, or is a link whose target could not be read and so may have.
    pub fn is_measurable(&self) -> bool {
        self.has_storage() || self.unread.is_some()
    }

    /// Whether there is data to measure.
    pub fn has_storage(&self) -> bool {
        !matches!(self.storage, Storage::None)
    }
}

/// What Athena's `SHOW CREATE` printed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct AthenaDdl {
    /// A digest of the definition in Glue at the time, by which a change shows.
    pub definition_digest: u64,
    pub text: String,
}

/// Where Glue holds a table.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Address {
    pub catalog_id: String,
    /// Set where a link leads to another region.
    pub region: Option<String>,
    pub database: String,
    pub table: String,
}
