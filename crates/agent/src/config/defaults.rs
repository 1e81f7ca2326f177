//! Gives each connection the keys of `connection_defaults` that it does not set itself.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde_json::{Map, Value};

/// The keys of `athena` that choose an identity. Mixed from two places, the wrong one could win.
const CREDENTIAL_KEYS: [&str; 4] = [
    "access_key_id",
    "secret_access_key",
    "session_token",
    "aws_profile",
];
/// The one list that adds up. If it were replaced, hiding one more table would reveal all the others.
const EXCLUDE_KEY: &str = "athena.scope.exclude";

/// Fills `connection` in, and gives the dotted keys that came from `defaults`. Both trees conform to the schema.
pub(super) fn inherit(connection: &mut Value, defaults: &Value) -> BTreeSet<String> {
    let mut inherited = BTreeSet::new();
    let defaults = without_conflicts(defaults, connection);
    if let (Value::Object(own), Value::Object(defaults)) = (connection, defaults) {
        fill(own, defaults, "", &mut inherited);
    }
    inherited
}

/// Leaves out the defaults that would contradict the connection's own keys.
fn without_conflicts(defaults: &Value, connection: &Value) -> Value {
    let mut defaults = defaults.clone();
    let own = &connection["athena"];
    if let Some(athena) = defaults.get_mut("athena").and_then(Value::as_object_mut) {
        if CREDENTIAL_KEYS.iter().any(|key| !own[key].is_null()) {
            athena.retain(|key, _| !CREDENTIAL_KEYS.contains(&key.as_str()));
        }
        if own["role_arn"].is_null() && !athena.contains_key("role_arn") {
            athena.remove("external_id");
        }
    }
    if connection["query"]["encryption"] == "SSE_S3"
        && let Some(query) = defaults.get_mut("query").and_then(Value::as_object_mut)
    {
        query.remove("kms_key");
    }
    defaults
}

fn fill(
    own: &mut Map<String, Value>,
    defaults: Map<String, Value>,
    prefix: &str,
    inherited: &mut BTreeSet<String>,
) {
    for (key, default) in defaults {
        let path = format!("{prefix}{key}");
        if !own.contains_key(&key) {
            inherited.insert(path.clone());
        }
        match default {
            Value::Object(defaults) => {
                if let Value::Object(own) = own.entry(key).or_insert_with(|| Map::new().into()) {
                    fill(own, defaults, &format!("{path}."), inherited);
                }
            }
            Value::Array(rules) if path == EXCLUDE_KEY => {
                let own = own.entry(key).or_insert(Value::Null);
                let own_rules = own.as_array().into_iter().flatten().cloned();
                *own = rules.into_iter().chain(own_rules).unique().collect();
            }
            value => _ = own.entry(key).or_insert(value),
        }
    }
}
