//! The model's records in the backend's terms. No I/O.

pub(crate) mod catalog;
pub(crate) mod history;
pub(crate) mod lineage;
pub(crate) mod task;

use athena_agent_model::{DEFAULT_CATALOG, TableName, Time};
use athena_agent_proto::ingest::Fqn;
use prost_types::Timestamp;

/// The connection's type and its SQL dialect.
const ATHENA: &str = "athena";

/// Whose records these are.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Origin {
    /// The connection's id at the backend.
    pub connection_id: String,
    /// `ACCOUNT_ID.REGION`.
    pub instance: String,
    /// The data catalogs as Athena spells them, since the model's names are in lower case.
    pub catalogs: Vec<String>,
}

impl Origin {
    fn catalog<'a>(&'a self, name: &'a str) -> &'a str {
        let known = self.catalogs.iter().map(String::as_str);
        let mut spellings = std::iter::once(DEFAULT_CATALOG).chain(known);
        let spelling = spellings.find(|spelling| spelling.eq_ignore_ascii_case(name));
        spelling.unwrap_or(name)
    }

    fn fqn(&self, name: &TableName) -> Fqn {
        Fqn {
            instance_name: self.instance.clone(),
            database_name: self.catalog(name.catalog()).to_owned(),
            schema_name: name.database().to_owned(),
            object_name: name.table().to_owned(),
        }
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

/// The methods of the ingestion service.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Method {
    Objects,
    Definitions,
    Schemas,
    Metrics,
    Constraints,
    QueryLogs,
    TaskResults,
    Lineage,
}

impl Method {
    pub fn path(self) -> &'static str {
        match self {
            Self::Objects => "/synq.ingest.dwh.v1.DwhService/IngestObjectInformation",
            Self::Definitions => "/synq.ingest.dwh.v1.DwhService/IngestSqlDefinitions",
            Self::Schemas => "/synq.ingest.dwh.v1.DwhService/IngestSchemas",
            Self::Metrics => "/synq.ingest.dwh.v1.DwhService/IngestObjectMetrics",
            Self::Constraints => "/synq.ingest.dwh.v1.DwhService/IngestTableConstraints",
            Self::QueryLogs => "/synq.ingest.dwh.v1.DwhService/IngestQueryLogs",
            Self::TaskResults => "/synq.ingest.dwh.v1.DwhService/IngestTaskResults",
            Self::Lineage => "/synq.ingest.dwh.v1.DwhService/IngestLineage",
        }
    }

    pub fn name(self) -> &'static str {
        self.path().rsplit('/').next().unwrap_or_default()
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
