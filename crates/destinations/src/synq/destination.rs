//! The destination's public face.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use athena_agent_engine::Error as EngineError;
use athena_agent_engine::delivery::{CatalogSnapshot, Destination, DestinationInfo, Feed};
use athena_agent_model::{Query, Task, TaskOutput, Time};
use athena_agent_store::checkpoint::Topic;
use athena_agent_store::{LineageRecord, MeasurementRecord};
use futures::future::BoxFuture;
use hyper_util::client::proxy::matcher::Matcher;
use prost::Message;
use tokio::sync::mpsc;

use super::backend::Backend;
use super::catalog::CatalogSender;
use super::error::Error;
use super::lineage::LineageSender;
use super::messages::{Hello, LogLine};
use super::settings::{Settings, SettingsError};
use super::tasks::{self, Backlog, Ending};
use super::transport::{Timing, Transport};
use super::{records, wire};

const TOPICS: &[Topic] = &[
    Topic::Catalog,
    Topic::Metrics,
    Topic::Queries,
    Topic::ViewLineage,
    Topic::WriteLineage,
];

/// SYNQ's backend. Clones share one token, one connection and one bound on memory.
#[derive(Clone)]
pub struct Synq {
    info: DestinationInfo,
    pub(super) transport: Arc<Transport>,
    catalog: Arc<CatalogSender>,
    lineage: Arc<LineageSender>,
}

impl Synq {
    /// Checks the settings and reads `HTTPS_PROXY` and `NO_PROXY`. It connects at first use.
    pub fn new(settings: Settings) -> Result<Self, SettingsError> {
        Self::with(settings, &Matcher::from_env(), Timing::default())
    }

    pub(super) fn with(
        settings: Settings,
        proxies: &Matcher,
        timing: Timing,
    ) -> Result<Self, SettingsError> {
        let address = settings.ingest().to_string();
        let transport = Transport::live(Backend::new(settings, proxies)?, timing);
        Ok(Self::over(transport, address))
    }

    /// Sends nothing, and writes each request as one JSON line: `{"method":…,"request":…}`.
    ///
    /// Its address is `dry-run`, so it shares no position with a real backend.
    pub fn dry_run(out: impl Write + Send + 'static) -> Self {
        Self::over(Transport::dry_run(out), "dry-run".to_owned())
    }

    fn over(transport: Transport, address: String) -> Self {
        let transport = Arc::new(transport);
        Self {
            info: DestinationInfo {
                name: "synq".to_owned(),
                kind: "synq",
                address,
                topics: TOPICS,
                needs_resolved_writes: false,
                gather_time: Duration::ZERO,
            },
            catalog: CatalogSender::new(transport.clone()).into(),
            lineage: LineageSender::new(transport.clone()).into(),
            transport,
        }
    }

    /// Signs in afresh, without retries. Gives the backend's clock, to the second, if it tells it.
    pub async fn check_sign_in(&self) -> Result<Option<Time>, Error> {
        let Some(backend) = self.transport.backend() else {
            return Ok(None);
        };
        backend.sign_in.forget();
        Ok(backend.sign_in.session().await?.backend_time())
    }

    /// Proves that the ingest endpoint takes the token, with no retries and no record.
    pub async fn check_backend(&self) -> Result<(), Error> {
        self.transport.check().await
    }

    /// In a dry run, prints the message that would open the task stream. Otherwise it does nothing.
    pub async fn print_hello(&self, hello: Hello) -> Result<(), Error> {
        let message = wire::task::hello(hello).encode_to_vec();
        self.transport.print_stream_message(message).await
    }

    /// Waits for the object lists that are on their way in parts. Call it at shutdown, once the
    /// deliveries have been dropped: each such list then has 5 s left, so it takes no longer.
    pub async fn finish_object_lists(&self) {
        self.catalog.finish_lists().await;
    }

    /// Makes the task stream send `Hello` again now, as the connections have changed.
    pub fn repeat_hello(&self) {
        self.transport.hello_is_stale.notify_one();
    }

    /// Keeps the task stream open and answers every task, until at most 3 s after `stop`.
    ///
    /// `hello` is called for each stream that is opened, and then every 2 minutes. `handler` is called
    /// once for each valid task, at its scheduled time. Its future is dropped at the task's deadline or
    /// at the stop. `logs` is read only while the stream is up, so its senders must not wait for room.
    /// A dry run gets no tasks.
    pub async fn serve_tasks(
        &self,
        hello: impl Fn() -> BoxFuture<'static, Hello> + Sync,
        logs: mpsc::Receiver<LogLine>,
        handler: impl Fn(Task) -> BoxFuture<'static, Result<TaskOutput, String>> + Send + Sync + 'static,
        backlog: Backlog,
        stop: impl Future<Output = Ending>,
    ) -> Backlog {
        tasks::serve(
            &self.transport,
            &hello,
            logs,
            Arc::new(handler),
            backlog,
            stop,
        )
        .await
    }
}

#[async_trait]
impl Destination for Synq {
    fn info(&self) -> &DestinationInfo {
        &self.info
    }

    async fn check(&self) -> Result<String, EngineError> {
        self.check_backend().await?;
        Ok(format!("{} takes the token", self.info.address))
    }

    /// Unlike a check, it sends no request, which the backend would see at each start.
    async fn probe(&self) -> Result<(), EngineError> {
        match self.transport.backend() {
            Some(backend) => Ok(backend.connect().await?),
            None => Ok(()),
        }
    }

    fn bytes_sent(&self) -> u64 {
        self.transport.bytes_sent()
    }

    async fn catalog(&self, feed: &mut Feed<CatalogSnapshot>) -> Result<(), EngineError> {
        self.catalog.deliver(feed).await
    }

    async fn metrics(&self, feed: &mut Feed<MeasurementRecord>) -> Result<(), EngineError> {
        records::deliver_metrics(&self.transport, feed).await
    }

    async fn queries(&self, feed: &mut Feed<Query>) -> Result<(), EngineError> {
        records::deliver_queries(&self.transport, feed).await
    }

    async fn lineage(&self, feed: &mut Feed<LineageRecord>) -> Result<(), EngineError> {
        self.lineage.deliver(feed).await
    }
}
