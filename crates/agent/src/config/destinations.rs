//! The keys under `destinations`, and the checks that turn them into settings.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use athena_agent_destinations::files::{Folder, ObjectStore};
use athena_agent_destinations::openlineage::{self, DEFAULT_ENDPOINT, DEFAULT_NAMESPACE};
use athena_agent_scraper::S3Url;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::resolve::with_home;
use super::values::written_as_text;
use super::{Invalid, Loaded, Secret};

const MAX_NAME_LENGTH: usize = 64;

/// It has exactly one of these keys.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Destination {
    /// An OpenLineage consumer, such as Marquez or DataHub. See [OpenLineage](openlineage.md).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub openlineage: Option<OpenLineage>,
    /// An archive of gzipped JSON Lines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<Files>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OpenLineage {
    /// The consumer's base URL. `OPENLINEAGE_URL` fills it in.
    pub url: Option<ConsumerUrl>,
    /// The path below `url` that takes events.
    pub endpoint: String,
    /// Sent as a bearer token. `OPENLINEAGE_API_KEY` fills it in.
    pub api_key: Option<Secret>,
    /// The namespace of jobs.
    pub namespace: String,
    /// Which of a table's names is the main one. The other is sent as a symlink. Without it:
    /// `athena`, or `glue` for an organization or for several connections in one region.
    pub dataset_names: Option<DatasetNames>,
    /// Also send a `DatasetEvent` for each new or changed table. Not every consumer takes them.
    pub dataset_events: bool,
    /// PEM certificates to trust beside the system's, if not those of `synq.ca_file`.
    pub ca_file: Option<PathBuf>,
}

impl Default for OpenLineage {
    fn default() -> Self {
        Self {
            url: None,
            endpoint: DEFAULT_ENDPOINT.to_owned(),
            api_key: None,
            namespace: DEFAULT_NAMESPACE.to_owned(),
            dataset_names: None,
            dataset_events: false,
            ca_file: None,
        }
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DatasetNames {
    Athena,
    Glue,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Files {
    /// `s3://bucket/prefix`, or a folder.
    pub url: Option<String>,
}

/// A URL that shows only its scheme, host and port, since any other part can hold a secret.
#[derive(Clone)]
pub struct ConsumerUrl(Url);
written_as_text!(ConsumerUrl, "URL");

impl FromStr for ConsumerUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = Url::parse(text)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        url.map(Self)
            .ok_or("must be a URL that starts with `https://` or `http://`")
    }
}

impl fmt::Display for ConsumerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = self.0.origin().ascii_serialization();
        let has_more = self.0.as_str().trim_end_matches('/') != origin;
        write!(f, "{origin}{}", if has_more { "/***" } else { "" })
    }
}

impl fmt::Debug for ConsumerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// One destination's keys, checked.
pub enum DestinationSettings {
    OpenLineage(Box<openlineage::Settings>),
    Files(ArchiveLocation),
}

/// Where an archive is kept.
pub enum ArchiveLocation {
    /// Its key is empty, or ends in a slash.
    S3(S3Url),
    /// An absolute path.
    Folder(PathBuf),
}

impl ArchiveLocation {
    /// Its URL or path, without a final slash.
    pub fn address(&self) -> String {
        match self {
            Self::S3(url) => url.to_string().trim_end_matches('/').to_owned(),
            Self::Folder(path) => Folder::new(path).address(),
        }
    }
}

impl DestinationSettings {
    fn address(&self) -> String {
        match self {
            Self::OpenLineage(settings) => settings.address(),
            Self::Files(location) => location.address(),
        }
    }
}

impl Loaded {
    /// Whether records go to SYNQ. Without any other destination they must.
    pub fn sends_to_synq(&self) -> bool {
        self.has_synq || self.config.destinations.is_empty()
    }

    /// Gives a made-up `url` to each consumer that lacks one, since a dry run sends nothing.
    pub fn for_dry_run(&self) -> Self {
        let mut loaded = self.clone();
        for (index, destination) in loaded.config.destinations.values_mut().enumerate() {
            if let Some(keys) = destination
                .openlineage
                .as_mut()
                .filter(|keys| keys.url.is_none())
            {
                keys.url = format!("https://{index}.dry-run.invalid").parse().ok();
            }
        }
        loaded
    }

