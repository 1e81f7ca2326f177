//! The trait that each destination implements.

use std::time::Duration;

use async_trait::async_trait;
use athena_agent_model::{Change, DEFAULT_CATALOG, Query};
use athena_agent_store::checkpoint::Topic;
use athena_agent_store::{LineageRecord, MeasurementRecord, TableRecord};

use super::{CatalogSnapshot, Feed};
use crate::Error;

/// Whose records these are.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Origin {
    /// The connection's id.
    pub connection_id: String,
    /// `ACCOUNT_ID.REGION`.
    pub instance: String,
    /// The data catalogs as Athena spells them, since the model's names are in lower case.
    pub catalogs: Vec<String>,
}

impl Origin {
    /// The AWS account's id.
    pub fn account(&self) -> &str {
        self.instance
            .split_once('.')
            .map_or("", |(account, _)| account)
    }

    /// The AWS region.
    pub fn region(&self) -> &str {
        self.instance
            .split_once('.')
            .map_or("", |(_, region)| region)
    }

    /// A catalog's name as Athena spells it.
    pub fn catalog_spelling<'a>(&'a self, name: &'a str) -> &'a str {
        let mut spellings =
            std::iter::once(DEFAULT_CATALOG).chain(self.catalogs.iter().map(String::as_str));
        spellings
            .find(|spelling| spelling.eq_ignore_ascii_case(name))
            .unwrap_or(name)
    }
}

/// What a destination is, and how it likes to be fed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DestinationInfo {
    /// Its name in the config, for logs and labels.
    pub name: String,
    /// Such as `synq`.
    pub kind: &'static str,
    /// Where it is, without any secret. Another address starts afresh.
    pub address: String,
    /// The topics that it takes.
    pub topics: &'static [Topic],
    /// Whether a query must wait until its write has been joined through short-lived tables.
    pub needs_resolved_writes: bool,
    /// How long records may gather after a delivery, for one that prefers few large batches.
    pub gather_time: Duration,
}

impl DestinationInfo {
    /// The key of its positions in the checkpoint.
    pub fn key(&self) -> String {
        format!("{} {}", self.kind, self.address)
    }

    /// Whether `key` is that of a destination of the same kind.
    pub(crate) fn has_kind_of(&self, key: &str) -> bool {
        key.split(' ').next() == Some(self.kind)
    }
}

/// A place that records are sent to. One serves every connection.
///
/// Each method reads its [`Feed`] to the end, and commits what the other side has accepted. After an
/// error, the next call starts again from the last commit. A method is called only for the topics in
/// [`DestinationInfo::topics`], and never twice at once for one connection and topic.
#[async_trait]
pub trait Destination: Send + Sync {
    /// What it is.
    fn info(&self) -> &DestinationInfo;

    /// Tries it once without sending a record, and says what was found.
    async fn check(&self) -> Result<String, Error>;

    /// Tries it at the daemon's start, to tell whether the agent is ready.
    async fn probe(&self) -> Result<(), Error> {
        self.check().await.map(drop)
    }

    /// The size of all that it has accepted so far, before compression.
    fn bytes_sent(&self) -> u64;

    /// Sends the whole catalog.
    async fn catalog(&self, _feed: &mut Feed<CatalogSnapshot>) -> Result<(), Error> {
        Ok(())
    }

    /// Sends new and changed tables and views.
    async fn tables(&self, _feed: &mut Feed<TableRecord>) -> Result<(), Error> {
        Ok(())
    }

    /// Sends numbers that changed.
    async fn metrics(&self, _feed: &mut Feed<MeasurementRecord>) -> Result<(), Error> {
        Ok(())
    }

    /// Sends finished queries.
    async fn queries(&self, _feed: &mut Feed<Query>) -> Result<(), Error> {
        Ok(())
    }

    /// Sends edges that changed, of views or of writes as [`Feed::topic`] says.
    async fn lineage(&self, _feed: &mut Feed<LineageRecord>) -> Result<(), Error> {
        Ok(())
    }

    /// Sends changes to tables.
    async fn changes(&self, _feed: &mut Feed<Change>) -> Result<(), Error> {
        Ok(())
    }
}
