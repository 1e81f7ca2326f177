//! Delivers the catalog: schemas, definitions and constraints, and then the object list.
//!
//! The backend takes a table that a list lacks as dropped, and may not add up the requests of one
//! upload. So each section goes in one request if it can, and a list that may lack tables is withheld.

mod section;
mod upload;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use athena_agent_engine::Error;
use athena_agent_engine::delivery::{CatalogSnapshot, Feed};
use athena_agent_model::Time;
use athena_agent_store::UnknownPart;
use chrono::TimeDelta;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::batch::BATCH_BYTES;
use super::error::{Error as SynqError, Kind};
use super::request::{MAX_MESSAGE_BYTES, Request};
use super::transport::Transport;
use section::Section;
use upload::{Sent, Upload};

/// The most that one request holds, before compression.
const MAX_REQUEST_BYTES: usize = 32 << 20;
/// How long a list in parts may go on after its delivery has been cancelled.
const LIST_GRACE_PERIOD: Duration = Duration::from_secs(5);
/// After this long a refused size is tried again, in case the backend's limit has been raised.
const SIZE_REFUSAL_LIFETIME: TimeDelta = TimeDelta::days(7);

/// The smallest request that the backend has refused for its size. The checkpoint keeps it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SizeRefusal {
    refused_bytes: usize,
    refused_at: Time,
}

pub(super) struct CatalogSender {
    transport: Arc<Transport>,
    /// Lets one large catalog be in memory at a time, however many connections there are.
    large_catalog: Semaphore,
    lists_in_parts: TaskTracker,
    /// The warnings that have been logged, each with its connection.
    warnings: Mutex<HashSet<(String, String)>>,
}

impl CatalogSender {
    pub fn new(transport: Arc<Transport>) -> Self {
        let lists_in_parts = TaskTracker::new();
        // A closed tracker still takes tasks, and a wait for it ends whenever it is empty.
        lists_in_parts.close();
        Self {
            transport,
            large_catalog: Semaphore::new(1),
            lists_in_parts,
            warnings: Mutex::default(),
        }
    }

    pub async fn finish_lists(&self) {
        self.lists_in_parts.wait().await;
    }

    pub async fn deliver(&self, feed: &mut Feed<CatalogSnapshot>) -> Result<(), Error> {
        let Some(snapshot) = feed.next().await?.and_then(|mut page| page.pop()) else {
            return Ok(());
        };
        let is_first = feed.is_first();
        let blocks_list = |part: &&UnknownPart| part.is_transient || part.had_tables || is_first;
        let blocking: Vec<_> = snapshot.unknown.iter().filter(blocks_list).collect();
        let has_tables = snapshot.sizes.tables > 0;
        let mut sections = Vec::new();
        if has_tables {
            sections.extend([Section::Schemas, Section::Definitions, Section::Constraints]);
        }
        if blocking.is_empty() && (has_tables || snapshot.was_last_drop_confirmed) {
            sections.push(Section::Objects);
        }
        if !sections.is_empty() && self.send(feed, &snapshot, &sections).await? {
            return feed.commit().await;
        }
        report_withheld_list(feed, &blocking)
    }

    /// Sends the sections in order. Gives whether the object list was sent.
    async fn send(
        &self,
        feed: &mut Feed<CatalogSnapshot>,
        snapshot: &CatalogSnapshot,
        sections: &[Section],
    ) -> Result<bool, Error> {
        let stored_bytes = |section: &Section| section.stored_bytes(&snapshot.sizes);
        let total_bytes: usize = sections.iter().map(stored_bytes).sum();
        let _permit = if total_bytes > BATCH_BYTES {
            self.large_catalog
                .acquire()
                .await
                .map_err(|_| Error::Internal)?
        } else {
            self.transport.reserve_memory().await
        };
        let upload = Upload::begin(&self.transport, feed, snapshot.listed_at).await?;
        let encode = |sections: &[Section], limit: usize| {
            let fitting = sections
                .iter()
                .filter(|section| stored_bytes(section) <= limit);
            upload.encode_whole(fitting.copied().collect(), limit)
        };
        let limit = request_limit(feed);
        let (mut requests, others) = match sections {
            // The other sections are encoded while the schemas are encoded and sent.
            [Section::Schemas, others @ ..] => {
                let send_schemas = async {
                    let mut encoded = encode(&[Section::Schemas], limit).await?;
                    let schemas = encoded.remove(&Section::Schemas);
                    self.send_details(feed, &upload, Section::Schemas, schemas)
                        .await
                };
                (
                    tokio::try_join!(send_schemas, encode(others, limit))?.1,
                    others,
                )
            }
            _ => (encode(sections, limit).await?, sections),
        };
        let mut is_list_sent = false;
        for &section in others {
            let request = requests.remove(&section);
            // The backend may have refused a smaller one meanwhile.
            let request = request.filter(|request| request.size <= request_limit(feed));
            if section == Section::Objects {
                let may_be_empty = snapshot.was_last_drop_confirmed;
                is_list_sent = self.send_list(feed, &upload, request, may_be_empty).await?;
            } else {
                self.send_details(feed, &upload, section, request).await?;
            }
        }
        Ok(is_list_sent)
    }

