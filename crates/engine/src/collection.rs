//! What the steps of one collection share.

use std::sync::Arc;

use athena_agent_model::{Policy, Time};
use athena_agent_sql::Analyzer;
use athena_agent_store::{Store, Transaction};
use parking_lot::Mutex;

use crate::{Connection, Counters, Error, Settings, Source};

/// One run of one collector. It keeps the store that it began with, even if that is replaced meanwhile.
#[derive(Clone)]
pub(crate) struct Collection {
    pub connection: Arc<Connection>,
    pub store: Arc<Store>,
    pub counters: Arc<Counters>,
    pub analyzer: Arc<Mutex<Analyzer>>,
    /// Taken before anything was read.
    pub began: Time,
}

impl Collection {
    pub async fn begin(
        connection: &Arc<Connection>,
        counters: &Arc<Counters>,
    ) -> Result<Self, Error> {
        // After this first call, the time is AWS's.
        let store = connection.store().await?;
        Ok(Self {
            connection: connection.clone(),
            store,
            counters: counters.clone(),
            analyzer: connection.limits.analyzer(),
            began: connection.source.now(),
        })
    }

    pub fn source(&self) -> &dyn Source {
        &*self.connection.source
    }

    pub fn settings(&self) -> &Settings {
        &self.connection.settings
    }

    pub fn policy(&self) -> &Policy {
        &self.connection.settings.policy
    }

    pub fn now(&self) -> Time {
        self.source().now()
    }

    /// Runs `work` in a transaction, off the async threads.
    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &mut Transaction<'_>) -> Result<T, athena_agent_store::Error>
        + Send
        + 'static,
    ) -> Result<T, Error> {
        let collection = self.clone();
        Ok(self
            .store
            .write(move |store| work(&collection, store))
            .await?)
    }
}
