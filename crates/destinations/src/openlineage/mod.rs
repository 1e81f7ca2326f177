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
mod settings;

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use athena_agent_engine::Error;
use athena_agent_engine::delivery::{Destination, DestinationInfo, Feed, Origin, Record};
use athena_agent_model::{Query, Time};
use athena_agent_store::checkpoint::Topic;
use athena_agent_store::{TableRecord, Transaction};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use self::client::{Client, MAX_REQUESTS, SendError};
use self::event::{Event, EventBuilder, may_be_write};
use self::incomplete::IncompleteWrites;
pub use self::settings::{
    DEFAULT_ENDPOINT, DEFAULT_NAMESPACE, DatasetNames, Settings, SettingsError,
};
use crate::json_lines::JsonLines;

/// An event holds the schema of each of its tables, so only this much of them is built at a time.
const MAX_BATCH_BYTES: usize = 1 << 20;

/// Gives a record's event, if it has one.
type BuildEvent<R> =
    fn(&EventBuilder, &Transaction<'_>, &R) -> Result<Option<Event>, athena_agent_store::Error>;

/// Records with their encoded events, by the subject whose order they keep.
type Batch<R> = BTreeMap<String, Vec<(R, String)>>;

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

    /// Sends the events of a page, and commits it. A page without events waits for a later commit,
    /// which saves writes of the checkpoint.
    async fn send_page<R: Record>(
        &self,
        feed: &mut Feed<R>,
        page: Vec<R>,
        build: BuildEvent<R>,
    ) -> Result<(), Error> {
        if page.is_empty() {
            return Ok(());
        }
        let mut records = page.into_iter();
        while records.len() > 0 {
            let builder = self.builder(feed.origin());
            let read = move |store: &Transaction<'_>| {
                let batch = next_batch(&mut records, |record| build(&builder, store, record))?;
                Ok((batch, records))
            };
            let (batch, rest) = feed.store().read(read).await?;
            records = rest;
            self.send_batch(feed, batch).await?;
        }
        feed.commit().await
    }

    /// Sends the writes that `choose` gives, and commits its change to the incomplete ones with them.
    async fn send_writes<F>(&self, feed: &mut Feed<Query>, choose: F) -> Result<(), Error>
    where
        F: FnOnce(
                &Transaction<'_>,
                &mut IncompleteWrites,
                Time,
            ) -> Result<Vec<Query>, athena_agent_store::Error>
            + Send
            + 'static,
    {
        let mut incomplete: IncompleteWrites = feed.state();
        let now = feed.now();
        let read = move |store: &Transaction<'_>| {
            let writes = choose(store, &mut incomplete, now)?;
            Ok((writes, incomplete))
        };
        let (writes, incomplete) = feed.store().read(read).await?;
        feed.set_state(&incomplete.as_state());
        self.send_page(feed, writes, EventBuilder::of_query).await
    }

    async fn send_batch<R: Record>(
        &self,
        feed: &mut Feed<R>,
        batch: Batch<R>,
    ) -> Result<(), Error> {
        let sends: Vec<_> = batch
            .into_values()
            .map(|events| self.send_in_order(events))
            .collect();
        let outcomes: Vec<_> = stream::iter(sends)
            .buffer_unordered(MAX_REQUESTS)
            .try_collect()
            .await?;
        for (record, refusal) in outcomes.into_iter().flatten() {
            match refusal {
                Some(cause) => feed.set_aside(&record, &cause)?,
                None => feed.count_accepted(1),
            }
        }
        Ok(())
    }

    /// Gives each record back, with the reason if the consumer refused its event.
    async fn send_in_order<R>(
        &self,
        events: Vec<(R, String)>,
    ) -> Result<Vec<(R, Option<SendError>)>, Error> {
        let mut outcomes = Vec::new();
        for (record, event) in events {
            let refusal = match &self.output {
                Output::Http(client) => match client.post(&event).await {
                    Err(error) if !client.is_refusal(&error) => return Err(Error::external(error)),
                    outcome => outcome.err(),
                },
                Output::DryRun(lines) => {
                    let event: Value = serde_json::from_str(&event).map_err(Error::external)?;
                    lines.print(&json!({"destination": self.info.name, "event": event}))?;
                    None
                }
            };
            if refusal.is_none() {
                self.bytes_sent
                    .fetch_add(event.len() as u64, Ordering::Relaxed);
            }
            outcomes.push((record, refusal));
        }
        Ok(outcomes)
    }
}

/// Takes records until their events fill a batch.
fn next_batch<R>(
    records: &mut impl Iterator<Item = R>,
    build: impl Fn(&R) -> Result<Option<Event>, athena_agent_store::Error>,
) -> Result<Batch<R>, athena_agent_store::Error> {
    let mut batch = Batch::new();
    let mut bytes = 0;
    while bytes < MAX_BATCH_BYTES
        && let Some(record) = records.next()
    {
        if let Some(event) = build(&record)? {
            let body = event.body.to_string();
            bytes += body.len();
            batch.entry(event.subject).or_default().push((record, body));
        }
    }
    Ok(batch)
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
        let builder = self.builder(feed.origin());
        while let Some(mut page) = feed.next().await? {
            page.retain(|record| builder.has_event(record));
            self.send_page(feed, page, EventBuilder::of_table).await?;
        }
        feed.commit().await
    }

    async fn queries(&self, feed: &mut Feed<Query>) -> Result<(), Error> {
        while let Some(mut page) = feed.next().await? {
            page.retain(may_be_write);
            // History is stored newest first, and consumers take a job's last event for its current state.
            page.sort_by_key(|query| query.finished_at);
            self.send_writes(feed, move |store, incomplete, now| {
                incomplete.add(store, &page, now)?;
                Ok(page)
            })
            .await?;
        }
        self.send_writes(feed, |store, incomplete, now| {
            incomplete.take_completed(store, now)
        })
        .await?;
        feed.commit().await
    }
}
