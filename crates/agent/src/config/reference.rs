//! The config's JSON Schema and its reference tables, both made from the types.

use std::fmt::Write;

use itertools::Itertools;
use schemars::generate::SchemaSettings;
use serde_json::Value;

use super::Config;
use super::conform::{takes_boolean, type_of};

pub fn schema() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    settings
        .into_generator()
        .into_root_schema_for::<Config>()
        .into()
}

/// Every key, as Markdown: a table for each section.
pub fn reference() -> String {
    let mut page =
        "# Configuration reference\n\n`athena-agent config-schema --markdown` writes this page. \
                    [Configuration](configuration.md) explains the file.\n"
            .to_owned();
    section(&mut page, "", &schema());
    page
}

fn section(page: &mut String, path: &str, schema: &Value) {
    if path == "connection_defaults" {
        let _ = write!(page, "\n## `{path}`\n\n{}\n", meaning(schema));
        return;
    }
    // The entries of `connections`, `organizations` or `destinations` all have the same keys, which are shown once.
    let entry = &schema["additionalProperties"];
    let (path, keys) = if entry.is_object() {
        (format!("{path}.ID"), &entry["properties"])
    } else {
        (path.to_owned(), &schema["properties"])
    };
    let keys = keys.as_object().into_iter().flatten();
    let (sections, values): (Vec<_>, Vec<_>) =
        keys.partition(|(_, schema)| type_of(schema) == "object");
    if !values.is_empty() {
        let _ = write!(
            page,
            "\n## `{path}`\n\n{}\n\n| key | value | default | meaning |\n| --- | --- | --- | --- |\n",
            meaning(schema)
        );
    }
    for (key, schema) in values {
        let _ = writeln!(
            page,
            "| `{key}` | {} | {} | {} |",
            kind(schema),
            default(&schema["default"]),
            meaning(schema)
        );
    }
    for (key, schema) in sections {
        section(
            page,
            format!("{path}.{key}").trim_start_matches('.'),
            schema,
        );
    }
}

fn meaning(schema: &Value) -> String {
    schema["description"]
        .as_str()
        .unwrap_or_default()
        .replace('\n', " ")
}

fn kind(schema: &Value) -> String {
    if let Some(words) = schema["enum"].as_array() {
        return words
            .iter()
            .filter_map(Value::as_str)
            .map(|word| format!("`{word}`"))
            .join(", ");
    }
    match (type_of(schema), &schema["maximum"]) {
        ("array", _) if takes_boolean(schema) => {
            format!("boolean, or list of {}", kind(&schema["items"]))
        }
        ("array", _) => format!("list of {}", kind(&schema["items"])),
        ("object", _) => format!(
            "{{{}}}",
            schema["properties"]
                .as_object()
                .into_iter()
                .flatten()
                .map(|(key, _)| key)
                .join(", ")
        ),
        ("string", _) => schema["format"].as_str().unwrap_or("text").to_owned(),
        (_, Value::Number(most)) => format!("{} to {most}", schema["minimum"]),
        (kind, _) => kind.to_owned(),
    }
}

fn default(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Array(items) => items.iter().map(default).join(", "),
        Value::String(text) if text.is_empty() => String::new(),
        Value::String(text) => format!("`{text}`"),
        other => format!("`{other}`"),
    }
}
