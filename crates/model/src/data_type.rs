//! Column types, and their two spellings: Trino's for the backend and Hive's for DDL.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, Visitor};
use serde::{Deserialize, Serialize};

use crate::type_parser::SPELLINGS;

/// The type of a column. It displays as `information_schema` spells it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum DataType {
    /// A type without parts, in Trino's spelling: `varchar`, `timestamp(6) with time zone`.
    Scalar(#[serde(deserialize_with = "deserialize_spelling")] Cow<'static, str>),
    /// `array(element)`.
    Array(Box<DataType>),
    /// `map(key, value)`.
    Map(Box<DataType>, Box<DataType>),
    /// `row(name type, …)`.
    Row(Vec<Field>),
    /// Text that could not be read as a type, kept as it was written.
    Unparsed(String),
}

/// A member of a [`DataType::Row`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    /// Empty in an anonymous row.
    pub name: String,
    /// Its type.
    pub data_type: DataType,
    /// Its comment.
    pub comment: Option<String>,
}

impl DataType {
    /// A type without parts, given in Trino's spelling.
    pub fn scalar(spelling: impl Into<Cow<'static, str>>) -> Self {
        Self::Scalar(spelling.into())
    }

    /// The fields of a row, or of the rows inside arrays of any depth. Empty for other types.
    pub fn fields(&self) -> &[Field] {
        match self {
            Self::Row(fields) => fields,
            Self::Array(element) => element.fields(),
            _ => &[],
        }
    }

    /// Displays the type as Athena's DDL spells it: `struct<a:string>`.
    pub fn hive(&self) -> impl fmt::Display {
        fmt::from_fn(move |f| self.write_hive(f))
    }

    fn write_hive(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(name) => f.write_str(match name.as_ref() {
                "varchar" | "uuid" | "json" => "string",
                "integer" => "int",
                "real" => "float",
                "varbinary" => "binary",
                name if name.starts_with("timestamp") => "timestamp",
                name => name,
            }),
            Self::Array(element) => write!(f, "array<{}>", element.hive()),
            Self::Map(key, value) => write!(f, "map<{},{}>", key.hive(), value.hive()),
            Self::Row(fields) => {
                f.write_str("struct<")?;
                for (index, field) in fields.iter().enumerate() {
                    f.write_str(if index == 0 { "" } else { "," })?;
                    write!(f, "{}:{}", backquoted(&field.name), field.data_type.hive())?;
                }
                f.write_str(">")
            }
            Self::Unparsed(text) => f.write_str(text),
        }
    }
}

/// Nearly every column has one of a few types, whose spellings need no allocation.
fn deserialize_spelling<'de, D: Deserializer<'de>>(from: D) -> Result<Cow<'static, str>, D::Error> {
    struct Spelling;

    impl Visitor<'_> for Spelling {
        type Value = Cow<'static, str>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a type's name")
        }

        fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
            let common = SPELLINGS.iter().find(|(_, trino)| *trino == text);
            Ok(common.map_or_else(|| text.to_owned().into(), |(_, trino)| (*trino).into()))
        }
    }

    from.deserialize_str(Spelling)
}

/// Displays a name as Hive's DDL quotes it, in backticks.
pub fn backquoted(name: &str) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        for piece in name.split('`') {
            f.write_str("`")?;
            f.write_str(piece)?;
            f.write_str("`")?;
        }
        Ok(())
    })
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(name) => f.write_str(name),
            Self::Array(element) => write!(f, "array({element})"),
            Self::Map(key, value) => write!(f, "map({key}, {value})"),
            Self::Row(fields) => {
                f.write_str("row(")?;
                for (index, field) in fields.iter().enumerate() {
                    let comma = if index == 0 { "" } else { ", " };
                    let space = if field.name.is_empty() { "" } else { " " };
                    write!(f, "{comma}{}{space}{}", field.name, field.data_type)?;
                }
                f.write_str(")")
            }
            Self::Unparsed(text) => f.write_str(text),
        }
    }
}
