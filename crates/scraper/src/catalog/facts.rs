//! What a listing leaves behind for measuring a table, and for describing it cheaply next time.

use serde::{Deserialize, Serialize};

use super::{Storage, ViewBody};
use crate::ErrorKind;

/// Opaque knowledge of one table. Keep it, in any serde format, and hand it back.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Facts {
    pub(crate) storage: Storage,
    /// Why the table's own metadata, or a link's target, could not be read this time.
    pub(crate) unread: Option<ErrorKind>,
    pub(crate) view: Option<ViewBody>,
    pub(crate) athena_ddl: Option<AthenaDdl>,
}

impl Facts {
    /// The query behind a view.
    pub fn view(&self) -> Option<&ViewBody> {
        self.view.as_ref()
    }

    /// Whether there is data to measure.
    pub fn has_storage(&self) -> bool {
        !matches!(self.storage, Storage::None)
    }
}

/// Athena's `SHOW CREATE`, and our own rendering at the time, by which a change shows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct AthenaDdl {
    pub ours: String,
    pub theirs: String,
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
