//! Runs each task once, between its start and its deadline, and sends its reply.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use athena_agent_engine::error_chain;
use athena_agent_model::{Task, TaskOutput, Time};
use athena_agent_proto::agent::{AgentTask, ConnectRequest};
use chrono::Utc;
use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::replies::ReplyTracker;
use super::stream::Event;
use crate::synq::error::Error;
use crate::synq::messages::LogLine;
use crate::synq::request::{Method, Request};
use crate::synq::transport::Transport;
use crate::synq::wire::task::{self as wire, Reply};

/// The most tasks that may wait or run at once.
const MAX_TASKS: usize = 1000;
const MAX_ID_BYTES: usize = 256;
/// How long the last replies may take at shutdown.
const LAST_REPLIES_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the server then gets to read them and close the stream.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(300);

/// Why tasks are no longer served.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// Tasks that wait are answered with an error.
    Shutdown,
    /// They stay in the [`Backlog`], for the next call.
    Reload,
}

pub(in crate::synq) type Handler =
    Arc<dyn Fn(Task) -> BoxFuture<'static, Result<TaskOutput, String>> + Send + Sync>;

/// The tasks that have run, and those whose time has not come. It outlasts a reload.
#[derive(Default)]
pub struct Backlog {
    tracker: ReplyTracker,
    waiting: Waiting,
}

/// Tasks by their start and id, each with its deadline.
type Waiting = BTreeMap<(Instant, String), (Task, Option<Instant>)>;

pub(super) struct TaskExecutor {
    transport: Arc<Transport>,
    handler: Handler,
    shutdown: CancellationToken,
    tracker: ReplyTracker,
    waiting: Waiting,
    stream: Option<mpsc::Sender<ConnectRequest>>,
    running: JoinSet<Reply>,
    /// Results on their way through `IngestTaskResults`. One that fails returns its reply.
    uploads: JoinSet<Option<Reply>>,
    /// Cancels those uploads at a reload, so that their replies go into the backlog.
    cancel_uploads: CancellationToken,
}

impl TaskExecutor {
    pub fn new(
        transport: Arc<Transport>,
        handler: Handler,
        backlog: Backlog,
        shutdown: CancellationToken,
    ) -> Self {
        Self {
            transport,
            handler,
            shutdown,
            tracker: backlog.tracker,
            waiting: backlog.waiting,
            stream: None,
            running: JoinSet::new(),
            uploads: JoinSet::new(),
            cancel_uploads: CancellationToken::new(),
        }
    }

    pub async fn serve(
        mut self,
        mut events: mpsc::Receiver<Event>,
        mut logs: mpsc::Receiver<LogLine>,
        stop: impl Future<Output = Ending>,
    ) -> Backlog {
        let work = async {
            loop {
                self.step(&mut events, &mut logs).await;
            }
        };
        let ending = tokio::select! {
            ending = stop => ending,
            ending = work => ending,
        };
        self.shutdown.cancel();
        if ending == Ending::Reload {
            self.cancel_uploads.cancel();
        }
        let last_replies = async {
            loop {
                // A task that starts after the shutdown is answered with an error at once.
                while ending == Ending::Shutdown && self.start_next() {}
                if self.active_tasks() == 0
                    && !(self.stream.is_some() && self.tracker.has_queued_replies())
                {
                    break;
                }
                self.step(&mut events, &mut logs).await;
            }
        };
        _ = timeout(LAST_REPLIES_TIMEOUT, last_replies).await;
        if self.stream.take().is_some() {
            let closed = async { while let Some(Event::Tasks(..)) = events.recv().await {} };
            _ = timeout(CLOSE_TIMEOUT, closed).await;
        }
        self.tracker.stream_ended();
        Backlog {
            tracker: self.tracker,
            waiting: self.waiting,
        }
    }

    /// Deals with the next thing that happens. Nothing is lost if it is cancelled.
    async fn step(
        &mut self,
        events: &mut mpsc::Receiver<Event>,
        logs: &mut mpsc::Receiver<LogLine>,
    ) {
        let stream = &self.stream;
        let tracker = &mut self.tracker;
        let write = async {
            let room = stream.as_ref()?.reserve().await.ok()?;
            room.send(match tracker.next_reply() {
                Some(reply) => wire::on_stream(reply),
                None => wire::log(logs.recv().await?),
            });
            Some(())
        };
        let first = self
            .waiting
            .keys()
            .next()
            .filter(|_| !self.shutdown.is_cancelled());
        let due = OptionFuture::from(first.map(|(start, _)| sleep_until(*start)));
        tokio::select! {
            Some(event) = events.recv() => self.handle_event(event),
            Some(()) = due => {
                self.start_next();
            }
            Some(Ok(reply)) = self.running.join_next() => self.route(reply),
            Some(Ok(returned)) = self.uploads.join_next() => {
                if let Some(reply) = returned {
                    self.tracker.enqueue(reply);
                }
            }
            Some(()) = write => {}
        }
    }