    /// Each destination beside SYNQ, by its name.
    pub fn destination_settings(&self) -> Result<BTreeMap<String, DestinationSettings>, Invalid> {
        let mut destinations = BTreeMap::new();
        let mut names_by_address = BTreeMap::new();
        for (name, destination) in &self.config.destinations {
            self.check_destination_name(name)?;
            let key = format!("destinations.{name}");
            let settings = match (&destination.openlineage, &destination.files) {
                (Some(keys), None) => {
                    DestinationSettings::OpenLineage(self.openlineage(name, keys)?.into())
                }
                (None, Some(keys)) => {
                    DestinationSettings::Files(self.archive_location(name, keys)?)
                }
                (None, None) => {
                    return Err(self.invalid(&key, "is empty: give it `openlineage` or `files`"));
                }
                (Some(_), Some(_)) => {
                    return Err(self.invalid(
                        &key,
                        "has both `openlineage` and `files`: give each its own name",
                    ));
                }
            };
            // They would share one position, and each would miss what the other took.
            if let Some(other) = names_by_address.insert(settings.address(), name) {
                return Err(self.invalid(
                    &key,
                    format_args!("has the same address as `{other}`: remove one"),
                ));
            }
            destinations.insert(name.clone(), settings);
        }
        Ok(destinations)
    }

    /// Each `files` destination's place, by its name. Other destinations need not be complete.
    pub fn archives(&self) -> Result<BTreeMap<&str, ArchiveLocation>, Invalid> {
        let mut archives = BTreeMap::new();
        for (name, destination) in &self.config.destinations {
            if let Some(keys) = &destination.files {
                archives.insert(name.as_str(), self.archive_location(name, keys)?);
            }
        }
        Ok(archives)
    }

    fn check_destination_name(&self, name: &str) -> Result<(), Invalid> {
        let is_plain = |c: char| c.is_alphanumeric() || matches!(c, '-' | '_' | '.');
        if name.eq_ignore_ascii_case("synq") {
            let cause = "that name is kept for the top-level `synq`: choose another";
            Err(self.invalid(&format!("destinations.{name}"), cause))
        } else if name.is_empty() || name.len() > MAX_NAME_LENGTH || !name.chars().all(is_plain) {
            let cause =
                format!("a name has 1 to {MAX_NAME_LENGTH} letters, digits, `-`, `_` or `.`");
            Err(self.invalid("destinations", cause))
        } else {
            Ok(())
        }
    }

    fn openlineage(
        &self,
        name: &str,
        keys: &OpenLineage,
    ) -> Result<openlineage::Settings, Invalid> {
        let key = format!("destinations.{name}.openlineage");
        let Some(ConsumerUrl(url)) = &keys.url else {
            return Err(self.invalid(
                &format!("{key}.url"),
                "is missing: set it, or `OPENLINEAGE_URL`",
            ));
        };
        let settings = openlineage::Settings {
            endpoint: keys.endpoint.clone(),
            api_key: keys.api_key.clone().map(|key| key.0),
            namespace: keys.namespace.clone(),
            dataset_names: match keys
                .dataset_names
                .unwrap_or_else(|| self.default_dataset_names())
            {
                DatasetNames::Athena => openlineage::DatasetNames::Athena,
                DatasetNames::Glue => openlineage::DatasetNames::Glue,
            },
            dataset_events: keys.dataset_events,
            ca_pem: match &keys.ca_file {
                Some(path) => Some(self.read_ca_file(&format!("{key}.ca_file"), path)?),
                None => self.ca_pem()?,
            },
            ..openlineage::Settings::new(url.clone())
        };
        settings
            .validate()
            .map_err(|cause| self.invalid(&key, cause))?;
        Ok(settings)
    }

    /// Athena's name for a table holds no account, so it would merge the tables of two accounts.
    fn default_dataset_names(&self) -> DatasetNames {
        let mut regions = self
            .enabled()
            .map(|(_, connection)| &connection.athena.region);
        if self.organizations().next().is_none() && regions.all_unique() {
            DatasetNames::Athena
        } else {
            DatasetNames::Glue
        }
    }

    fn archive_location(&self, name: &str, keys: &Files) -> Result<ArchiveLocation, Invalid> {
        let key = format!("destinations.{name}.files.url");
        let invalid = || self.invalid(&key, "must be `s3://bucket/prefix`, or a folder");
        let text = keys.url.as_deref().ok_or_else(invalid)?;
        if text.contains("${") {
            return Err(self.invalid(
                &key,
                "must not hold `${`, which Athena reads as a partition",
            ));
        }
        if let Some(url) = S3Url::parse(text) {
            return Ok(ArchiveLocation::S3(url.into_folder()));
        }
        let path = match Url::parse(text) {
            Ok(url) if url.scheme() == "file" => url.to_file_path().map_err(|()| invalid())?,
            // Such as `gs://bucket` or `s3:/bucket`, which would otherwise become a local folder.
            Ok(_) => return Err(invalid()),
            Err(_) if text.contains("://") => return Err(invalid()),
            Err(_) => with_home(text.as_ref()),
        };
        let path = std::path::absolute(path).map_err(|cause| self.invalid(&key, cause))?;
        Ok(ArchiveLocation::Folder(path))
    }
}
