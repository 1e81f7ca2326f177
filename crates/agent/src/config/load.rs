//! Finds the config file, and layers it with the environment.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use figment::Figment;
use figment::providers::Serialized;
use serde_json::{Map, Value};

use super::conform::{Conformer, folded};
use super::overrides::{self, Names, Override, has_key};
use super::{Config, Invalid, Secret, schema, yaml};

const USUAL_FILES: [&str; 2] = ["agent.yaml", "/etc/athena-agent/agent.yaml"];
const MAX_FILE_BYTES: u64 = 1 << 20;
/// The variables of SYNQ's own agent, and the keys of `synq` that they fill. The first that is set wins.
const SYNQ_VARIABLES: [(&str, &str); 4] = [
    ("SYNQ_CLIENT_ID", "client_id"),
    ("SYNQ_CLIENT_SECRET", "client_secret"),
    ("SYNQ_API_ENDPOINT", "endpoint"),
    ("SYNQ_API_URL", "endpoint"),
];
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

/// Where a config comes from.
#[derive(Debug, Clone, Default)]
pub struct Sources {
    pub file: Option<PathBuf>,
    pub variables: BTreeMap<String, String>,
}

/// Whether the credentials of the backend and other destinations are needed. Where they are not, they need not be set.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Purpose {
    Backend,
    Local,
}

/// A config, with where it came from.
#[derive(Debug, Clone)]
pub struct Loaded {
    pub config: Config,
    /// Whether the file or a variable asks for SYNQ, be it with only some of the keys that it needs.
    pub has_synq: bool,
    /// The file's path or "the environment", for errors.
    pub origin: String,
    /// To be logged once logging is set up.
    pub warnings: Vec<String>,
    pub variables: BTreeMap<String, String>,
}

impl Sources {
    /// This process's variables, and the file given or else the first of the usual ones.
    pub fn of_process(file: Option<PathBuf>) -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        Self {
            file: file.or_else(|| {
                USUAL_FILES
                    .iter()
                    .map(PathBuf::from)
                    .find(|path| path.exists())
            }),
            variables: std::env::vars_os().filter_map(text).collect(),
        }
    }

    /// Reads the file, applies the variables to it, and checks each key.
    pub fn load(&self, purpose: Purpose) -> Result<Loaded, Invalid> {
        let origin = match &self.file {
            Some(path) => path.display().to_string(),
            None => "the environment".to_owned(),
        };
        let in_file = |cause: String| Invalid(format!("{origin}: {cause}"));
        let schema = schema();
        let expanding = Conformer {
            variables: Some(&self.variables),
        };
        let mut file = self
            .file
            .as_deref()
            .map_or(Ok(Value::Null), read)
            .map_err(in_file)?;

        // What will not be used is removed before it is checked, so that its variables need not be set.
        let had_backend_credentials =
            purpose == Purpose::Local && remove_backend_credentials(&mut file);
        for keys in openlineage_sections(&mut file) {
            if purpose == Purpose::Local {
                remove_consumer_secrets(keys, &expanding);
            }
        }
        let warnings = remove_other_warehouses(&mut file);
        let overrides = overrides::read(&self.variables, &names(&mut file), &schema)?;
        empty_disabled_connections(&mut file, &overrides, &expanding);

        let mut file = expanding.conform(file, &schema, "").map_err(in_file)?;
        // Where `connections` is itself a variable, its ids are known only now.
        let overrides = overrides::read(&self.variables, &names(&mut file), &schema)?;
        overrides::check_no_list_is_lost(&file, &overrides)?;
        let mut config = self.merge(&file, &overrides, &origin)?;
        self.fill_from_openlineage_variables(&mut config)?;
        let synq = &config.synq;
        let has_synq = had_backend_credentials
            || synq.client_id.is_some()
            || synq.client_secret.is_some()
            || has_synq_keys(&file)
            || overrides.iter().any(|layer| has_synq_keys(&layer.tree));
        Ok(Loaded {
            config,
            has_synq,
            origin,
            warnings,
            variables: self.variables.clone(),
        })
    }

    fn merge(
        &self,
        file: &Value,
        overrides: &[Override<'_>],
        origin: &str,
    ) -> Result<Config, Invalid> {
        let layers = [file]
            .into_iter()
            .chain(overrides.iter().map(|layer| &layer.tree));
        let merged = layers
            .filter(|tree| !tree.is_null())
            .fold(Figment::new(), |merged, tree| {
                merged.merge(Serialized::defaults(tree))
            });
        self.with_synq_variables(merged).extract().map_err(|error| {
            let last_to_set = overrides
                .iter()
                .rfind(|layer| has_key(&layer.tree, &error.path));
            let source = last_to_set.map_or(origin, |layer| layer.variable);
            Invalid(format!(
                "{source}: `{}`: {}",
                error.path.join("."),
                error.kind
            ))
        })
    }

    /// The variables of OpenLineage's own clients are often set for other programs. So they fill
    /// the keys that a destination leaves out, and never create one.
    fn fill_from_openlineage_variables(&self, config: &mut Config) -> Result<(), Invalid> {
        let variable = |name| {
            let value = self.variables.get(name)?.trim();
            Some(value).filter(|value| !value.is_empty())
        };
        let destinations = config.destinations.values_mut();
        for keys in destinations.filter_map(|destination| destination.openlineage.as_mut()) {
            if keys.url.is_none() {
                let url = variable("OPENLINEAGE_URL").map(str::parse).transpose();
                keys.url = url.map_err(|cause| Invalid(format!("OPENLINEAGE_URL: {cause}")))?;
            }
            if keys.api_key.is_none() {
                keys.api_key = variable("OPENLINEAGE_API_KEY").map(|key| Secret(key.into()));
            }
        }
        Ok(())
    }

    /// Fills the keys that nothing else has set.
    fn with_synq_variables(&self, mut config: Figment) -> Figment {
        let has_secret_file = config.contains("synq.client_secret_file");
        for (variable, key) in SYNQ_VARIABLES {
            let value = self.variables.get(variable).map_or("", String::as_str);
            let value = value.trim_end_matches(['\r', '\n']);
            let is_given_as_file = key == "client_secret" && has_secret_file;
            if !value.is_empty() && !is_given_as_file {
                config = config.join(Serialized::default(&format!("synq.{key}"), value));
            }
        }
        config
    }
}

