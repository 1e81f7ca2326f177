//! Sends each write and each view as an OpenLineage event, with its column lineage.
//!
//! ```
//! use athena_agent_destinations::openlineage::{OpenLineage, Settings};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let marquez = OpenLineage::new("lineage", &Settings::new("http://localhost:5000".parse()?))?;
//! # Ok(())
//! # }
//! ```

mod client;
mod dataset;
mod event;
mod facet;
mod incomplete;
mod sender;
mod settings;

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use athena_agent_engine::Error;
use athena_agent_engine::delivery::{Destination, DestinationInfo, Feed, Origin};
use athena_agent_model::{Query, Time};
use athena_agent_store::checkpoint::Topic;
use athena_agent_store::{Error as StoreError, Store, TableRecord, Transaction};
use serde_json::{Value, json};

use self::client::Client;
use self::event::{EventBuilder, may_be_write};
use self::incomplete::{IncompleteWrites, NoteUpdates};
use self::sender::Sender;
pub use self::settings::{
    DEFAULT_ENDPOINT, DEFAULT_NAMESPACE, DatasetNames, Settings, SettingsError,
};
use crate::json_lines::JsonLines;

/// One OpenLineage consumer.
pub struct OpenLineage {
    info: DestinationInfo,
    settings: Settings,
    output: Output,
    bytes_sent: AtomicU64,
}

enum Output {
    Http(Client),
    DryRun(JsonLines),
}

impl OpenLineage {
    /// Sends over HTTP. `name` is the destination's name in the config. It does not connect yet.
    pub fn new(name: &str, settings: &Settings) -> Result<Self, SettingsError> {
        let output = Output::Http(Client::new(settings)?);
        Ok(Self::with_output(name, settings, output))
    }

    /// Prints each event to `out` as `{"destination": NAME, "event": EVENT}`, and sends nothing.
    pub fn dry_run(name: &str, settings: &Settings, out: impl Write + Send + 'static) -> Self {
        Self::with_output(name, settings, Output::DryRun(JsonLines::new(out)))
    }

    fn with_output(name: &str, settings: &Settings, output: Output) -> Self {
        Self {
            info: DestinationInfo {
                name: name.to_owned(),
                kind: "openlineage",
                address: settings.address(),
                topics: &[Topic::Tables, Topic::Queries],
                needs_resolved_writes: true,
                gather_time: Duration::ZERO,
            },
            settings: settings.clone(),
            output,
            bytes_sent: AtomicU64::new(0),
        }
    }

    fn builder(&self, origin: &Origin) -> EventBuilder {
        EventBuilder {
            origin: origin.clone(),
            namespace: self.settings.namespace.clone(),
            dataset_names: self.settings.dataset_names,
            dataset_events: self.settings.dataset_events,
        }
    }

    async fn save_notes(&self, store: &Arc<Store>, updates: NoteUpdates) -> Result<(), Error> {
        if !updates.is_empty() {
            let key = self.info.key();
            store.write(move |store| updates.save(store, &key)).await?;
        }
        Ok(())
    }

    /// Runs `work` on the incomplete writes. The feed's next commit keeps its change to them.
    async fn with_incomplete<T, F>(&self, feed: &mut Feed<Query>, work: F) -> Result<T, Error>
    where
        T: Send + 'static,
        F: FnOnce(&mut IncompleteWrites, &Transaction<'_>, &str, Time) -> Result<T, StoreError>
            + Send
            + 'static,
    {
        let mut incomplete: IncompleteWrites = feed.state();
        let key = self.info.key();
        let now = feed.now();
        let read = move |store: &Transaction<'_>| {
            let answer = work(&mut incomplete, store, &key, now)?;
            Ok((answer, incomplete))
        };
        let (answer, incomplete) = feed.store().read(read).await?;
        feed.set_state(&incomplete.as_state());
        Ok(answer)
    }
}

#[async_trait]
impl Destination for OpenLineage {
    fn info(&self) -> &DestinationInfo {
        &self.info
    }

    async fn check(&self) -> Result<String, Error> {
        let Output::Http(client) = &self.output else {
            return Ok("a dry run, which sends nothing".to_owned());
        };
        client.probe().await.map_err(Error::external)?;
        Ok(format!(
            "{} answers; only an event can prove the endpoint and the key",
            self.info.address
        ))
    }

    fn bytes_sent(&self) -> u64 {
        self.bytes_sent.load(Ordering::Relaxed)
    }

    async fn tables(&self, feed: &mut Feed<TableRecord>) -> Result<(), Error> {
        // Tables and views that were sent under other names would not join the graph of new writes.
        let form = json!({
            "namespace": self.settings.namespace,
            "hasGlueNames": self.settings.dataset_names == DatasetNames::Glue,
            "hasDatasetEvents": self.settings.dataset_events,
        });
        if feed.state::<Value>() != form {
            feed.rewind();
            feed.set_state(&form);
        }
        let builder = self.builder(feed.origin());
        let mut sender = Sender::new(self, feed, EventBuilder::of_table);
        while let Some(mut page) = sender.feed.next().await? {
            page.retain(|record| builder.has_event(record));
            sender.send_page(page).await?;
        }
        sender.finish().await
    }

    async fn queries(&self, feed: &mut Feed<Query>) -> Result<(), Error> {
        let store = feed.store().clone();
        let mut sender = Sender::new(self, feed, EventBuilder::of_query);
        while let Some(mut page) = sender.feed.next().await? {
            page.retain(may_be_write);
            // History is stored newest first, and consumers take a job's last event for its current state.
            page.sort_by_key(|query| query.finished_at);
            let (updates, page) = self
                .with_incomplete(sender.feed, |incomplete, store, key, now| {
                    Ok((incomplete.add(store, key, &page, now)?, page))
                })
                .await?;
            self.save_notes(&store, updates).await?;
            sender.send_page(page).await?;
        }
        // A review reads every note, which is too much for each page of a backlog.
        if sender.feed.is_interim() {
            return sender.finish().await;
        }
        let review = self
            .with_incomplete(sender.feed, IncompleteWrites::review)
            .await?;
        sender.send_page(review.improved).await?;
        sender.finish().await?;
        self.save_notes(&store, review.updates).await
    }
}
