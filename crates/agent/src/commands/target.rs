//! Picks the connection that a command is about, or makes one up where there is no config.

use itertools::Itertools;

use crate::cli::Target;
use crate::config::{Connection, Invalid, Loaded, LogLevel, Purpose, Sources};
use crate::logging::Logging;

impl Target {
    /// Loads the config, narrowed to what the flags name, and starts logging.
    pub async fn load(&self, sources: &Sources, purpose: Purpose) -> Result<Loaded, Invalid> {
        let mut loaded = sources.load(purpose)?;
        let mut agent = loaded.config.agent.clone();
        agent.log_level = if agent.log_level == LogLevel::Info {
            LogLevel::Warn
        } else {
            agent.log_level
        };
        Logging::start(&agent, false);
        loaded.log_warnings();

        let connections = &mut loaded.config.connections;
        if let Some(id) = &self.connection {
            let known = connections.keys().join(", ");
            let chosen = connections.remove(id).ok_or_else(|| {
                Invalid(format!(
                    "`--connection`: the config has no `{id}`, only: {known}"
                ))
            })?;
            *connections = [(id.clone(), chosen)].into();
        }
        let mut region = self.region.clone();
        // A file that `run` would refuse must not pass `check`.
        let is_optional = purpose == Purpose::Local || sources.file.is_none() || region.is_some();
        if connections.is_empty() && is_optional {
            connections.insert("default".to_owned(), Connection::default());
            if region.is_none() {
                let usual = athena_agent_scraper::usual_region().await;
                region = Some(
                    usual.ok_or(Invalid(
                        "no region is known: pass `--region`, set `AWS_REGION`, or write a config"
                            .to_owned(),
                    ))?,
                );
            }
        }
        if let Some(region) = region {
            connections
                .values_mut()
                .for_each(|connection| connection.athena.region.clone_from(&region));
        }
        loaded.require_a_connection()?;
        Ok(loaded)
    }

    /// Whether the connection `id` is in the config, and the flags leave it as it is there.
    pub fn is_as_configured(&self, sources: &Sources, id: &str) -> bool {
        let Ok(loaded) = sources.load(Purpose::Local) else {
            return false;
        };
        loaded.config.connections.get(id).is_some_and(|connection| {
            self.region
                .as_ref()
                .is_none_or(|region| region.eq_ignore_ascii_case(&connection.athena.region))
        })
    }
}

/// The one connection that is enabled.
pub fn only_connection(loaded: &Loaded) -> Result<(String, Connection), Invalid> {
    match loaded.enabled().exactly_one() {
        Ok((id, connection)) => Ok((id.clone(), connection.clone())),
        Err(_) => Err(Invalid(format!(
            "choose a connection with `--connection`: {}",
            loaded.config.connections.keys().join(", ")
        ))),
    }
}
