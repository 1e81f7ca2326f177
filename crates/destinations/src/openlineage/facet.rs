//! The facets that are sent, each with the version of its schema.

use serde_json::{Map, Value, json};

pub(super) const PRODUCER: &str = concat!("urn:athena-agent:", env!("CARGO_PKG_VERSION"));

/// One kind of facet: its key, and the version and name of its schema.
#[derive(Clone, Copy)]
pub(super) struct Facet(&'static str, &'static str, &'static str);

#[rustfmt::skip]
impl Facet {
    pub const COLUMN_LINEAGE: Self = Self("columnLineage", "1-2-0", "ColumnLineageDatasetFacet");
    pub const DATASET_TYPE: Self = Self("datasetType", "1-0-1", "DatasetTypeDatasetFacet");
    pub const DATA_SOURCE: Self = Self("dataSource", "1-0-1", "DatasourceDatasetFacet");
    pub const DOCUMENTATION: Self = Self("documentation", "1-1-0", "DocumentationDatasetFacet");
    pub const ERROR_MESSAGE: Self = Self("errorMessage", "1-0-1", "ErrorMessageRunFacet");
    pub const EXTERNAL_QUERY: Self = Self("externalQuery", "1-0-2", "ExternalQueryRunFacet");
    pub const JOB_TYPE: Self = Self("jobType", "2-0-4", "JobTypeJobFacet");
    pub const LIFECYCLE: Self = Self("lifecycleStateChange", "1-0-1", "LifecycleStateChangeDatasetFacet");
    pub const METRICS: Self = Self("dataQualityMetrics", "1-0-0", "DataQualityMetricsDatasetFacet");
    pub const OWNERSHIP: Self = Self("ownership", "1-0-1", "OwnershipDatasetFacet");
    pub const PROCESSING_ENGINE: Self = Self("processing_engine", "1-1-1", "ProcessingEngineRunFacet");
    pub const SCHEMA: Self = Self("schema", "1-2-0", "SchemaDatasetFacet");
    pub const SQL: Self = Self("sql", "1-1-0", "SQLJobFacet");
    pub const STORAGE: Self = Self("storage", "1-0-1", "StorageDatasetFacet");
    pub const SYMLINKS: Self = Self("symlinks", "1-0-1", "SymlinksDatasetFacet");
    pub const TAGS: Self = Self("tags", "1-0-0", "TagsDatasetFacet");
}

/// The facets of one run, job or dataset.
#[derive(Default, serde::Serialize)]
pub(super) struct Facets(Map<String, Value>);

impl Facets {
    /// Adds a facet whose members are those of the object `content`.
    pub fn add(&mut self, facet: Facet, content: Value) {
        let Facet(key, version, name) = facet;
        let mut content = without_nulls(content);
        content["_producer"] = json!(PRODUCER);
        content["_schemaURL"] = json!(format!(
            "https://openlineage.io/spec/facets/{version}/{name}.json#/$defs/{name}"
        ));
        self.0.insert(key.to_owned(), content);
    }
}

/// The schemas allow a member to be absent, but not to be null.
pub(super) fn without_nulls(mut object: Value) -> Value {
    if let Some(members) = object.as_object_mut() {
        members.retain(|_, value| !value.is_null());
    }
    object
}
