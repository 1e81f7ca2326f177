//! A table as Glue holds it, and what its many writers mean by it.

use std::collections::{BTreeMap, HashSet};

use athena_agent_formats::{Layout, spark_columns};
use athena_agent_model::{Column, DataType, ObjectKind, PartitionField, SortField, TableName};
use aws_sdk_glue::types::{self as glue, SerDeInfo, StorageDescriptor};

use super::Address;

/// Words in the name of a Spark provider or a `table_type` that stand for plain files.
const PLAIN_FILES: [&str; 8] = [
    "parquet", "orc", "avro", "json", "csv", "text", "hive", "external",
];

/// A table or view that was listed and is in scope. [`Scraper::describe`](crate::Scraper::describe) reads it.
// Each part of Glue's entry that goes into a description must also go into its fingerprint.
pub struct Entry {
    pub(super) name: TableName,
    /// `None` in a federated catalog.
    pub(super) address: Option<Address>,
    /// Boxed, as it is large and moves through several futures.
    pub(super) glue: Box<glue::Table>,
}

/// How a table's files are organised.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Iceberg,
    Delta,
    Hudi,
    Symlink,
    Hive,
    /// Its data is not simply the files under its location.
    Other,
}

impl Entry {
    /// Its name.
    pub fn name(&self) -> &TableName {
        &self.name
    }

    pub(super) fn parameter(&self, key: &str) -> Option<&str> {
        let value = self.glue.parameters()?.get(key)?;
        (!value.is_empty()).then_some(value)
    }

    pub(super) fn has_parameter(&self, key: &str, value: &str) -> bool {
        self.parameter(key)
            .is_some_and(|found| found.trim().eq_ignore_ascii_case(value))
    }

    pub(super) fn parameters(&self) -> impl Iterator<Item = (&String, &String)> {
        self.glue.parameters().into_iter().flatten()
    }

    pub(super) fn descriptor(&self) -> Option<&StorageDescriptor> {
        self.glue.storage_descriptor()
    }

    pub(super) fn serde(&self) -> Option<&SerDeInfo> {
        self.descriptor()?.serde_info()
    }

    pub(super) fn format(&self) -> Format {
        let is = |name| {
            self.has_parameter("table_type", name)
                || self.has_parameter("spark.sql.sources.provider", name)
        };
        let input = self
            .descriptor()
            .and_then(StorageDescriptor::input_format)
            .unwrap_or_default();
        let handler = self.parameter("storage_handler");
        let is_of_other_files = |key: &str| {
            let name = self.parameter(key).map(str::to_lowercase);
            name.is_some_and(|name| !PLAIN_FILES.iter().any(|word| name.contains(word)))
        };
        let first_column = self.descriptor().and_then(|found| found.columns().first());
        if is("iceberg")
            || self.parameter("metadata_location").is_some()
            || handler.is_some_and(|name| name.contains("Iceberg"))
        {
            Format::Iceberg
        } else if input.ends_with("SymlinkTextInputFormat") {
            Format::Symlink
        } else if is("delta") {
            Format::Delta
        } else if is("hudi")
            || input.contains("Hoodie")
            || first_column.is_some_and(|first| first.name().starts_with("_hoodie_"))
        {
            Format::Hudi
        } else if handler.is_some()
            || is_of_other_files("table_type")
            || is_of_other_files("spark.sql.sources.provider")
            || self.glue.table_type() == Some("GOVERNED")
            || self.kind() == ObjectKind::MaterializedView
        {
            Format::Other
        } else {
            Format::Hive
        }
    }

    pub(super) fn location(&self) -> Option<&str> {
        let stated = self
            .descriptor()?
            .location()
            .filter(|location| !location.is_empty());
        // Spark keeps the true location of its own tables in the SerDe.
        let spark = || Some(self.serde()?.parameters()?.get("path")?.as_str());
        stated
            .filter(|location| !location.contains("__PLACEHOLDER__"))
            .or_else(spark)
    }

    /// Athena writes the parameter, and other tools the description.
    pub(super) fn comment(&self) -> Option<String> {
        let is_marker = |text: &&str| matches!(*text, "Presto View" | "Presto Materialized View");
        let comment = self.parameter("comment").filter(|text| !is_marker(text));
        comment
            .or(self.glue.description())
            .filter(|text| !text.is_empty())
            .map(str::to_owned)
    }

    /// All that Glue says of its shape.
    pub(super) fn layout(&self) -> Layout {
        let descriptor = self.descriptor();
        let sorted_by = descriptor
            .map(StorageDescriptor::sort_columns)
            .unwrap_or_default();
        let sort_field = |order: &glue::Order| SortField {
            key: PartitionField::identity(order.column()),
            descending: order.sort_order() == 0,
        };
        let bucketed = descriptor.filter(|descriptor| descriptor.number_of_buckets() > 0);
        let bucketed_by = bucketed
            .map(StorageDescriptor::bucket_columns)
            .unwrap_or_default();
        let keys = self.glue.partition_keys().iter();
        Layout {
            columns: self.columns(),
            comment: self.comment(),
            partitioning: keys
                .map(|key| PartitionField::identity(key.name()))
                .collect(),
            sort_order: sorted_by.iter().map(sort_field).collect(),
            clustering: bucketed_by.iter().map(|name| name.to_lowercase()).collect(),
            location: self.location().map(str::to_owned),
            properties: BTreeMap::new(),
        }
    }

    fn columns(&self) -> Vec<Column> {
        let listed = self
            .descriptor()
            .map(StorageDescriptor::columns)
            .unwrap_or_default();
        let is_placeholder = match listed {
            [] => true,
            [only] => only.name() == "col" && only.r#type() == Some("array<string>"),
            _ => false,
        };
        let mut columns = match is_placeholder.then(|| self.spark_columns()).flatten() {
            Some(columns) => columns,
            None if is_placeholder && self.parameter("spark.sql.sources.provider").is_some() => {
                Vec::new()
            }
            None => {
                let mut columns = Vec::with_capacity(listed.len());
                columns.extend(listed.iter().filter_map(column));
                columns
            }
        };
        let keys: Vec<_> = self
            .glue
            .partition_keys()
            .iter()
            .filter_map(column)
            .collect();
        if !keys.is_empty() {
            let names: HashSet<_> = keys.iter().map(|key| key.name.as_str()).collect();
            columns.retain(|column| !names.contains(column.name.as_str()));
        }
        columns.extend(keys);
        columns
    }

    fn spark_columns(&self) -> Option<Vec<Column>> {
        const KEY: &str = "spark.sql.sources.schema";
        if let Some(whole) = self.parameter(KEY) {
            return spark_columns(whole).ok();
        }
        let count: usize = self
            .parameter(&format!("{KEY}.numParts"))?
            .trim()
            .parse()
            .ok()?;
        let parts = (0..count).map(|index| self.parameter(&format!("{KEY}.part.{index}")));
        spark_columns(&parts.collect::<Option<String>>()?).ok()
    }
}

/// `None` for a column that Iceberg dropped and Glue still lists.
fn column(column: &glue::Column) -> Option<Column> {
    let parameter = |key: &str| Some(column.parameters()?.get(key)?.as_str());
    if parameter("iceberg.field.current") == Some("false") {
        return None;
    }
    let data_type = match parameter("trino_type_id") {
        Some(exact) => DataType::from_trino(exact),
        None => DataType::from_hive(column.r#type().unwrap_or_default()),
    };
    Some(Column::new(
        column.name(),
        data_type,
        column.comment.clone(),
    ))
}
