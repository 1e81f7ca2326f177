//! Reads the JSON schemas of Iceberg and Spark, which differ only in the names of keys and types.

use std::collections::BTreeMap;

use athena_agent_model::{Column, DataType, Field};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::error::{Error, Fault};
use crate::limits;

/// A field whose dotted name is longer cannot be a partition, sort or clustering key.
const MAX_PATH_BYTES: usize = 1024;

/// Parsed JSON takes up to about this many times the memory of its text.
pub const JSON_EXPANSION: usize = 12;

/// The columns in Glue's `spark.sql.sources.schema` parameter, typed as in a Hive table.
pub fn spark_columns(json: &str) -> Result<Vec<Column>, Error> {
    match Schema::read(json, Dialect::SparkOnHive) {
        Ok(schema) => Ok(schema.columns),
        Err(fault) => Err(fault.at("spark.sql.sources.schema")),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Iceberg,
    Delta,
    SparkOnHive,
}

pub struct Schema {
    pub columns: Vec<Column>,
    /// Dotted names, by Iceberg's field id or by Delta's dotted physical name.
    pub names: BTreeMap<String, String>,
}

impl Schema {
    /// Each column's type is parsed apart, so one that is unknown or too deep is kept as text and
    /// spoils no other. serde_json's limit on nesting is below that of [`DataType`].
    pub fn read(json: &str, dialect: Dialect) -> Result<Self, Fault> {
        #[derive(Deserialize)]
        struct Root<'a> {
            #[serde(borrow)]
            fields: Vec<BTreeMap<String, &'a RawValue>>,
        }

        limits::DEFINITION.check(json.len())?;
        let mut reader = SchemaReader {
            dialect,
            names: BTreeMap::new(),
        };
        let mut columns = Vec::new();
        for members in serde_json::from_str::<Root>(json)?.fields {
            let type_text = members.get("type").map_or("", |raw| raw.get());
            let field = members
                .into_iter()
                .map(|(key, raw)| (key, serde_json::from_str(raw.get()).unwrap_or(Value::Null)))
                .collect();
            let path = reader
                .record_path(&field, &FieldPath::default())
                .ok_or(Fault::Malformed("a column has no name"))?;
            let data_type = reader
                .data_type(&field["type"], &path)
                .unwrap_or_else(|| DataType::Unparsed(type_text.to_owned()));
            let name = field["name"].as_str().unwrap_or_default();
            columns.push(Column::new(name, data_type, reader.comment(&field)));
        }
        let names = reader.names;
        Ok(Self { columns, names })
    }
}

/// A field's dotted name, and the same in Delta's physical names.
#[derive(Default)]
struct FieldPath {
    logical: String,
    physical: String,
}

struct SchemaReader {
    dialect: Dialect,
    names: BTreeMap<String, String>,
}

impl SchemaReader {
    fn record_path(&mut self, field: &Value, parent: &FieldPath) -> Option<FieldPath> {
        let dotted = |parent: &str, name: &str| match parent {
            "" => name.to_owned(),
            _ if parent.len() > MAX_PATH_BYTES => ".".repeat(MAX_PATH_BYTES + 1),
            _ => format!("{parent}.{name}"),
        };
        let name = field["name"].as_str()?;
        let mapped = field["metadata"]["delta.columnMapping.physicalName"].as_str();
        let path = FieldPath {
            logical: dotted(&parent.logical, &name.to_lowercase()),
            physical: dotted(&parent.physical, mapped.unwrap_or(name)),
        };
        let key = match self.dialect {
            Dialect::Iceberg => field["id"].as_i64().map(|id| id.to_string()),
            _ => mapped.map(|_| path.physical.clone()),
        };
        if let Some(key) = key.filter(|_| path.logical.len() <= MAX_PATH_BYTES) {
            self.names.insert(key, path.logical.clone());
        }
        Some(path)
    }

    fn comment(&self, field: &Value) -> Option<String> {
        let text = match self.dialect {
            Dialect::Iceberg => field["doc"].as_str(),
            _ => field["metadata"]["comment"].as_str(),
        };
        text.filter(|text| !text.is_empty()).map(str::to_owned)
    }

    fn data_type(&mut self, json: &Value, path: &FieldPath) -> Option<DataType> {
        if let Some(name) = json.as_str() {
            return Some(self.scalar(name));
        }
        let is_iceberg = self.dialect == Dialect::Iceberg;
        let mut part = |key: &str| self.data_type(&json[key], path).map(Box::new);
        Some(match json["type"].as_str()? {
            "list" => DataType::Array(part("element")?),
            "array" => DataType::Array(part("elementType")?),
            "map" if is_iceberg => DataType::Map(part("key")?, part("value")?),
            "map" => DataType::Map(part("keyType")?, part("valueType")?),
            "udt" => *part("sqlType")?,
            "struct" => {
                let fields = json["fields"].as_array()?.iter();
                let fields = fields.map(|field| self.field(field, path));
                DataType::Row(fields.collect::<Option<_>>()?)
            }
            _ => return None,
        })
    }

    fn field(&mut self, json: &Value, parent: &FieldPath) -> Option<Field> {
        let path = self.record_path(json, parent)?;
        Some(Field {
            name: json["name"].as_str()?.to_lowercase(),
            data_type: self.data_type(&json["type"], &path)?,
            comment: self.comment(json),
        })
    }

    fn scalar(&self, name: &str) -> DataType {
        let word = name.split(['(', '[']).next().unwrap_or(name);
        DataType::scalar(match (word, self.dialect) {
            ("timestamp" | "timestamp_ntz", Dialect::SparkOnHive) => "timestamp(3)",
            ("timestamp", Dialect::Delta) => "timestamp(3) with time zone",
            ("timestamp" | "timestamp_ntz", _) => "timestamp(6)",
            ("timestamptz", _) => "timestamp(6) with time zone",
            ("timestamp_ns", _) => "timestamp(9)",
            ("timestamptz_ns", _) => "timestamp(9) with time zone",
            ("time", Dialect::Iceberg) => "time(6)",
            ("fixed", _) => "varbinary",
            ("geometry", _) => "geometry",
            ("geography", _) => "geography",
            ("short", _) => "smallint",
            ("byte", _) => "tinyint",
            ("void" | "null", _) => "unknown",
            // The other names are Hive's too.
            _ => return DataType::from_hive(name),
        })
    }
}
