//! The four kinds of request that make up a catalog upload.

use athena_agent_model::{Object, Table};
use athena_agent_store::{CatalogSizes, TablePart};

use crate::synq::batch::Encode;
use crate::synq::request::Method;
use crate::synq::wire::catalog as wire;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Section {
    Schemas,
    Definitions,
    Constraints,
    Objects,
}

impl Section {
    pub fn method(self) -> Method {
        match self {
            Self::Schemas => Method::Schemas,
            Self::Definitions => Method::Definitions,
            Self::Constraints => Method::Constraints,
            Self::Objects => Method::Objects,
        }
    }

    /// What one table's record is called in a warning.
    pub fn label(self) -> &'static str {
        match self {
            Self::Schemas => "schema",
            Self::Definitions => "definition",
            Self::Constraints => "constraints",
            Self::Objects => "list entry",
        }
    }

    pub fn encoder(self) -> Encode<Table> {
        match self {
            Self::Schemas => wire::schema,
            Self::Definitions => wire::definition,
            Self::Constraints => wire::constraints,
            Self::Objects => wire::object,
        }
    }

    /// Frees what this section does not send, since a part keeps its tables until it is accepted.
    pub fn drop_other_sections(self, table: &mut Table) {
        if self != Self::Definitions {
            table.sql = None;
        }
        if self != Self::Objects {
            table.object = Object::default();
        }
    }

    /// Its size in the store. Its request is larger, so one that is too large by this need not be built.
    pub fn stored_bytes(self, sizes: &CatalogSizes) -> usize {
        let bytes = match self {
            Self::Schemas => sizes.columns_bytes,
            Self::Definitions => sizes.sql_bytes,
            // The store does not count them, and they are small.
            Self::Constraints => 0,
            Self::Objects => sizes.name_bytes + sizes.object_bytes,
        };
        usize::try_from(bytes).unwrap_or(usize::MAX)
    }
}

/// What `sections` send of each table. The schemas must be asked for by themselves.
pub(super) fn part_for(sections: &[Section]) -> TablePart {
    match sections {
        [Section::Schemas] => TablePart::Columns,
        [Section::Objects] => TablePart::Object,
        _ => TablePart::AllButColumns,
    }
}
