//! The model's records in the backend's terms. No I/O.

pub(crate) mod catalog;
pub(crate) mod lineage;
pub(crate) mod query;
pub(crate) mod task;

use athena_agent_engine::delivery::Origin;
use athena_agent_model::{TableName, Time};
use athena_agent_proto::ingest::Fqn;
use prost_types::Timestamp;

/// The connection's type and its SQL dialect.
const ATHENA: &str = "athena";

fn fqn(origin: &Origin, name: &TableName) -> Fqn {
    Fqn {
        instance_name: origin.instance.clone(),
        database_name: origin.catalog_spelling(name.catalog()).to_owned(),
        schema_name: name.database().to_owned(),
        object_name: name.table().to_owned(),
    }
}

/// How much of a record is sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Whole,
    /// The least that is still true and useful, for a record that was refused whole.
    Bare,
}

impl Form {
    /// Empty in the bare form.
    fn detail<T: Default>(self, make: impl FnOnce() -> T) -> T {
        match self {
            Self::Whole => make(),
            Self::Bare => T::default(),
        }
    }
}

pub(crate) fn timestamp(time: Time) -> Timestamp {
    Timestamp {
        seconds: time.timestamp(),
        // chrono counts a leap second as further nanoseconds, which protobuf forbids.
        nanos: time.timestamp_subsec_nanos().min(999_999_999).cast_signed(),
    }
}

pub(crate) fn upload_id() -> String {
    uuid::Uuid::new_v4().to_string()
}
