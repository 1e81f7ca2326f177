//! The columns that a schema of the Glue Schema Registry gives a table.
//!
//! A part that has no SQL type, such as a record that contains itself, is typed `unknown` and spoils
//! no other.

mod avro;
mod json_schema;

use athena_agent_model::{Column, DataType, Field};
use serde_json::Value;

use crate::error::{Error, Fault};
use crate::limits;

/// The columns of an Avro record, typed as Hive's Avro SerDe types them. `name` is for errors.
pub fn avro_columns(name: &str, definition: &str) -> Result<Vec<Column>, Error> {
    columns(definition, avro::root_type).map_err(|fault| fault.at(name))
}

/// The columns of an object's JSON Schema. `name` is for errors.
pub fn json_schema_columns(name: &str, definition: &str) -> Result<Vec<Column>, Error> {
    columns(definition, json_schema::root_type).map_err(|fault| fault.at(name))
}

fn columns(
    definition: &str,
    root_type: fn(&Value) -> Result<DataType, Fault>,
) -> Result<Vec<Column>, Fault> {
    limits::DEFINITION.check(definition.len())?;
    let DataType::Row(fields) = root_type(&serde_json::from_str(definition)?)? else {
        return Err(Fault::Malformed("it describes no record with fields"));
    };
    let column = |field: Field| Column::new(&field.name, field.data_type, field.comment);
    Ok(fields.into_iter().map(column).collect())
}

fn unknown() -> DataType {
    DataType::scalar("unknown")
}

/// Writes a schema out within the limits. Each reference repeats the type that it names, so a short
/// schema can stand for a huge one.
#[derive(Default)]
struct Expansion<'a> {
    /// The schemas that are being written out, outermost first.
    open: Vec<&'a Value>,
    bytes: usize,
}

impl<'a> Expansion<'a> {
    /// Gives `false` if `schema` is being written out already, and so contains itself.
    fn enter(&mut self, schema: &'a Value) -> Result<bool, Fault> {
        self.grow(size_of::<Field>())?;
        if self.open.iter().any(|open| std::ptr::eq(*open, schema)) {
            return Ok(false);
        }
        self.open.push(schema);
        limits::SCHEMA_DEPTH.check(self.open.len())?;
        Ok(true)
    }

    fn leave(&mut self) {
        self.open.pop();
    }

    fn field(&mut self, name: &str, data_type: DataType, comment: &Value) -> Result<Field, Fault> {
        let comment = comment.as_str().filter(|text| !text.is_empty());
        self.grow(name.len() + comment.map_or(0, str::len))?;
        Ok(Field {
            name: name.to_lowercase(),
            data_type,
            comment: comment.map(str::to_owned),
        })
    }

    fn grow(&mut self, bytes: usize) -> Result<(), Fault> {
        self.bytes += bytes;
        limits::DEFINITION.check(self.bytes)
    }
}

/// An array's items, or nothing.
fn items(json: &Value) -> &[Value] {
    json.as_array().map_or(&[], Vec::as_slice)
}
