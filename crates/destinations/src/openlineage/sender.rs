//! Sends the events of one delivery, and tells an event that the consumer refuses from an outage.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use athena_agent_engine::Error;
use athena_agent_engine::delivery::{Feed, Record};
use athena_agent_store::Transaction;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::client::{MAX_REQUESTS, SendError};
use super::event::{Event, EventBuilder};
use super::{OpenLineage, Output};

/// An event holds the schema of each of its tables, so only this much of them is built at a time.
const MAX_BATCH_BYTES: usize = 1 << 20;
/// If more events than this get 500 before any is accepted, the consumer is taken to be down.
const MAX_DOUBTFUL_EVENTS: usize = 3;

/// Gives a record's event, if it has one.
type BuildEvent<R> =
    fn(&EventBuilder, &Transaction<'_>, &R) -> Result<Option<Event>, athena_agent_store::Error>;

/// Records with their encoded events, by the subject whose order they keep.
type Batch<R> = BTreeMap<String, Vec<(R, String)>>;

pub(super) struct Sender<'a, R> {
    destination: &'a OpenLineage,
    pub feed: &'a mut Feed<R>,
    build: BuildEvent<R>,
    /// Those that got 500 while the consumer was not known to be up. Nothing is committed meanwhile.
    doubtful: Vec<(R, SendError)>,
}

impl<'a, R: Record> Sender<'a, R> {
    pub fn new(destination: &'a OpenLineage, feed: &'a mut Feed<R>, build: BuildEvent<R>) -> Self {
        Self {
            destination,
            feed,
            build,
            doubtful: Vec::new(),
        }
    }

    /// Sends the events of a page, and commits it. A page without events waits for a later commit,
    /// which saves writes of the checkpoint.
    pub async fn send_page(&mut self, page: Vec<R>) -> Result<(), Error> {
        if page.is_empty() {
            return Ok(());
        }
        let mut records = page.into_iter();
        while records.len() > 0 {
            let builder = self.destination.builder(self.feed.origin());
            let build = self.build;
            let read = move |store: &Transaction<'_>| {
                let batch = next_batch(&mut records, |record| build(&builder, store, record))?;
                Ok((batch, records))
            };
            let (batch, rest) = self.feed.store().read(read).await?;
            records = rest;
            self.send_batch(batch).await?;
        }
        if self.doubtful.is_empty() {
            self.feed.commit().await?;
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<(), Error> {
        match self.doubtful.pop() {
            Some((_, error)) => Err(Error::external(error)),
            None => self.feed.commit().await,
        }
    }

    async fn send_batch(&mut self, batch: Batch<R>) -> Result<(), Error> {
        let destination = self.destination;
        let doubts = AtomicUsize::new(self.doubtful.len());
        let sends: Vec<_> = batch
            .into_values()
            .map(|events| destination.send_in_order(events, &doubts))
            .collect();
        let outcomes: Vec<_> = stream::iter(sends)
            .buffer_unordered(MAX_REQUESTS)
            .try_collect()
            .await?;
        for (record, failure) in outcomes.into_iter().flatten() {
            match failure {
                Some(error) if error.may_be_refusal() => self.doubtful.push((record, error)),
                Some(error) => self.feed.set_aside(&record, &error),
                None => self.feed.count_accepted(1),
            }
        }
        if matches!(&destination.output, Output::Http(client) if client.has_accepted_recently()) {
            for (record, error) in self.doubtful.drain(..) {
                self.feed.set_aside(&record, &error);
            }
        }
        Ok(())
    }
}

impl OpenLineage {
    /// Gives each record back, with the reason if the consumer did not take its event.
    async fn send_in_order<R>(
        &self,
        events: Vec<(R, String)>,
        doubts: &AtomicUsize,
    ) -> Result<Vec<(R, Option<SendError>)>, Error> {
        let mut outcomes = Vec::new();
        for (record, event) in events {
            let failure = match &self.output {
                Output::Http(client) => {
                    let is_worth_going_on = || {
                        client.has_accepted_recently()
                            || doubts.fetch_add(1, Ordering::Relaxed) < MAX_DOUBTFUL_EVENTS
                    };
                    match client.post(&event).await {
                        Ok(()) => None,
                        Err(error) if error.is_refusal() => Some(error),
                        Err(error) if error.may_be_refusal() && is_worth_going_on() => Some(error),
                        Err(error) => return Err(Error::external(error)),
                    }
                }
                Output::DryRun(lines) => {
                    let event: Value = serde_json::from_str(&event).map_err(Error::external)?;
                    lines.print(&json!({"destination": self.info.name, "event": event}))?;
                    None
                }
            };
            if failure.is_none() {
                self.bytes_sent
                    .fetch_add(event.len() as u64, Ordering::Relaxed);
            }
            outcomes.push((record, failure));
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
