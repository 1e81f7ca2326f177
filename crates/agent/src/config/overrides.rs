//! Reads `ATHENA_AGENT_A__B=c` as an override of the key `a.b`.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::{Value, json};

use super::conform::Conformer;
use super::{Invalid, parse_member_id};

const PREFIX: &str = "ATHENA_AGENT_";

/// What one variable sets.
pub(super) struct Override<'a> {
    pub variable: &'a str,
    /// Its value under its keys, such as `{a: {b: c}}`, conformed to the schema.
    pub tree: Value,
    /// How many keys its name has.
    depth: usize,
}

/// The names that the file gives to its connections, organizations and destinations.
pub(super) struct Names {
    pub connections: Vec<String>,
    pub organizations: Vec<String>,
    pub destinations: Vec<String>,
}

/// The overrides among `variables`, in the order in which they apply.
pub(super) fn read<'a>(
    variables: &'a BTreeMap<String, String>,
    names: &Names,
    schema: &Value,
) -> Result<Vec<Override<'a>>, Invalid> {
    let mut overrides = Vec::new();
    for (variable, text) in variables {
        // Kubernetes sets ATHENA_AGENT_PORT and its like for a Service of this name. None has two levels.
        let Some(path) = variable
            .strip_prefix(PREFIX)
            .filter(|path| path.contains("__"))
        else {
            continue;
        };
        let invalid = |cause: String| Invalid(format!("{variable}: {cause}"));
        let path = path.to_lowercase();
        let mut keys: Vec<&str> = path.split("__").collect();
        let member = keys
            .get(1)
            .and_then(|id| member_meant(id, &names.organizations));
        match keys.as_mut_slice() {
            ["connections", id, ..] => {
                let written = member.as_deref().unwrap_or(id);
                *id = name_meant(written, "connections", &names.connections).map_err(invalid)?
            }
            ["organizations", id, ..] => {
                *id = name_meant(id, "organizations", &names.organizations).map_err(invalid)?
            }
            ["destinations", id, ..] => {
                *id = name_meant(id, "destinations", &names.destinations).map_err(invalid)?
            }
            _ => {}
        }
        let nest = |inner: Value, key: &&str| json!({ *key: inner });
        let tree = keys.iter().rev().fold(text.as_str().into(), nest);
        let tree = Conformer { variables: None }
            .conform(tree, schema, "")
            .map_err(invalid)?;
        overrides.push(Override {
            variable,
            tree,
            depth: keys.len(),
        });
    }
    Ok(overrides)
}

/// An id without its letter case and punctuation.
pub(super) fn letters(id: &str) -> String {
    id.to_lowercase()
        .replace(|c: char| !c.is_alphanumeric(), "")
}

/// A variable's name cannot spell every id, so `PROD_EU` means the file's `prod.eu` or `Prod-EU`.
/// Taken for a new connection, it would have none of that one's keys, and so no scope.
fn name_meant<'a>(written: &'a str, section: &str, ids: &'a [String]) -> Result<&'a str, String> {
    let similar: Vec<_> = ids
        .iter()
        .filter(|id| letters(id) == letters(written))
        .collect();
    let exact = similar
        .iter()
        .filter(|id| id.to_lowercase() == written)
        .exactly_one();
    match (similar.as_slice(), exact) {
        ([], _) => Ok(written),
        ([id], _) | (_, Ok(id)) => Ok(id),
        _ => Err(format!(
            "it could mean any of the {section} {}: rename one",
            similar.iter().map(|id| format!("`{id}`")).join(", ")
        )),
    }
}

/// `ACME_111111111111_EU_WEST_1` means that connection of the organization `acme`.
fn member_meant(written: &str, organizations: &[String]) -> Option<String> {
    let dashed = |id: &str| {
        id.to_lowercase()
            .replace(|c: char| !c.is_alphanumeric(), "-")
    };
    let written = dashed(written);
    organizations.iter().find_map(|name| {
        let (account, region) = parse_member_id(&dashed(name), &written)?;
        Some(format!("{name}-{account}-{region}"))
    })
}

/// A variable such as `…__SCOPE__EXCLUDE__TABLE` makes a list of one rule. It reads as if it set one
/// key, so it may not replace a list that the file or another variable gives.
pub(super) fn check_no_list_is_lost(
    file: &Value,
    overrides: &[Override<'_>],
) -> Result<(), Invalid> {
    for this in overrides {
        let Some(keys) = this.enclosing_list() else {
            continue;
        };
        let others = overrides
            .iter()
            .filter(|other| other.variable != this.variable);
        let mut trees = others.map(|other| &other.tree).chain([file]);
        if trees.any(|tree| has_key(tree, &keys)) {
            return Err(Invalid(format!(
                "{}: it would replace all of `{}`, which is also set elsewhere: \
                 give the whole list in one variable, such as `[{{schema: hr}}, {{table: cards}}]`",
                this.variable,
                keys.join(".")
            )));
        }
    }
    Ok(())
}

/// Whether `tree` has a value under these keys.
pub(super) fn has_key(tree: &Value, keys: &[String]) -> bool {
    !keys.iter().fold(tree, |tree, key| &tree[key]).is_null()
}

impl Override<'_> {
    /// The keys of the list that this variable's name reaches into, if it does.
    fn enclosing_list(&self) -> Option<Vec<String>> {
        let mut keys = Vec::new();
        let mut tree = &self.tree;
        while let Some(entries) = tree.as_object() {
            let (key, inner) = entries.iter().next()?;
            keys.push(key.clone());
            tree = inner;
        }
        (tree.is_array() && keys.len() < self.depth).then_some(keys)
    }
}
