//! Checks a tree of text against the config's schema, and gives each value the type that its key asks for.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::{Map, Value};

use super::expand::expand;
use super::yaml;

/// The largest number allowed where the schema sets no maximum. A float holds it exactly.
const MAX_NUMBER: f64 = 1e15;

pub(super) struct Conformer<'a> {
    /// What `${VAR}` expands to. `None` for text that is already a variable's value.
    pub variables: Option<&'a BTreeMap<String, String>>,
}

/// A key or word without its case and separators, so that `clientId` is `client_id`.
pub(super) fn folded(word: &str) -> String {
    word.chars()
        .filter(|c| !matches!(c, '_' | '-'))
        .flat_map(char::to_lowercase)
        .collect()
}

/// The types that a schema allows, apart from null.
fn types_of(schema: &Value) -> impl Iterator<Item = &str> {
    let types = &schema["type"];
    let listed = types.as_array().into_iter().flatten();
    listed
        .chain([types])
        .filter_map(Value::as_str)
        .filter(|name| *name != "null")
}

/// The first type that a schema allows.
pub(super) fn type_of(schema: &Value) -> &str {
    types_of(schema).next().unwrap_or("string")
}

/// Whether a schema takes `true` and `false`, alone or beside another type.
pub(super) fn takes_boolean(schema: &Value) -> bool {
    types_of(schema).contains(&"boolean")
}

impl Conformer<'_> {
    /// Gives null for a value that is not set. An error starts with the key's `path`.
    pub fn conform(&self, value: Value, schema: &Value, path: &str) -> Result<Value, String> {
        match (value, type_of(schema)) {
            (Value::Null, _) => Ok(Value::Null),
            (Value::String(text), _) => self.text(&text, schema, path),
            (Value::Array(items), "array") => self.list(items, schema, path),
            (single @ Value::Object(_), "array") => self.list(vec![single], schema, path),
            (Value::Object(entries), "object") => self.object(entries, schema, path),
            (_, "object") => Err(at(path, "expected keys and values, but found a list")),
            _ => Err(at(
                path,
                "expected a single value: quote it if it starts with `[` or `{`",
            )),
        }
    }

    fn text(&self, written: &str, schema: &Value, path: &str) -> Result<Value, String> {
        let at_key = |cause: String| at(path, &cause);
        let text = match self.variables {
            Some(variables) => {
                expand(written, variables, schema["format"] == "secret").map_err(at_key)?
            }
            None => written.to_owned(),
        };
        if let Some(flag) = boolean(&text).filter(|_| takes_boolean(schema)) {
            return Ok(flag.into());
        }
        let is_empty = text.trim().is_empty();
        let without_expansion = Conformer { variables: None };
        match type_of(schema) {
            // A list of rules that is empty by accident would widen the scope.
            "array" | "object" if is_empty && !written.trim().is_empty() => {
                Err(at(path, "its variable is empty: set it, or remove the key"))
            }
            _ if is_empty => Ok(Value::Null),
            "array" | "object" if text.trim_start().starts_with(['[', '{']) => {
                without_expansion.conform(yaml::parse(&text).map_err(at_key)?, schema, path)
            }
            "array" => {
                without_expansion.conform(text.split(',').map(str::trim).collect(), schema, path)
            }
            "object" => Err(at(path, "expected keys and values, but found text")),
            _ => scalar(&text, schema).map_err(at_key),
        }
    }

    fn list(&self, items: Vec<Value>, schema: &Value, path: &str) -> Result<Value, String> {
        let conform_item = |(index, item)| match self.conform(
            item,
            &schema["items"],
            &format!("{path}[{index}]"),
        )? {
            Value::Null => Err(at(
                path,
                &format!("item {index} is empty: fill it in, or remove it"),
            )),
            item => Ok(item),
        };
        items.into_iter().enumerate().map(conform_item).collect()
    }

    fn object(
        &self,
        entries: Map<String, Value>,
        schema: &Value,
        path: &str,
    ) -> Result<Value, String> {
        let known_keys = schema["properties"].as_object();
        let mut conformed = Map::new();
        for (written, value) in entries {
            let (key, key_schema) = match known_keys {
                Some(known) => find_key(known, &written, path)?,
                // Only `connections`, `organizations` and `destinations` have keys that the user chooses.
                None => (&written, &schema["additionalProperties"]),
            };
            let path = child(path, key);
            let is_written_empty = value == "";
            let value = self.conform(value, key_schema, &path)?;
            if !value.is_null() {
                if conformed.insert(key.clone(), value).is_some() {
                    return Err(at(&path, "is given twice: remove one"));
                }
            } else if key_schema["format"] == "pattern" && !is_written_empty {
                // An empty pattern matches everything, so one that is empty by accident would widen the scope.
                return Err(at(&path, "is empty: write a name, or `\"*\"` for all"));
            } else if known_keys.is_none() {
                let needed = match path.split('.').next() {
                    Some("destinations") => "`openlineage` or `files`",
                    Some("organizations") => "`role_name` and `regions`",
                    _ => "`athena.region`",
                };
                return Err(at(&path, &format!("is empty: give it {needed}")));
            }
        }
        Ok(Value::Object(conformed))
    }
}