fn read(path: &Path) -> Result<Value, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("{error}: check `--config`"))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err("larger than 1 MiB".to_owned());
    }
    let text = String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'));
    yaml::parse(&text.ok_or("not UTF-8 text: save it as UTF-8")?)
}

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

fn names(file: &mut Value) -> Names {
    let mut keys_of = |name| {
        section(file, name)
            .into_iter()
            .flatten()
            .map(|(key, _)| key.clone())
            .collect()
    };
    Names {
        connections: keys_of("connections"),
        destinations: keys_of("destinations"),
    }
}

/// The keys of each OpenLineage destination. A bare `openlineage:` declares one that has none.
fn openlineage_sections(file: &mut Value) -> impl Iterator<Item = &mut Map<String, Value>> {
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
fn remove_consumer_secrets(keys: &mut Map<String, Value>, expanding: &Conformer<'_>) {
    let text = serde_json::json!({"type": "string"});
    keys.retain(|key, value| match folded(key).as_str() {
        "apikey" => false,
        "url" => expanding.conform(value.clone(), &text, "").is_ok(),
        _ => true,
    });
}

/// Tells whether there were any.
fn remove_backend_credentials(file: &mut Value) -> bool {
    section(file, "synq").is_some_and(|synq| {
        let keys = synq.len();
        synq.retain(|key, _| !folded(key).starts_with("client"));
        synq.len() < keys
    })
}

/// `synq.ca_file` serves AWS too, so it does not count.
fn has_synq_keys(tree: &Value) -> bool {
    let mut keys = tree["synq"].as_object().into_iter().flatten();
    keys.any(|(key, _)| key != "ca_file")
}

/// Gives a warning for each connection that it removes.
fn remove_other_warehouses(file: &mut Value) -> Vec<String> {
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

/// Leaves only the name of each connection that is still disabled once the overrides apply.
fn empty_disabled_connections(
    file: &mut Value,
    overrides: &[Override<'_>],
    expanding: &Conformer<'_>,
) {
    let boolean = serde_json::json!({"type": "boolean"});
    for (id, connection) in section(file, "connections").into_iter().flatten() {
        let mut latest_first = overrides.iter().rev();
        let by_variable =
            latest_first.find_map(|layer| layer.tree["connections"][id]["disabled"].as_bool());
        let written = value_of(connection, "disabled")
            .cloned()
            .unwrap_or_default();
        // A flag that cannot be read is reported when the whole file is checked.
        let by_file = expanding
            .conform(written, &boolean, "")
            .is_ok_and(|flag| flag == true);
        if by_variable.unwrap_or(by_file)
            && let Some(keys) = connection.as_object_mut()
        {
            keys.retain(|key, _| matches!(folded(key).as_str(), "disabled" | "name"));
        }
    }
}
