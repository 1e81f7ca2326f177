//! Reads and trims the file's tree before it is checked, while its keys are still spelled as they were written.

use serde_json::{Map, Value};

use super::conform::{Conformer, folded};
use super::overrides::{Names, Override};

/// What SYNQ's own agent can connect to.
const OTHER_WAREHOUSES: [&str; 14] = [
    "bigquery",
    "clickhouse",
    "databricks",
    "db2",
    "duckdb",
    "fabric",
    "motherduck",
    "mssql",
    "mysql",
    "oracle",
    "postgres",
    "redshift",
    "snowflake",
    "trino",
];

/// The value of a key, however that is spelled.
fn value_of<'a>(tree: &'a mut Value, name: &str) -> Option<&'a mut Value> {
    let mut entries = tree.as_object_mut()?.iter_mut();
    entries
        .find(|(key, _)| folded(key) == name)
        .map(|(_, value)| value)
}

fn section<'a>(file: &'a mut Value, name: &str) -> Option<&'a mut Map<String, Value>> {
    value_of(file, name)?.as_object_mut()
}

pub(super) fn names(file: &mut Value) -> Names {
    let mut keys_of = |name| {
        section(file, name)
            .into_iter()
            .flatten()
            .map(|(key, _)| key.clone())
            .collect()
    };
    Names {
        connections: keys_of("connections"),
        organizations: keys_of("organizations"),
        destinations: keys_of("destinations"),
    }
}

/// The keys of each OpenLineage destination. A bare `openlineage:` declares one that has none.
pub(super) fn openlineage_sections(
    file: &mut Value,
) -> impl Iterator<Item = &mut Map<String, Value>> {
    let destinations = section(file, "destinations").into_iter().flatten();
    destinations.filter_map(|(_, destination)| {
        let keys = value_of(destination, "openlineage")?;
        if keys.is_null() || keys == "" {
            *keys = Map::new().into();
        }
        keys.as_object_mut()
    })
}

/// A consumer's URL stays if it can be expanded, so that a dry run checks it.
pub(super) fn remove_consumer_secrets(keys: &mut Map<String, Value>, expanding: &Conformer<'_>) {
    let text = serde_json::json!({"type": "string"});
    keys.retain(|key, value| match folded(key).as_str() {
        "apikey" => false,
        "url" => expanding.conform(value.clone(), &text, "").is_ok(),
        _ => true,
    });
}

/// Tells whether there were any.
pub(super) fn remove_backend_credentials(file: &mut Value) -> bool {
    section(file, "synq").is_some_and(|synq| {
        let keys = synq.len();
        synq.retain(|key, _| !folded(key).starts_with("client"));
        synq.len() < keys
    })
}

/// `synq.ca_file` serves AWS too, so it does not count.
pub(super) fn has_synq_keys(tree: &Value) -> bool {
    let mut keys = tree["synq"].as_object().into_iter().flatten();
    keys.any(|(key, _)| key != "ca_file")
}

/// Gives a warning for each connection that it removes.
pub(super) fn remove_other_warehouses(file: &mut Value) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Some(connections) = section(file, "connections") {
        connections.retain(|id, connection| {
            let mut kinds = ["athena"].into_iter().chain(OTHER_WAREHOUSES);
            match kinds.find(|kind| value_of(connection, kind).is_some()) {
                None | Some("athena") => true,
                Some(kind) => {
                    warnings.push(format!(
                        "connection `{id}` is skipped: it is for {kind}, not Athena"
                    ));
                    false
                }
            }
        });
    }
    warnings
}

/// With `connection_defaults`, a bare `lake:` declares a connection that has no keys of its own.
pub(super) fn accept_bare_connections(file: &mut Value, overrides: &[Override<'_>]) {
    let has_defaults = value_of(file, "connectiondefaults").is_some()
        || (overrides.iter()).any(|layer| !layer.tree["connection_defaults"].is_null());
    for (_, connection) in section(file, "connections").into_iter().flatten() {
        if has_defaults && connection.is_null() {
            *connection = Map::new().into();
        }
    }
}

/// Empties each connection that is still disabled once the overrides and defaults apply. Its name stays,
/// and what tells its account and region, so that no organization reads those in its place.
pub(super) fn empty_disabled_connections(
    file: &mut Value,
    overrides: &[Override<'_>],
    expanding: &Conformer<'_>,
) {
    let boolean = serde_json::json!({"type": "boolean"});
    // A flag that cannot be read is reported when the whole file is checked.
    let by_file = |keys: &mut Value| {
        let written = value_of(keys, "disabled")?.clone();
        expanding.conform(written, &boolean, "").ok()?.as_bool()
    };
    let by_variable = |path: &[&str]| {
        overrides.iter().rev().find_map(|layer| {
            let keys = path.iter().fold(&layer.tree, |tree, key| &tree[key]);
            keys["disabled"].as_bool()
        })
    };
    let by_default = by_variable(&["connection_defaults"])
        .or_else(|| by_file(value_of(file, "connectiondefaults")?));
    let string = serde_json::json!({"type": "string"});
    let has_organizations = section(file, "organizations").is_some_and(|all| !all.is_empty())
        || (overrides.iter()).any(|layer| !layer.tree["organizations"].is_null());
    // A key that is needed and cannot be expanded stays, and so is reported.
    let is_account_needed = has_organizations && by_default != Some(true);
    let tells_account = |key: &str, value: &Value| {
        let keys = ["region", "rolearn", "awsprofile", "accesskeyid"];
        keys.contains(&folded(key).as_str())
            && (is_account_needed || expanding.conform(value.clone(), &string, "").is_ok())
    };
    for (id, connection) in section(file, "connections").into_iter().flatten() {
        let own = by_variable(&["connections", id]).or_else(|| by_file(connection));
        if own.or(by_default) == Some(true)
            && let Some(keys) = connection.as_object_mut()
        {
            keys.retain(|key, value| match (folded(key).as_str(), value) {
                ("athena", Value::Object(athena)) => {
                    athena.retain(|key, value| tells_account(key, value));
                    true
                }
                (key, _) => matches!(key, "disabled" | "name"),
            });
        }
    }
}
