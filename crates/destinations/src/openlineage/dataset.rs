//! Describes a table as an OpenLineage dataset: its names, and what the store knows of it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use athena_agent_engine::delivery::Origin;
use athena_agent_model::{
    Column, DEFAULT_CATALOG, DataType, Metrics, ObjectKind, Table, TableName, Tag, Upstream,
};
use athena_agent_store::{Error, Transaction};
use serde::Serialize;
use serde_json::{Value, json};

use super::DatasetNames;
use super::facet::{Facet, Facets, without_nulls};
use crate::timestamp;

/// These tags have facets of their own.
const STANDARD_TAGS: [&str; 3] = ["format", "location", "owner"];
const TABLE_FORMATS: [&str; 3] = ["iceberg", "delta", "hudi"];

/// One of a dataset's names.
#[derive(Clone, Serialize)]
struct Identifier {
    namespace: String,
    name: String,
}

#[derive(Serialize)]
pub(super) struct Dataset {
    #[serde(flatten)]
    identifier: Identifier,
    pub facets: Facets,
    /// Its current columns. Empty if they are not known.
    #[serde(skip)]
    columns: Arc<[Column]>,
}

/// Which columns a dataset is given.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Columns {
    /// Those of the last listing. A table's own event is sent again only when these change.
    Listed,
    /// Those of a lookup, if there is one. It is newer than the listing, and may be all that there is.
    Latest,
}

impl Dataset {
    /// Reads what is known of a table. One that is not in the store still has its names.
    pub fn read(
        store: &Transaction<'_>,
        origin: &Origin,
        main_name: DatasetNames,
        name: &TableName,
        columns: Columns,
    ) -> Result<Self, Error> {
        let table = store.table(name)?.map(|record| record.table);
        let lookup = match columns {
            Columns::Listed => None,
            Columns::Latest => store.looked_up_table(name)?,
        };
        let shape = lookup.as_ref().and_then(|known| known.answer.shape());
        let columns = match (shape, &table) {
            (Some(shape), _) => shape.columns.clone(),
            (None, Some(table)) => table.columns.as_slice().into(),
            (None, None) => Arc::default(),
        };
        let athena = athena_name(origin, name);
        let (identifier, other_name) = match (main_name, glue_name(origin, name)) {
            (DatasetNames::Glue, Some(glue)) => (glue, Some(athena)),
            (_, glue) => (athena, glue),
        };
        let mut facets = Facets::default();
        let source = &identifier.namespace;
        facets.add(Facet::DATA_SOURCE, json!({"name": source, "uri": source}));
        let location = table
            .as_ref()
            .and_then(|table| s3_name(tag(table, "location")?));
        add_symlinks(&mut facets, other_name, location);
        if !columns.is_empty() {
            let fields = columns
                .iter()
                .map(|column| (&column.name, &column.data_type, &column.comment));
            facets.add(Facet::SCHEMA, json!({"fields": schema_fields(fields)}));
        }
        if let Some(table) = &table {
            add_definition(&mut facets, table);
        }
        if let Some(record) = store.measurement(name)? {
            add_metrics(&mut facets, record.measurement.metrics);
        }
        Ok(Self {
            identifier,
            facets,
            columns,
        })
    }

    /// Adds the flows into this dataset whose columns still exist at both ends. An input whose columns
    /// are not known, as its database cannot be read just now, is taken to have them.
    pub fn add_column_lineage<'a>(
        &mut self,
        inputs: impl Iterator<Item = (&'a Upstream, &'a Self)>,
    ) {
        let own_columns = self.column_names();
        let mut sources = BTreeMap::<&str, Vec<Value>>::new();
        for (upstream, input) in inputs {
            let input_columns = input.column_names();
            let Identifier { namespace, name } = &input.identifier;
            for flow in &upstream.columns {
                if (input_columns.is_empty() || input_columns.contains(&*flow.upstream))
                    && own_columns.contains(&*flow.downstream)
                {
                    let field = json!({
                        "namespace": namespace,
                        "name": name,
                        "field": flow.upstream,
                        "transformations": [{"type": "DIRECT"}],
                    });
                    sources.entry(&flow.downstream).or_default().push(field);
                }
            }
        }
        if !sources.is_empty() {
            let fields: Value = sources
                .into_iter()
                .map(|(column, fields)| (column, json!({"inputFields": fields})))
                .collect();
            self.facets
                .add(Facet::COLUMN_LINEAGE, json!({"fields": fields}));
        }
    }

    fn column_names(&self) -> HashSet<&str> {
        self.columns.iter().map(|column| &*column.name).collect()
    }
}

fn athena_name(origin: &Origin, name: &TableName) -> Identifier {
    let catalog = origin.catalog_spelling(name.catalog());
    Identifier {
        namespace: format!("awsathena://athena.{}.amazonaws.com", origin.region()),
        name: format!("{catalog}.{}.{}", name.database(), name.table()),
    }
}

