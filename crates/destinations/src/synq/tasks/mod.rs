//! Serves the backend's tasks: `stream` keeps a stream open, `executor` runs what arrives on it, and
//! `replies` remembers what was run and answered.

mod executor;
mod replies;
mod stream;
mod table_stats;

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::messages::LogLine;
use super::transport::Transport;
pub use executor::{Backlog, Ending};
use executor::{Handler, TaskExecutor};
use stream::MakeHello;
pub use table_stats::table_stats_output;

pub(super) async fn serve(
    transport: &Arc<Transport>,
    hello: &MakeHello<'_>,
    logs: mpsc::Receiver<LogLine>,
    handler: Handler,
    backlog: Backlog,
    stop: impl Future<Output = Ending>,
) -> Backlog {
    let Some(backend) = transport.backend() else {
        stop.await;
        return backlog;
    };
    let (events, inbox) = mpsc::channel(1);
    let shutdown = CancellationToken::new();
    let executor = TaskExecutor::new(transport.clone(), handler, backlog, shutdown.clone());
    tokio::select! {
        backlog = executor.serve(inbox, logs, stop) => backlog,
        never = stream::maintain(backend, hello, transport, events, shutdown) => match never {},
    }
}
