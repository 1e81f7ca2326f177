//! Finds the accounts of an organization, and remembers them for when AWS cannot be asked.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use athena_agent_engine::CheckpointStorage;
use athena_agent_scraper::{Account, Scraper};
use futures::future::join_all;
use serde::{Deserialize, Serialize};

use crate::checkpoints;
use crate::config::{self, Invalid, Loaded, Organization, account_list_id};
use crate::process::Process;

/// A throttled call is tried again for ever, so a listing needs a deadline.
const LISTING_TIMEOUT: Duration = Duration::from_mins(2);
const STORAGE_TIMEOUT: Duration = Duration::from_secs(10);

/// One organization's source of accounts.
pub struct Directory {
    pub name: String,
    pub organization: Organization,
    scraper: Scraper,
    storage: Box<dyn CheckpointStorage>,
}

/// The active accounts that `accounts` selects. It is kept as JSON.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AccountList {
    /// The account of the identity that listed them.
    own_account: String,
    /// Each account's name, by its id.
    accounts: BTreeMap<String, String>,
}

/// What is known of one organization.
#[derive(Debug, Clone)]
pub struct Discovery {
    pub organization: String,
    /// After a failure, the last one that is known.
    pub list: Option<AccountList>,
    /// Why the accounts could not be listed.
    pub error: Option<String>,
}

impl Directory {
    /// It checks what `connection_defaults` gives the organization's connections. Nothing is called yet.
    pub async fn new(
        loaded: &Loaded,
        process: &Process,
        name: &str,
        organization: &Organization,
    ) -> Result<Self, Invalid> {
        let settings = loaded.scraper_settings(name, &loaded.lister(organization))?;
        let scraper = Scraper::new(settings, process.shared.clone()).await;
        Ok(Self {
            name: name.to_owned(),
            organization: organization.clone(),
            storage: checkpoints::storage(loaded, &account_list_id(name), &scraper)?,
            scraper,
        })
    }

    /// One for each organization of the config.
    pub async fn all(loaded: &Loaded, process: &Process) -> Result<Vec<Self>, Invalid> {
        let mut directories = Vec::new();
        for (name, organization) in loaded.organizations() {
            directories.push(Self::new(loaded, process, name, organization).await?);
        }
        Ok(directories)
    }

    /// Lists the accounts. If that fails it logs why, and falls back on `known`, else on the saved list.
    pub async fn discover(&self, known: Option<AccountList>) -> Discovery {
        let organization = self.name.clone();
        let listed = tokio::time::timeout(LISTING_TIMEOUT, self.list()).await;
        match listed.context("no answer in 2 minutes").flatten() {
            Ok(list) => {
                if list.accounts.is_empty() {
                    tracing::warn!(organization, "no active account matches `accounts`");
                }
                Discovery {
                    organization,
                    list: Some(list),
                    error: None,
                }
            }
            Err(error) => {
                let error = format!("{error:#}");
                let list = match known {
                    Some(known) => Some(known),
                    None => self.saved().await,
                };
                let effect = match list {
                    Some(_) => "the last known accounts are read",
                    None => "none is known from before",
                };
                tracing::error!(
                    organization,
                    "account discovery failed, and {effect}: {error}"
                );
                Discovery {
                    organization,
                    list,
                    error: Some(error),
                }
            }
        }
    }

    /// As [`Self::discover`], and saves the list. Hold the state folder's lock.
    pub async fn discover_and_save(&self, known: Option<AccountList>) -> Discovery {
        let discovery = self.discover(known).await;
        if let (Some(list), None) = (&discovery.list, &discovery.error) {
            let saved = tokio::time::timeout(STORAGE_TIMEOUT, self.save(list)).await;
            if let Err(error) = saved.context("no answer in time").flatten() {
                self.warn_of_storage("saved", &error);
            }
        }
        discovery
    }

    /// The list that an agent saved last.
    pub async fn saved(&self) -> Option<AccountList> {
        let read = async {
            let stored = self.storage.load().await?;
            let list = stored.map(|(json, _)| serde_json::from_slice(&json));
            anyhow::Ok(list.transpose()?)
        };
        let read = tokio::time::timeout(STORAGE_TIMEOUT, read).await;
        let read = read.context("no answer in time").flatten();
        read.inspect_err(|error| self.warn_of_storage("read", error))
            .ok()?
    }

    async fn list(&self) -> Result<AccountList> {
        let mut accounts = self.scraper.organization_accounts().await?;
        for pattern in self.organization.accounts.idle_exclusions(&accounts) {
            // A pattern may be meant for accounts that do not exist yet.
            if let Some(name) = pattern.exact() {
                tracing::warn!(
                    "`accounts.exclude` names `{name}`, which is no active account: correct it, or use the account's id"
                );
            }
        }
        accounts.retain(|account| self.organization.accounts.contains(account));
        Ok(AccountList {
            own_account: self.scraper.account().await?.to_owned(),
            accounts: accounts
                .into_iter()
                .map(|account| (account.id, account.name))
                .collect(),
        })
    }

    async fn save(&self, list: &AccountList) -> Result<()> {
        let json = serde_json::to_vec_pretty(list)?;
        let (stored, version) = self.storage.load().await?.unzip();
        if stored.as_ref() != Some(&json) {
            // If another agent wrote first, its list is as new as this one.
            self.storage.save(json, version).await?;
        }
        Ok(())
    }

    fn warn_of_storage(&self, verb: &str, error: &anyhow::Error) {
        tracing::warn!(
            organization = self.name,
            "the last known accounts in {} cannot be {verb}: {error:#}",
            self.storage.place()
        );
    }
}

/// Lists the accounts of every organization, and saves nothing.
pub async fn discover_all(loaded: &Loaded, process: &Process) -> Result<Vec<Discovery>, Invalid> {
    let directories = Directory::all(loaded, process).await?;
    Ok(join_all(directories.iter().map(|directory| directory.discover(None))).await)
}

impl Discovery {
    /// The accounts that the config selects now, as a saved list may date from a wider `accounts`.
    pub fn accounts(&self, loaded: &Loaded) -> Vec<Account> {
        let organization = loaded.config.organizations.get(&self.organization);
        let listed = self.list.iter().flat_map(|list| list.accounts.clone());
        listed
            .map(|(id, name)| Account { id, name })
            .filter(|account| organization.is_some_and(|it| it.accounts.contains(account)))
            .collect()
    }

    /// A connection for each account and region that the config has none for.
    pub fn connections(&self, loaded: &Loaded) -> Vec<(String, config::Connection)> {
        let organization = loaded.config.organizations.get(&self.organization);
        let Some((organization, list)) = organization.zip(self.list.as_ref()) else {
            return Vec::new();
        };
        let mut connections = Vec::new();
        for account in self.accounts(loaded) {
            for region in &organization.regions {
                let id = format!("{}-{}-{region}", self.organization, account.id);
                if loaded.config.connections.contains_key(&id)
                    || loaded.is_configured(&account.id, region, &list.own_account)
                {
                    continue;
                }
                let mut connection = loaded.member(organization, &account.id, region);
                connection.name = Some(format!("{} ({region})", account.name));
                connections.push((id, connection));
            }
        }
        connections
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_that_release_0_2_saves_stays_readable() {
        let stored =
            serde_json::json!({"ownAccount": "123456789012", "accounts": {"011111111111": "prod"}});
        let read: AccountList = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(serde_json::to_value(read).unwrap(), stored);
    }
}
