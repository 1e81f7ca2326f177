//! Holds text from a file or a variable against the schema: it names what is wrong, and types the rest.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use itertools::Itertools;
use regex_lite::Regex;
use serde_json::{Map, Value};

use super::yaml;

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

/// The type that a schema asks for, apart from null.
pub(super) fn type_of(schema: &Value) -> &str {
    let mut types = schema["type"]
        .as_array()
        .into_iter()
        .flatten()
        .chain([&schema["type"]]);
    types
        .find_map(|name| name.as_str().filter(|name| *name != "null"))
        .unwrap_or("string")
}

/// Whether a schema takes `true` and `false`, alone or beside another type.
pub(super) fn takes_boolean(schema: &Value) -> bool {
    let types = &schema["type"];
    types == "boolean"
        || types
            .as_array()
            .is_some_and(|types| types.contains(&"boolean".into()))
}

fn boolean(text: &str) -> Option<bool> {
    match text.trim().to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

impl Conformer<'_> {
    /// Null stands for a value that is not set. An error starts with the key's `path`.
    pub fn conform(&self, value: Value, schema: &Value, path: &str) -> Result<Value, String> {
        let at = |cause: String| {
            format!(
                "`{}`: {cause}",
                if path.is_empty() {
                    "the top level"
                } else {
                    path
                }
            )
        };
        match (value, type_of(schema)) {
            (Value::Null, _) => Ok(Value::Null),
            (Value::String(text), kind) => {
                let is_written_empty = text.trim().is_empty();
                let text = self.expand(&text).map_err(at)?;
                if let Some(flag) = boolean(&text).filter(|_| takes_boolean(schema)) {
                    return Ok(flag.into());
                }
                let expanded = Conformer { variables: None };
                match kind {
                    // A list of rules that is empty by accident would widen the scope.
                    "array" | "object" if text.trim().is_empty() && !is_written_empty => Err(at(
                        "its variable is empty: set it, or remove the key".to_owned(),
                    )),
                    _ if text.trim().is_empty() => Ok(Value::Null),
                    "array" | "object" if text.trim_start().starts_with(['[', '{']) => {
                        expanded.conform(yaml::parse(&text).map_err(at)?, schema, path)
                    }
                    "array" => {
                        expanded.conform(text.split(',').map(str::trim).collect(), schema, path)
                    }
                    "object" => Err(at("expected keys and values, but found text".to_owned())),
                    _ => scalar(&text, schema).map_err(at),
                }
            }
            (Value::Array(items), "array") => {
                let item = |(index, item)| match self.conform(
                    item,
                    &schema["items"],
                    &format!("{path}[{index}]"),
                )? {
                    Value::Null => Err(at(format!(
                        "item {index} is empty: fill it in, or remove it"
                    ))),
                    item => Ok(item),
                };
                items.into_iter().enumerate().map(item).collect()
            }
            (lone @ Value::Object(_), "array") => {
                self.conform(Value::Array(vec![lone]), schema, path)
            }
            (Value::Object(entries), "object") => {
                self.object(entries, schema, path).map(Value::Object)
            }
            (_, "object") => Err(at("expected keys and values, but found a list".to_owned())),
            _ => Err(at(
                "expected a single value: quote it if it starts with `[` or `{`".to_owned(),
            )),
        }
    }

    fn object(
        &self,
        entries: Map<String, Value>,
        schema: &Value,
        path: &str,
    ) -> Result<Map<String, Value>, String> {
        let (mut conformed, prefix) = (
            Map::new(),
            if path.is_empty() {
                String::new()
            } else {
                format!("{path}.")
            },
        );
        for (written, value) in entries {
            let (key, inner) = match schema["properties"].as_object() {
                None => (&written, &schema["additionalProperties"]),
                Some(known) => known
                    .iter()
                    .find(|(key, _)| folded(key) == folded(&written))
                    .ok_or_else(|| {
                        let likeness = |key: &&String| {
                            (strsim::jaro_winkler(&folded(key), &folded(&written)) * 1e6) as u32
                        };
                        let nearest = known.keys().max_by_key(likeness).map_or("", String::as_str);
                        // `client_secret:abc`, without its space, makes the secret part of a key.
                        let shown = written.split([':', '=', ' ']).next().unwrap_or_default();
                        format!(
                            "`{prefix}{shown}`: unknown key; the nearest known one is `{nearest}`"
                        )
                    })?,
            };
            let (is_written_empty, path) = (value == "", format!("{prefix}{key}"));
            let value = self.conform(value, inner, &path)?;
            if value.is_null() && inner["format"] == "pattern" && !is_written_empty {
                // An empty pattern matches everything, so one that is empty by accident would widen the scope.
                return Err(format!(
                    "`{path}`: is empty: write a name, or `\"*\"` for all"
                ));
            } else if value.is_null() && schema["properties"].is_null() {
                return Err(format!("`{path}`: is empty: give it `athena.region`"));
            } else if !value.is_null() && conformed.insert(key.clone(), value).is_some() {
                return Err(format!("`{path}`: is given twice: remove one"));
            }
        }
        Ok(conformed)
    }

    fn expand(&self, text: &str) -> Result<String, String> {
        static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\$\$\{|\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}|\$\{")
                .expect("the pattern is a constant")
        });
        let Some(variables) = self.variables else {
            return Ok(text.to_owned());
        };
        let mut fault = None;
        let expanded = REFERENCE.replace_all(text, |found: &regex_lite::Captures<'_>| {
            let (name, default) = (found.get(1).map(|name| name.as_str()), found.get(2));
            match (name, name.and_then(|name| variables.get(name)), default) {
                (None, ..) if &found[0] == "$${" => return "${".to_owned(),
                (_, Some(value), _) if default.is_none() || !value.is_empty() => return value.clone(),
                (.., Some(default)) => return default.as_str().to_owned(),
                (Some(name), ..) => fault = Some(format!("the variable `{name}` is not set: set it, or write `${{{name}:-default}}`")),
                (None, ..) => fault = Some("write a variable as `${VAR}` or `${VAR:-default}`, and a literal `${` as `$${`".to_owned()),
            }
            String::new()
        });
        fault.map_or(Ok(expanded.into_owned()), Err)
    }
}

