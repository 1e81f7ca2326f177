//! Keeps the running connections in step with the accounts of each organization.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::Generation;
use crate::connection::Connection;
use crate::organizations::{AccountList, Directory, Discovery};
use crate::process::Process;

const RETRY_DELAY: Duration = Duration::from_mins(1);

/// The latest discovery of each organization, by its name.
pub(super) type Discoveries = BTreeMap<String, Discovery>;

/// Lists each organization's accounts at once, and then at its interval, until it is dropped.
pub(super) struct AccountWatcher {
    results: mpsc::Receiver<Discovery>,
    _tasks: JoinSet<()>,
}

impl AccountWatcher {
    pub fn start(directories: Vec<Directory>, known: &Discoveries) -> Self {
        let (sender, results) = mpsc::channel(1);
        let mut tasks = JoinSet::new();
        for directory in directories {
            let list = known.get(&directory.name).and_then(|it| it.list.clone());
            tasks.spawn(watch(directory, list, sender.clone()));
        }
        Self {
            results,
            _tasks: tasks,
        }
    }

    /// `None` where there is no organization.
    pub async fn next(&mut self) -> Option<Discovery> {
        self.results.recv().await
    }
}

async fn watch(
    directory: Directory,
    mut known: Option<AccountList>,
    results: mpsc::Sender<Discovery>,
) {
    let interval = directory.organization.refresh_interval.0;
    loop {
        let discovery = directory.discover_and_save(known).await;
        known = discovery.list.clone();
        let wait = match discovery.error {
            Some(_) => interval.min(RETRY_DELAY),
            None => interval,
        };
        _ = results.send(discovery).await;
        tokio::time::sleep(wait).await;
    }
}

/// What is known before AWS is asked: the lists from before a reload, else the saved ones.
pub(super) async fn recall(directories: &[Directory], before: &Discoveries) -> Discoveries {
    let mut known = Discoveries::new();
    for directory in directories {
        let discovery = match before.get(&directory.name) {
            Some(discovery) => discovery.clone(),
            None => Discovery {
                organization: directory.name.clone(),
                list: directory.saved().await,
                error: None,
            },
        };
        known.insert(directory.name.clone(), discovery);
    }
    known
}

impl Generation {
    /// Starts the connections of accounts that have joined, and stops those of accounts that have left.
    pub(super) async fn follow(&mut self, discovery: Discovery, process: &Process) {
        let organization = discovery.organization.clone();
        let wanted: BTreeMap<_, _> = discovery.connections(&self.loaded).into_iter().collect();
        let accounts = discovery.accounts(&self.loaded).len();
        let error = discovery.error.clone();
        let before = self.discoveries.insert(organization.clone(), discovery);
        let mut has_changed = false;
        for (id, _) in before.iter().flat_map(|it| it.connections(&self.loaded)) {
            if !wanted.contains_key(&id) {
                self.connections.remove(&id).await;
                tracing::info!(
                    organization,
                    connection = id,
                    "connection left; its state is kept"
                );
                has_changed = true;
            }
        }
        for (id, config) in &wanted {
            if self.connections.get(id).is_some() {
                continue;
            }
            match self.join(id, config, process).await {
                Ok(()) => tracing::info!(organization, connection = id, "connection joined"),
                Err(error) => tracing::error!(
                    organization,
                    connection = id,
                    "connection cannot start, and is tried again at the next discovery: {error:#}"
                ),
            }
            has_changed = true;
        }
        self.registry.discovered(&organization, accounts, error);
        if let Some(synq) = self.destinations.synq.as_ref().filter(|_| has_changed) {
            synq.repeat_hello();
        }
    }

    async fn join(
        &self,
        id: &str,
        config: &crate::config::Connection,
        process: &Process,
    ) -> Result<()> {
        let builder = Connection::builder(&self.loaded, process, id, config)?;
        let builder = builder.sending_to(&self.destinations);
        self.connections
            .start(builder.with_configured_state().await?)
            .await
    }
}