    fn active_tasks(&self) -> usize {
        self.running.len() + self.uploads.len()
    }

    fn handle_event(&mut self, event: Event) {
        match event {
            Event::Up(stream) => self.stream = Some(stream),
            Event::Tasks(tasks, now) => tasks.into_iter().for_each(|task| self.admit(task, now)),
            Event::Down => {
                self.stream = None;
                self.tracker.stream_ended();
            }
        }
    }

    fn admit(&mut self, task: AgentTask, now: Time) {
        let connection_id = task.connection_id.clone();
        let task_id = task.task_id.clone();
        let is_usable = |id: &str| (1..=MAX_ID_BYTES).contains(&id.len());
        if !is_usable(&connection_id) || !is_usable(&task_id) {
            return tracing::warn!(
                "ignored a task whose connection id or task id is empty or too long"
            );
        }
        if self.tracker.record_delivery(&task_id) {
            return;
        }
        if self.active_tasks() + self.waiting.len() >= MAX_TASKS {
            let busy = format!("the agent is busy with {MAX_TASKS} other tasks: try again later");
            return self
                .tracker
                .enqueue(wire::reply(connection_id, task_id, Err(busy)));
        }
        self.tracker.start(task_id.clone());
        match with_schedule(task, now) {
            Ok((task, start, deadline)) => {
                self.waiting.insert((start, task_id), (task, deadline));
                if start <= Instant::now() {
                    self.start_next();
                }
            }
            Err(error) => self.route(wire::reply(connection_id, task_id, Err(error))),
        }
    }

    /// Starts the task that is due first. False if none waits.
    fn start_next(&mut self) -> bool {
        let Some(((_, task_id), (task, deadline))) = self.waiting.pop_first() else {
            return false;
        };
        let connection_id = task.connection_id.clone();
        let handler = self.handler.clone();
        let allowed = deadline.map_or(Duration::MAX, |at| at - Instant::now());
        let work = AssertUnwindSafe(async move { timeout(allowed, handler(task)).await });
        let work = self
            .shutdown
            .clone()
            .run_until_cancelled_owned(work.catch_unwind());
        self.running.spawn(async move {
            let outcome = match work.await {
                Some(Ok(Ok(outcome))) => outcome,
                Some(Ok(Err(_elapsed))) => Err("the task was stopped at its deadline".into()),
                Some(Err(_panic)) => Err("the task met a bug in the agent: see its log".into()),
                None => Err("the agent is shutting down or reloading its config".into()),
            };
            wire::reply(connection_id, task_id, outcome)
        });
        true
    }

    fn route(&mut self, reply: Reply) {
        self.tracker.finish(reply.task_id.clone());
        // `IngestTaskResults` cannot carry an error or an empty reply.
        if self.stream.is_some() || reply.task_data.is_none() {
            return self.tracker.enqueue(reply);
        }
        let transport = self.transport.clone();
        let cancel_uploads = self.cancel_uploads.clone();
        self.uploads.spawn(async move {
            if let Some(outcome) = cancel_uploads
                .run_until_cancelled(ingest(&transport, &reply))
                .await
            {
                let error = outcome.err()?;
                tracing::debug!(
                    error = error_chain(&error),
                    "a task's result waits for the next stream"
                );
            }
            Some(reply)
        });
    }
}

/// A task with its start and deadline. `now` is by the backend's clock, as the task's own times are.
fn with_schedule(task: AgentTask, now: Time) -> Result<(Task, Instant, Option<Instant>), String> {
    let task = wire::task(task)?;
    let here = Instant::now();
    let instant = |time: Time| here + (time - now).to_std().unwrap_or_default();
    let start = task.scheduled_at.map_or(here, instant);
    let deadline = task.deadline_at.map(instant);
    if deadline.is_some_and(|deadline| deadline <= start) {
        return Err("the task's deadline comes before it can start".into());
    }
    Ok((task, start, deadline))
}

async fn ingest(transport: &Transport, reply: &Reply) -> Result<(), Error> {
    let state_at = transport.state_at(Utc::now()).await?;
    let message = wire::off_stream(reply.clone(), state_at);
    // The message is its own envelope.
    let request = Request::new(Method::TaskResults, Vec::new(), vec![message.into()]).await?;
    transport.send(request).await
}
