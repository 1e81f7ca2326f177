//! Runs each task once, within its times, and finds a way back for the reply.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use athena_agent_model::{Task, Time};
use athena_agent_proto::agent::{AgentTask, ConnectRequest};
use chrono::Utc;
use futures::FutureExt;
use futures::future::OptionFuture;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::ledger::Ledger;
use super::link::Event;
use super::{Ending, Handler, LogLine};
use crate::synq::Error;
use crate::synq::transport::{Call, Transport};
use crate::synq::wire::Method;
use crate::synq::wire::task::{self as wire, Reply};

/// The most tasks that may wait or run at once.
const MAX_TASKS: usize = 1000;
const MAX_ID_BYTES: usize = 256;
/// How long the last replies may take at shutdown.
const FAREWELL: Duration = Duration::from_secs(2);
/// How long the server then gets to read them and hang up.
const LINGER: Duration = Duration::from_millis(300);

/// The tasks that have run, and those whose time has not come. It outlasts a reload.
#[derive(Default)]
pub struct Backlog {
    ledger: Ledger,
    waiting: Waiting,
}

/// Tasks by their start and id, each with its deadline.
type Waiting = BTreeMap<(Instant, String), (Task, Option<Instant>)>;

pub(super) struct Desk {
    transport: Arc<Transport>,
    handler: Handler,
    shutdown: CancellationToken,
    ledger: Ledger,
    waiting: Waiting,
    stream: Option<mpsc::Sender<ConnectRequest>>,
    running: JoinSet<Reply>,
    /// Results on their way through `IngestTaskResults`. One that fails comes back.
    detours: JoinSet<Option<Reply>>,
    /// Calls those back, so that the backlog keeps them.
    recall: CancellationToken,
}

impl Desk {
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
            ledger: backlog.ledger,
            waiting: backlog.waiting,
            stream: None,
            running: JoinSet::new(),
            detours: JoinSet::new(),
            recall: CancellationToken::new(),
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
            self.recall.cancel();
        }
        let farewell = async {
            loop {
                // Starting one now only gets it its error.
                while ending == Ending::Shutdown && self.start_next() {}
                if self.busy() == 0 && !(self.stream.is_some() && self.ledger.owes_replies()) {
                    break;
                }
                self.step(&mut events, &mut logs).await;
            }
        };
        _ = timeout(FAREWELL, farewell).await;
        if self.stream.take().is_some() {
            let hung_up = async { while let Some(Event::Tasks(..)) = events.recv().await {} };
            _ = timeout(LINGER, hung_up).await;
        }
        self.ledger.stream_ended();
        Backlog {
            ledger: self.ledger,
            waiting: self.waiting,
        }
    }

    /// Deals with the next thing that happens. Nothing is lost if it is cancelled.
    async fn step(
        &mut self,
        events: &mut mpsc::Receiver<Event>,
        logs: &mut mpsc::Receiver<LogLine>,
    ) {
        let (stream, ledger) = (&self.stream, &mut self.ledger);
        let write = async {
            let room = stream.as_ref()?.reserve().await.ok()?;
            room.send(match ledger.next_reply() {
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
            Some(event) = events.recv() => self.note(event),
            Some(()) = due => {
                self.start_next();
            }
            Some(Ok(reply)) = self.running.join_next() => self.route(reply),
            Some(Ok(returned)) = self.detours.join_next() => {
                if let Some(reply) = returned {
                    self.ledger.owe(reply);
                }
            }
            Some(()) = write => {}
        }
    }

    fn busy(&self) -> usize {
        self.running.len() + self.detours.len()
    }

    fn note(&mut self, event: Event) {
        match event {
            Event::Up(stream) => self.stream = Some(stream),
            Event::Tasks(tasks, now) => tasks.into_iter().for_each(|task| self.admit(task, now)),
            Event::Down => {
                self.stream = None;
                self.ledger.stream_ended();
            }
        }
    }

    fn admit(&mut self, task: AgentTask, now: Time) {
        let (connection_id, task_id) = (task.connection_id.clone(), task.task_id.clone());
        let is_usable = |id: &str| (1..=MAX_ID_BYTES).contains(&id.len());
        if !is_usable(&connection_id) || !is_usable(&task_id) {
            return tracing::warn!("ignored a task that lacks the ids to answer it by");
        }
        if self.ledger.recognise(&task_id) {
            return;
        }
        if self.busy() + self.waiting.len() >= MAX_TASKS {
            let busy = format!("the agent is busy with {MAX_TASKS} other tasks: try again later");
            return self
                .ledger
                .owe(wire::reply(connection_id, task_id, Err(busy)));
        }
        self.ledger.start(task_id.clone());
        match timed(task, now) {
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
        let (connection_id, handler) = (task.connection_id.clone(), self.handler.clone());
        let allowed = deadline.map_or(Duration::MAX, |at| at - Instant::now());
        let work = AssertUnwindSafe(async move { timeout(allowed, handler(task)).await });
        let work = (self.shutdown.clone()).run_until_cancelled_owned(work.catch_unwind());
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
        self.ledger.finish(reply.task_id.clone());
        // `IngestTaskResults` cannot carry an error or an empty reply.
        if self.stream.is_some() || reply.task_data.is_none() {
            return self.ledger.owe(reply);
        }
        let (transport, recall) = (self.transport.clone(), self.recall.clone());
        self.detours.spawn(async move {
            if let Some(outcome) = recall.run_until_cancelled(ingest(&transport, &reply)).await {
                let error = outcome.err()?;
                tracing::debug!(%error, "a task's result waits for the next stream");
            }
            Some(reply)
        });
    }
}

/// A task with its start and deadline. `now` is by the backend's clock, as the task's own times are.
fn timed(task: AgentTask, now: Time) -> Result<(Task, Instant, Option<Instant>), String> {
    let (task, here) = (wire::task(task)?, Instant::now());
    let instant = |time: Time| here + (time - now).to_std().unwrap_or_default();
    let (start, deadline) = (
        task.scheduled_at.map_or(here, instant),
        task.deadline_at.map(instant),
    );
    if deadline.is_some_and(|deadline| deadline <= start) {
        return Err("the task's deadline comes before it can start".into());
    }
    Ok((task, start, deadline))
}

async fn ingest(transport: &Transport, reply: &Reply) -> Result<(), Error> {
    let state_at = transport.state_at(Utc::now()).await?;
    let call = Call {
        method: Method::TaskResults,
        body: wire::off_stream(reply.clone(), state_at).into(),
        records: 1,
    };
    transport.send(call).await
}
