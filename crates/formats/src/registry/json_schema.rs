//! JSON Schema's types as SQL types.

use std::collections::HashSet;

use athena_agent_model::DataType;
use itertools::Itertools;
use serde_json::Value;

use super::{Expansion, items, unknown};
use crate::error::Fault;

pub fn root_type(schema: &Value) -> Result<DataType, Fault> {
    let mut reader = Reader {
        root: schema,
        expansion: Expansion::default(),
    };
    reader.data_type(schema)
}

struct Reader<'a> {
    root: &'a Value,
    expansion: Expansion<'a>,
}

impl<'a> Reader<'a> {
    fn data_type(&mut self, schema: &'a Value) -> Result<DataType, Fault> {
        if !self.expansion.enter(schema)? {
            return Ok(unknown());
        }
        let data_type = self.combined_type(schema);
        self.expansion.leave();
        data_type
    }

    /// A value must match the schema's own keywords, its `$ref` and all of its `allOf`.
    fn combined_type(&mut self, schema: &'a Value) -> Result<DataType, Fault> {
        let reference = schema["$ref"].as_str().unwrap_or_default();
        self.expansion.grow(reference.len())?;
        // Only a reference into the same document is followed.
        let target = reference
            .strip_prefix('#')
            .and_then(|pointer| self.root.pointer(pointer));
        let mut parts = Vec::new();
        for part in target.into_iter().chain(items(&schema["allOf"])) {
            parts.push(self.data_type(part)?);
        }
        parts.push(self.own_type(schema)?);
        parts.push(self.common_type(schema)?);
        parts.retain(|part| *part != unknown());
        if !matches!(parts.first(), Some(DataType::Row(_))) {
            return Ok(parts.into_iter().next().unwrap_or_else(unknown));
        }
        let mut fields = Vec::new();
        for part in parts {
            if let DataType::Row(more) = part {
                fields.extend(more);
            }
        }
        let mut names = HashSet::new();
        fields.retain(|field| names.insert(field.name.clone()));
        Ok(DataType::Row(fields))
    }

    /// The type that all the alternatives other than null agree on.
    fn common_type(&mut self, schema: &'a Value) -> Result<DataType, Fault> {
        let mut types = Vec::new();
        for alternative in items(&schema["oneOf"])
            .iter()
            .chain(items(&schema["anyOf"]))
        {
            let data_type = self.data_type(alternative)?;
            types.extend((alternative["type"] != "null").then_some(data_type));
        }
        Ok(types
            .into_iter()
            .all_equal_value()
            .unwrap_or_else(|_| unknown()))
    }

    fn own_type(&mut self, schema: &'a Value) -> Result<DataType, Fault> {
        let listed = items(&schema["type"]);
        let choices = items(&schema["enum"]);
        self.expansion.grow(listed.len() + choices.len())?;
        let names: Vec<_> = listed
            .iter()
            .chain([&schema["type"]])
            .filter_map(Value::as_str)
            .filter(|name| *name != "null")
            .collect();
        let has_text_choices = choices.iter().any(Value::is_string)
            && choices.iter().all(|it| it.is_string() || it.is_null());
        Ok(match names[..] {
            ["string"] => DataType::scalar("varchar"),
            ["boolean"] => DataType::scalar("boolean"),
            ["integer"] => DataType::scalar("bigint"),
            ["number"] | ["integer", "number"] | ["number", "integer"] => {
                DataType::scalar("double")
            }
            ["array"] => DataType::Array(self.data_type(&schema["items"])?.into()),
            [] if has_text_choices => DataType::scalar("varchar"),
            ["object"] | [] => self.object(schema)?,
            _ => unknown(),
        })
    }

    fn object(&mut self, schema: &'a Value) -> Result<DataType, Fault> {
        let mut fields = Vec::new();
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            let data_type = self.data_type(property)?;
            let comment = &property["description"];
            fields.push(self.expansion.field(name, data_type, comment)?);
        }
        let values = &schema["additionalProperties"];
        Ok(if !fields.is_empty() {
            DataType::Row(fields)
        } else if values.is_object() {
            let keys = DataType::scalar("varchar");
            DataType::Map(keys.into(), self.data_type(values)?.into())
        } else {
            unknown()
        })
    }
}