fn scalar(text: &str, schema: &Value) -> Result<Value, String> {
    let word = text.trim();
    if let Some(allowed) = schema["enum"].as_array() {
        let folded_word = folded(word);
        let meant = match folded_word.strip_prefix("loglevel").unwrap_or(&folded_word) {
            "unspecified" => return Ok(Value::Null),
            "warning" => "warn",
            other => other,
        };
        let names = || allowed.iter().filter_map(Value::as_str);
        let found = names().find(|name| folded(name) == meant);
        return found
            .map(Value::from)
            .ok_or_else(|| format!("`{word}` is not one of {}", names().join(", ")));
    }
    match type_of(schema) {
        "boolean" => Err(format!("`{word}` is neither `true` nor `false`")),
        kind @ ("integer" | "number") => {
            let (least, most) = (
                schema["minimum"].as_f64().unwrap_or(0.0),
                schema["maximum"].as_f64().unwrap_or(1e15),
            );
            let number = word
                .parse::<f64>()
                .ok()
                .filter(|number| (least..=most).contains(number));
            match (kind, number) {
                ("number", Some(number)) => Ok(number.into()),
                (_, Some(number)) if number.fract() == 0.0 => Ok((number as u64).into()),
                ("number", None) => Err(format!("`{word}` is not a number from {least} to {most}")),
                _ => Err(format!(
                    "`{word}` is not a whole number from {least} to {most}"
                )),
            }
        }
        // A line end that came with a mounted secret or a block scalar is never part of the value.
        _ if schema["format"] == "secret" => Ok(text.trim_end_matches(['\r', '\n']).into()),
        _ => Ok(word.into()),
    }
}