    /// Sends a section other than the object list. `request` holds all of it, if that fits in one.
    async fn send_details(
        &self,
        feed: &mut Feed<CatalogSnapshot>,
        upload: &Upload,
        section: Section,
        request: Option<Request>,
    ) -> Result<(), Error> {
        if request.as_ref().is_some_and(|request| request.records == 0) {
            return Ok(());
        }
        let sent = async {
            if !self.send_whole(feed, request).await? {
                count(feed, section, &upload.send_parts(section).await?);
            }
            Ok(())
        };
        match sent.await {
            Err(Error::External(error))
                if error.downcast_ref().is_some_and(SynqError::is_unsupported) =>
            {
                let method = section.method().name();
                self.warn_once(
                    feed,
                    format!("the backend does not offer {method}, so the catalog goes without it"),
                );
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Gives whether a list was sent.
    async fn send_list(
        &self,
        feed: &mut Feed<CatalogSnapshot>,
        upload: &Upload,
        request: Option<Request>,
        may_be_empty: bool,
    ) -> Result<bool, Error> {
        // The store may have been emptied since the snapshot, such as by a narrower scope.
        if !may_be_empty && request.as_ref().is_some_and(|request| request.records == 0) {
            return Ok(false);
        }
        if self.send_whole(feed, request).await? {
            return Ok(true);
        }
        let sent = self.send_list_in_parts(upload.clone()).await?;
        count(feed, Section::Objects, &sent);
        let refusal_of_all = sent.refused.first().filter(|_| sent.accepted == 0);
        match sent
            .general_refusal
            .as_ref()
            .or(refusal_of_all.map(|(_, cause)| cause))
        {
            Some(refusal) => Err(refusal.clone().into()),
            None => Ok(sent.accepted > 0),
        }
    }

    /// Half a list would drop the other half, so this runs in a task that outlasts its caller a little.
    async fn send_list_in_parts(&self, upload: Upload) -> Result<Sent, Error> {
        let caller_gone = CancellationToken::new();
        let _cancel_on_drop = caller_gone.clone().drop_guard();
        let list = async move {
            let grace_period = async {
                caller_gone.cancelled().await;
                tokio::time::sleep(LIST_GRACE_PERIOD).await;
            };
            tokio::select! {
                sent = upload.send_parts(Section::Objects) => sent,
                () = grace_period => {
                    tracing::warn!("the object list was cut short, and will be sent again");
                    Err(Error::Internal)
                }
            }
        };
        let task = self.lists_in_parts.spawn(list.in_current_span());
        task.await.map_err(|_| Error::Internal)?
    }

    /// Sends a section in one request. False if it has to go in parts.
    async fn send_whole(
        &self,
        feed: &mut Feed<CatalogSnapshot>,
        request: Option<Request>,
    ) -> Result<bool, Error> {
        if let Some(request) = request {
            let size = request.size;
            let records = request.records;
            let Err(refusal) = self.transport.offer(request).await? else {
                feed.count_accepted(records);
                return Ok(true);
            };
            // Below gRPC's usual limit, "exhausted" may as well mean a quota, which passes.
            let is_for_size = refusal.kind == Kind::TooLarge
                || refusal.kind == Kind::Exhausted && size > MAX_MESSAGE_BYTES;
            if !is_for_size {
                return Ok(false);
            }
            let refusal = SizeRefusal {
                refused_bytes: size.min(request_limit(feed) + 1),
                refused_at: feed.now(),
            };
            feed.save_state(&refusal).await?;
        }
        self.warn_once(
            feed,
            "the catalog is too large for one request of each kind, so it goes in parts. If SYNQ then lacks tables, narrow `scope` or split the connection".to_owned(),
        );
        Ok(false)
    }

    fn warn_once(&self, feed: &Feed<CatalogSnapshot>, message: String) {
        let key = (feed.origin().connection_id.clone(), message.clone());
        if self.warnings.lock().insert(key) {
            tracing::warn!("{message}");
        }
    }
}

/// The largest request that is worth trying.
fn request_limit(feed: &Feed<CatalogSnapshot>) -> usize {
    let refusal = feed.state::<Option<SizeRefusal>>();
    refusal
        .filter(|refusal| feed.now() - refusal.refused_at < SIZE_REFUSAL_LIFETIME)
        .map_or(MAX_REQUEST_BYTES, |refusal| {
            refusal.refused_bytes.saturating_sub(1)
        })
}

fn count(feed: &Feed<CatalogSnapshot>, section: Section, sent: &Sent) {
    feed.count_accepted(sent.accepted);
    for (table, cause) in &sent.refused {
        feed.count_refused(&format!("the {} of {table}", section.label()), cause);
    }
}

/// A transient cause is an error, so that the cycle is tried again soon.
fn report_withheld_list(
    feed: &Feed<CatalogSnapshot>,
    blocking: &[&UnknownPart],
) -> Result<(), Error> {
    let cause = |part: &UnknownPart| {
        let name = &part.name;
        format!(
            "no object list was sent: {name} cannot be read, and a list without its tables could drop them"
        )
    };
    for part in blocking.iter().filter(|part| !part.is_transient) {
        let cause = cause(part);
        feed.report_problem(&format!(
            "{cause}: grant access to it, or exclude it in `scope`"
        ));
    }
    match blocking.iter().find(|part| part.is_transient) {
        Some(part) => Err(SynqError::new(Kind::Outage, cause(part)).into()),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_state_that_release_0_2_saves_stays_readable() {
        let stored =
            serde_json::json!({"refusedBytes": 4_194_305, "refusedAt": "2026-12-01T12:00:01Z"});
        let read: SizeRefusal = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(serde_json::to_value(read).unwrap(), stored);
    }
}
