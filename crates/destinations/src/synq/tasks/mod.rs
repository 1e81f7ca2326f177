//! Serves the backend's tasks: `link` keeps a stream open, `desk` runs what arrives on it, and
//! `ledger` remembers what was run and answered.

mod desk;
mod ledger;
mod link;

use std::sync::Arc;

use athena_agent_model::{Task, TaskOutput, Time};
use futures::future::BoxFuture;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::synq::Uplink;
pub use desk::Backlog;
use desk::Desk;

/// How the agent introduces itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hello {
    /// The name that its operator gave it.
    pub name: String,
    /// The version of the build.
    pub version: String,
    /// When it was built.
    pub build_time: String,
    /// What it can run tasks on.
    pub connections: Vec<AvailableConnection>,
}

/// A connection that tasks can name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AvailableConnection {
    /// Its id at the backend.
    pub id: String,
    /// Its name for people.
    pub name: String,
    /// Whether it is switched off.
    pub disabled: bool,
    /// `ACCOUNT_ID.REGION`.
    pub instance: String,
    /// Its data catalogs.
    pub catalogs: Vec<String>,
}

/// A warning or error to show at the backend.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LogLine {
    /// When it happened.
    pub time: Time,
    /// Whether it is worse than a warning.
    pub is_error: bool,
    /// The text.
    pub message: String,
}

/// Why tasks are no longer served.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// Tasks that wait are answered with an error.
    Shutdown,
    /// They stay in the [`Backlog`], for the next call.
    Reload,
}

type Handler = Arc<dyn Fn(Task) -> BoxFuture<'static, Result<TaskOutput, String>> + Send + Sync>;

impl Uplink {
    /// Keeps the task stream open and answers every task, until at most 3 s after `stop`.
    ///
    /// `hello` is called for each stream that is opened. `handler` is called once for each valid
    /// task, at its scheduled time. Its future is dropped at the task's deadline or at the stop.
    /// `logs` is read only while the stream is up, so its senders must not wait for room. A dry run
    /// gets no tasks.
    pub async fn serve_tasks(
        &self,
        hello: impl Fn() -> BoxFuture<'static, Hello> + Sync,
        logs: mpsc::Receiver<LogLine>,
        handler: impl Fn(Task) -> BoxFuture<'static, Result<TaskOutput, String>> + Send + Sync + 'static,
        backlog: Backlog,
        stop: impl Future<Output = Ending>,
    ) -> Backlog {
        let Some(backend) = self.transport.backend() else {
            stop.await;
            return backlog;
        };
        let (events, inbox) = mpsc::channel(1);
        let shutdown = CancellationToken::new();
        let desk = Desk::new(
            self.transport.clone(),
            Arc::new(handler),
            backlog,
            shutdown.clone(),
        );
        tokio::select! {
            backlog = desk.serve(inbox, logs, stop) => backlog,
            never = link::maintain(backend, &hello, events, shutdown) => match never {},
        }
    }
}
