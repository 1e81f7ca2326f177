//! The requests of one catalog or metrics cycle.

use std::sync::Arc;

use athena_agent_model::{Column, Constraint, Metrics, Object, TableName, Time};
use tokio::sync::OnceCell;

use crate::synq::courier::Courier;
use crate::synq::wire::{Form, Method, catalog, upload_id};
use crate::synq::{Error, Origin, Receipt, Uplink};

/// Requests that share one `upload_id` and one `state_at`, as do those of its clones.
///
/// Each method takes any number of records, and may be called concurrently and repeatedly.
#[derive(Clone)]
pub struct Upload {
    uplink: Uplink,
    origin: Origin,
    id: String,
    started: Time,
    /// Made with the first request, since `state_at` depends on the backend's clock.
    envelope: Arc<OnceCell<Vec<u8>>>,
}

impl Uplink {
    /// Begins the upload of a cycle that began to read at `started`.
    pub fn upload(&self, origin: &Origin, started: Time) -> Upload {
        Upload {
            uplink: self.clone(),
            origin: origin.clone(),
            id: upload_id(),
            started,
            envelope: Arc::default(),
        }
    }
}

impl Upload {
    /// Its `upload_id`.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Sends columns. A schema that is refused is tried with names and types alone.
    pub async fn schemas(&self, records: &[(TableName, Vec<Column>)]) -> Result<Receipt, Error> {
        self.send(Method::Schemas, 100, records, catalog::schema)
            .await
    }

    /// Sends `CREATE` statements.
    pub async fn definitions(&self, records: &[(TableName, String)]) -> Result<Receipt, Error> {
        self.send(Method::Definitions, 100, records, catalog::definition)
            .await
    }

    /// Sends partitioning, clustering and sort orders.
    pub async fn constraints(
        &self,
        records: &[(TableName, Vec<Constraint>)],
    ) -> Result<Receipt, Error> {
        self.send(Method::Constraints, 100, records, catalog::constraints)
            .await
    }

    /// Sends part of the object list, which goes last. An empty slice sends one empty list.
    ///
    /// A missing object is taken as dropped, so one that is refused is tried with name and kind alone.
    pub async fn objects(&self, records: &[(TableName, Object)]) -> Result<Receipt, Error> {
        self.send(Method::Objects, 1000, records, catalog::object)
            .await
    }

    /// Sends row counts, sizes and freshness.
    pub async fn metrics(&self, records: &[(TableName, Metrics)]) -> Result<Receipt, Error> {
        self.send(Method::Metrics, 1000, records, catalog::metrics)
            .await
    }

    async fn send<T: Sync>(
        &self,
        method: Method,
        batch_size: usize,
        records: &[(TableName, T)],
        encode: fn(&Origin, &(TableName, T), Form) -> Vec<u8>,
    ) -> Result<Receipt, Error> {
        if records.is_empty() && method != Method::Objects {
            return Ok(Receipt::default());
        }
        let transport = &*self.uplink.transport;
        let seal = || async {
            let state_at = transport.state_at(self.started).await?;
            Ok::<_, Error>(catalog::envelope(&self.origin, &self.id, state_at))
        };
        let envelope = self.envelope.get_or_try_init(seal).await?;
        let courier = Courier::<(TableName, T)> {
            transport,
            method,
            batch_size,
            envelope: &|| envelope.clone(),
            encode: &|record, form| encode(&self.origin, record, form),
            name: |(table, _)| table.to_string(),
        };
        if records.is_empty() {
            courier.send_empty(method).await?;
        }
        courier.deliver(records).await
    }
}