fn at(path: &str, cause: &str) -> String {
    let path = if path.is_empty() {
        "the top level"
    } else {
        path
    };
    format!("`{path}`: {cause}")
}

fn child(path: &str, key: &str) -> String {
    if path.is_empty() {
        key.to_owned()
    } else {
        format!("{path}.{key}")
    }
}

/// The known key that `written` is a spelling of, with its schema.
fn find_key<'a>(
    known: &'a Map<String, Value>,
    written: &str,
    path: &str,
) -> Result<(&'a String, &'a Value), String> {
    let wanted = folded(written);
    if let Some(found) = known.iter().find(|(key, _)| folded(key) == wanted) {
        return Ok(found);
    }
    let likeness = |key: &str| strsim::jaro_winkler(&folded(key), &wanted);
    let nearest = known
        .keys()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let nearest = nearest.map_or("", String::as_str);
    // `client_secret:abc`, without its space, makes the secret part of a key.
    let shown = written.split([':', '=', ' ']).next().unwrap_or_default();
    let cause = format!("unknown key; the nearest known one is `{nearest}`");
    Err(at(&child(path, shown), &cause))
}

fn scalar(text: &str, schema: &Value) -> Result<Value, String> {
    let word = text.trim();
    if let Some(allowed) = schema["enum"].as_array() {
        return keyword(word, allowed);
    }
    match type_of(schema) {
        "boolean" => Err(format!("`{word}` is neither `true` nor `false`")),
        "integer" | "number" => number(word, schema),
        // A line end that came with a mounted secret or a block scalar is never part of the value.
        _ if schema["format"] == "secret" => Ok(text.trim_end_matches(['\r', '\n']).into()),
        _ => Ok(word.into()),
    }
}

fn boolean(text: &str) -> Option<bool> {
    match text.trim().to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

fn keyword(word: &str, allowed: &[Value]) -> Result<Value, String> {
    let folded_word = folded(word);
    // SYNQ's own agent writes its levels like `LOG_LEVEL_WARN`.
    let meant = match folded_word.strip_prefix("loglevel").unwrap_or(&folded_word) {
        "unspecified" => return Ok(Value::Null),
        "warning" => "warn",
        other => other,
    };
    let names = || allowed.iter().filter_map(Value::as_str);
    let found = names().find(|name| folded(name) == meant);
    found
        .map(Value::from)
        .ok_or_else(|| format!("`{word}` is not one of {}", names().join(", ")))
}

fn number(word: &str, schema: &Value) -> Result<Value, String> {
    let min = schema["minimum"].as_f64().unwrap_or(0.0);
    let max = schema["maximum"].as_f64().unwrap_or(MAX_NUMBER);
    let number = word
        .parse::<f64>()
        .ok()
        .filter(|number| (min..=max).contains(number));
    match (type_of(schema), number) {
        ("number", Some(number)) => Ok(number.into()),
        ("number", None) => Err(format!("`{word}` is not a number from {min} to {max}")),
        (_, Some(number)) if number.fract() == 0.0 => Ok((number as u64).into()),
        _ => Err(format!(
            "`{word}` is not a whole number from {min} to {max}"
        )),
    }
}
