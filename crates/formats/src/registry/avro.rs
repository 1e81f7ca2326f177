//! Avro's types as SQL types.

use std::collections::HashMap;

use athena_agent_model::{DataType, Field};
use serde_json::Value;

use super::{Expansion, items, unknown};
use crate::error::Fault;

const MAX_DECIMAL_DIGITS: u64 = 38;

pub fn root_type(schema: &Value) -> Result<DataType, Fault> {
    let mut reader = Reader::default();
    reader.find_named_types(schema, "")?;
    reader.data_type(schema, "")
}

#[derive(Default)]
struct Reader<'a> {
    /// Records, enums and fixed types, by namespace and name.
    named: HashMap<(&'a str, &'a str), &'a Value>,
    expansion: Expansion<'a>,
}

impl<'a> Reader<'a> {
    fn find_named_types(&mut self, schema: &'a Value, enclosing: &'a str) -> Result<(), Fault> {
        for member in items(schema) {
            self.find_named_types(member, enclosing)?;
        }
        if !schema.is_object() {
            return Ok(());
        }
        let name = declared_name(schema, enclosing);
        if let Some(name) = name {
            // A namespace is hashed again for each type in it.
            self.expansion.grow(name.0.len())?;
            self.named.entry(name).or_insert(schema);
        }
        let namespace = name.map_or(enclosing, |(namespace, _)| namespace);
        let fields = items(&schema["fields"]).iter().map(|field| &field["type"]);
        fields
            .chain([&schema["type"], &schema["items"], &schema["values"]])
            .try_for_each(|inner| self.find_named_types(inner, namespace))
    }

    fn data_type(&mut self, schema: &'a Value, namespace: &'a str) -> Result<DataType, Fault> {
        if !self.expansion.enter(schema)? {
            return Ok(unknown());
        }
        let data_type = match schema {
            Value::String(name) => self.type_named(name, namespace),
            Value::Array(members) => self.union(members, namespace),
            Value::Object(_) => self.complex_type(schema, namespace),
            _ => Ok(unknown()),
        };
        self.expansion.leave();
        data_type
    }

    fn type_named(&mut self, name: &'a str, namespace: &'a str) -> Result<DataType, Fault> {
        Ok(DataType::scalar(match name {
            "boolean" => "boolean",
            "int" => "integer",
            "long" => "bigint",
            "float" => "real",
            "double" => "double",
            "bytes" => "varbinary",
            "string" => "varchar",
            _ => {
                self.expansion.grow(namespace.len() + name.len())?;
                let candidates = [full_name(name, namespace), ("", name)];
                let found = candidates
                    .iter()
                    .find_map(|name| self.named.get_key_value(name));
                return match found {
                    Some((&(namespace, _), &schema)) => self.data_type(schema, namespace),
                    None => Ok(unknown()),
                };
            }
        }))
    }

    /// Trino reads a union of several types as a row, whose `tag` says which field is set.
    fn union(&mut self, members: &'a [Value], namespace: &'a str) -> Result<DataType, Fault> {
        self.expansion.grow(members.len())?;
        let mut types = Vec::new();
        for member in members {
            if member != "null" && member["type"] != "null" {
                types.push(self.data_type(member, namespace)?);
            }
        }
        if types.len() <= 1 {
            return Ok(types.pop().unwrap_or_else(unknown));
        }
        let field = |name, data_type| Field {
            name,
            data_type,
            comment: None,
        };
        let mut fields = vec![field("tag".to_owned(), DataType::scalar("tinyint"))];
        for (index, data_type) in types.into_iter().enumerate() {
            fields.push(field(format!("field{index}"), data_type));
        }
        Ok(DataType::Row(fields))
    }

    fn complex_type(&mut self, schema: &'a Value, namespace: &'a str) -> Result<DataType, Fault> {
        if let Some(logical) = logical_type(schema) {
            return Ok(logical);
        }
        Ok(match schema["type"].as_str() {
            Some("record" | "error") => self.record(schema, namespace)?,
            Some("enum") => DataType::scalar("varchar"),
            Some("fixed") => DataType::scalar("varbinary"),
            Some("array") => DataType::Array(self.data_type(&schema["items"], namespace)?.into()),
            Some("map") => DataType::Map(
                DataType::scalar("varchar").into(),
                self.data_type(&schema["values"], namespace)?.into(),
            ),
            _ => self.data_type(&schema["type"], namespace)?,
        })
    }

    fn record(&mut self, schema: &'a Value, enclosing: &'a str) -> Result<DataType, Fault> {
        let namespace = declared_name(schema, enclosing).map_or(enclosing, |name| name.0);
        let mut fields = Vec::new();
        for field in items(&schema["fields"]) {
            let name = field["name"].as_str();
            let name = name.ok_or(Fault::Malformed("a field has no name"))?;
            let data_type = self.data_type(&field["type"], namespace)?;
            fields.push(self.expansion.field(name, data_type, &field["doc"])?);
        }
        Ok(if fields.is_empty() {
            unknown()
        } else {
            DataType::Row(fields)
        })
    }
}

/// The logical types that Hive knows. It reads the others as the type that stores them.
fn logical_type(schema: &Value) -> Option<DataType> {
    match (schema["type"].as_str()?, schema["logicalType"].as_str()?) {
        ("int", "date") => Some(DataType::scalar("date")),
        ("long", "timestamp-millis") => Some(DataType::from_hive("timestamp")),
        ("bytes" | "fixed", "decimal") => {
            let precision = schema["precision"].as_u64()?;
            let scale = schema["scale"].as_u64().unwrap_or(0);
            ((1..=MAX_DECIMAL_DIGITS).contains(&precision) && scale <= precision)
                .then(|| DataType::from_hive(&format!("decimal({precision},{scale})")))
        }
        _ => None,
    }
}

fn declared_name<'a>(schema: &'a Value, enclosing: &'a str) -> Option<(&'a str, &'a str)> {
    let namespace = schema["namespace"].as_str().unwrap_or(enclosing);
    Some(full_name(schema["name"].as_str()?, namespace))
}

/// A name with a dot brings its own namespace.
fn full_name<'a>(name: &'a str, namespace: &'a str) -> (&'a str, &'a str) {
    name.rsplit_once('.').unwrap_or((namespace, name))
}
