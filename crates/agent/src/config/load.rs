//! Finds the config file, and layers it with the environment.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use figment::Figment;
use figment::providers::Serialized;
use serde_json::Value;

use super::conform::Conformer;
use super::overrides::{self, Override, has_key};
use super::prepare::{
    accept_bare_connections, empty_disabled_connections, has_synq_keys, names,
    openlineage_sections, remove_backend_credentials, remove_consumer_secrets,
    remove_other_warehouses,
};
use super::{Config, Invalid, Secret, defaults, parse_member_id, schema, yaml};

const USUAL_FILES: [&str; 2] = ["agent.yaml", "/etc/athena-agent/agent.yaml"];
const MAX_FILE_BYTES: u64 = 1 << 20;
/// The variables of SYNQ's own agent, and the keys of `synq` that they fill. The first that is set wins.
const SYNQ_VARIABLES: [(&str, &str); 4] = [
    ("SYNQ_CLIENT_ID", "client_id"),
    ("SYNQ_CLIENT_SECRET", "client_secret"),
    ("SYNQ_API_ENDPOINT", "endpoint"),
    ("SYNQ_API_URL", "endpoint"),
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
    /// The dotted keys that each connection has from `connection_defaults`.
    pub(super) inherited_keys: BTreeMap<String, BTreeSet<String>>,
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
        if let Some(keys) = file.as_object_mut() {
            keys.retain(|key, _| !key.starts_with("x-") && !key.starts_with("X-"));
        }
        let had_backend_credentials =
            purpose == Purpose::Local && remove_backend_credentials(&mut file);
        for keys in openlineage_sections(&mut file) {
            if purpose == Purpose::Local {
                remove_consumer_secrets(keys, &expanding);
            }
        }
        let warnings = remove_other_warehouses(&mut file);
        let overrides = overrides::read(&self.variables, &names(&mut file), &schema)?;
        accept_bare_connections(&mut file, &overrides);
        empty_disabled_connections(&mut file, &overrides, &expanding);

        let mut file = expanding.conform(file, &schema, "").map_err(in_file)?;
        // Where `connections` is itself a variable, its ids are known only now.
        let overrides = overrides::read(&self.variables, &names(&mut file), &schema)?;
        overrides::check_no_list_is_lost(&file, &overrides)?;
        let layered = self.layer(&file, &overrides);
        // Each value is checked where it was written, before any is copied to a connection.
        let mut config = extract(&layered, &overrides, &origin)?;
        for organization in config.organizations.values_mut() {
            organization.normalize();
        }
        let inherited_keys = complete_connections(&mut config, &layered).map_err(in_file)?;
        self.fill_from_openlineage_variables(&mut config)?;
        let synq = &config.synq;
        let has_synq = had_backend_credentials
            || synq.client_id.is_some()
            || synq.client_secret.is_some()
            || has_synq_keys(&file)
            || overrides.iter().any(|layer| has_synq_keys(&layer.tree));
        let loaded = Loaded {
            config,
            has_synq,
            origin,
            warnings,
            variables: self.variables.clone(),
            inherited_keys,
        };
        loaded.check_organizations()?;
        Ok(loaded)
    }

    fn layer(&self, file: &Value, overrides: &[Override<'_>]) -> Figment {
        let layers = [file]
            .into_iter()
            .chain(overrides.iter().map(|layer| &layer.tree));
        let merged = layers
            .filter(|tree| !tree.is_null())
            .fold(Figment::new(), |merged, tree| {
                merged.merge(Serialized::defaults(tree))
            });
        self.with_synq_variables(merged)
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

fn extract(layered: &Figment, overrides: &[Override<'_>], origin: &str) -> Result<Config, Invalid> {
    layered.extract().map_err(|error| {
        let last_to_set = overrides
            .iter()
            .rfind(|layer| has_key(&layer.tree, &error.path));
        let source = last_to_set.map_or(origin, |layer| layer.variable);
        let key = error.path.join(".");
        Invalid(format!("{source}: `{key}`: {}", error.kind))
    })
}

/// Gives each connection what its organization and `connection_defaults` add, and tells which keys are defaults.
fn complete_connections(
    config: &mut Config,
    layered: &Figment,
) -> Result<BTreeMap<String, BTreeSet<String>>, String> {
    let tree: Value = layered.extract().map_err(|error| error.kind.to_string())?;
    let mut inherited_keys = BTreeMap::new();
    for (id, connection) in &mut config.connections {
        let mut keys = tree["connections"][id].clone();
        for (name, organization) in &config.organizations {
            if let Some((account, region)) = parse_member_id(name, id) {
                organization.complete(&mut keys, account, region);
            }
        }
        let inherited = defaults::inherit(&mut keys, &tree["connection_defaults"]);
        inherited_keys.insert(id.clone(), inherited);
        *connection =
            serde_json::from_value(keys).map_err(|cause| format!("`connections.{id}`: {cause}"))?;
    }
    Ok(inherited_keys)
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