/// Only the default catalog is known to be this account's own Glue.
fn glue_name(origin: &Origin, name: &TableName) -> Option<Identifier> {
    let region = origin.region();
    let partition = match region {
        _ if region.starts_with("cn-") => "aws-cn",
        _ if region.starts_with("us-gov-") => "aws-us-gov",
        _ if region.starts_with("eusc-") => "aws-eusc",
        _ => "aws",
    };
    name.catalog()
        .eq_ignore_ascii_case(DEFAULT_CATALOG)
        .then(|| Identifier {
            namespace: format!("arn:{partition}:glue:{region}:{}", origin.account()),
            name: format!("table/{}/{}", name.database(), name.table()),
        })
}

/// The key has no outer slashes, as Spark sends it.
fn s3_name(location: &str) -> Option<Identifier> {
    let (scheme, path) = location.split_once("://")?;
    let (bucket, key) = path.split_once('/').unwrap_or((path, ""));
    let key = key.trim_matches('/');
    matches!(scheme, "s3" | "s3a" | "s3n").then(|| Identifier {
        namespace: format!("s3://{bucket}"),
        name: if key.is_empty() { "/" } else { key }.to_owned(),
    })
}

fn tag<'a>(table: &'a Table, name: &str) -> Option<&'a str> {
    let tag = table.object.tags.iter().find(|tag| tag.name == name)?;
    Some(&tag.value)
}

/// DataHub and OpenMetadata rename a dataset after a `TABLE` symlink, so S3's must be a `LOCATION`.
fn add_symlinks(facets: &mut Facets, table: Option<Identifier>, location: Option<Identifier>) {
    let identifiers: Vec<_> = [(table, "TABLE"), (location, "LOCATION")]
        .into_iter()
        .filter_map(|(identifier, kind)| {
            let Identifier { namespace, name } = identifier?;
            Some(json!({"namespace": namespace, "name": name, "type": kind}))
        })
        .collect();
    if !identifiers.is_empty() {
        facets.add(Facet::SYMLINKS, json!({"identifiers": identifiers}));
    }
}

fn schema_fields<'a>(
    fields: impl Iterator<Item = (&'a String, &'a DataType, &'a Option<String>)>,
) -> Vec<Value> {
    let describe = |((name, data_type, comment), position): ((_, &DataType, _), u32)| {
        let nested: Vec<_> = (data_type.fields().iter())
            .map(|field| (&field.name, &field.data_type, &field.comment))
            .collect();
        without_nulls(json!({
            "name": name,
            "type": data_type.to_string(),
            "description": comment,
            "ordinal_position": position,
            "fields": (!nested.is_empty()).then(|| schema_fields(nested.into_iter())),
        }))
    };
    fields.zip(1..).map(describe).collect()
}

fn add_definition(facets: &mut Facets, table: &Table) {
    let dataset_type = match table.object.kind {
        ObjectKind::Table => json!({"datasetType": "TABLE"}),
        ObjectKind::View => json!({"datasetType": "VIEW"}),
        ObjectKind::MaterializedView => json!({"datasetType": "VIEW", "subType": "MATERIALIZED"}),
    };
    facets.add(Facet::DATASET_TYPE, dataset_type);
    if let Some(comment) = &table.object.comment {
        facets.add(Facet::DOCUMENTATION, json!({"description": comment}));
    }
    if let Some(format) = tag(table, "format") {
        let storage = if TABLE_FORMATS.contains(&format) {
            json!({"storageLayer": format})
        } else {
            json!({"storageLayer": "hive", "fileFormat": format})
        };
        facets.add(Facet::STORAGE, storage);
    }
    if let Some(owner) = tag(table, "owner") {
        facets.add(Facet::OWNERSHIP, json!({"owners": [{"name": owner}]}));
    }
    let describe = |tag: &Tag, column: Option<&str>| {
        without_nulls(
            json!({"key": tag.name, "value": tag.value, "source": "GLUE", "field": column}),
        )
    };
    let mut tags: Vec<_> = (table.object.tags.iter())
        .filter(|tag| !STANDARD_TAGS.contains(&tag.name.as_str()))
        .map(|tag| describe(tag, None))
        .collect();
    for column in &table.columns {
        tags.extend(
            column
                .tags
                .iter()
                .map(|tag| describe(tag, Some(&column.name))),
        );
    }
    if !tags.is_empty() {
        facets.add(Facet::TAGS, json!({"tags": tags}));
    }
}

fn add_metrics(facets: &mut Facets, metrics: Metrics) {
    if metrics != Metrics::default() {
        let numbers = json!({
            "rowCount": metrics.row_count,
            "bytes": metrics.size_bytes,
            "fileCount": metrics.file_count,
            "lastUpdated": metrics.updated_at.map(timestamp),
            "columnMetrics": {},
        });
        facets.add(Facet::METRICS, numbers);
    }
}
