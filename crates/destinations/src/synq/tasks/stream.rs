//! Keeps one task stream open.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use athena_agent_engine::error_chain;
use athena_agent_model::Time;
use athena_agent_proto::agent::dwh_agent_service_client::DwhAgentServiceClient;
use athena_agent_proto::agent::{AgentTask, ConnectRequest};
use backon::BackoffBuilder;
use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt, stream};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;

use crate::synq::backend::Backend;
use crate::synq::error::{Error, Kind};
use crate::synq::messages::Hello;
use crate::synq::transport::{BACKOFF, FAILURES_WORTH_A_WARNING, Transport};
use crate::synq::wire;

/// The server sends no headers before its first task, so a stream that lasts this long counts as open.
const ASSUMED_OPEN_AFTER: Duration = Duration::from_secs(1);
/// After a stream that lasted this long, the backoff starts over.
const HEALTHY_AGE: Duration = Duration::from_secs(15);
const MAX_PAUSE: Duration = Duration::from_secs(30);
const PAUSE_IF_UNSUPPORTED: Duration = Duration::from_secs(600);

pub(in crate::synq) type MakeHello<'a> = dyn Fn() -> BoxFuture<'static, Hello> + Sync + 'a;

pub(super) enum Event {
    /// The stream takes messages. Dropping the sender ends our half of it.
    Up(mpsc::Sender<ConnectRequest>),
    /// Tasks, and the time by the backend's clock.
    Tasks(Vec<AgentTask>, Time),
    Down,
}

pub(super) async fn maintain(
    backend: &Backend,
    hello: &MakeHello<'_>,
    transport: &Transport,
    events: mpsc::Sender<Event>,
    shutdown: CancellationToken,
) -> Infallible {
    let mut failures = 0;
    while !shutdown.is_cancelled() {
        let greeting = wire::task::hello(hello().await);
        let opened = Instant::now();
        // Whatever waits in this channel is lost with the stream.
        let (sender, receiver) = mpsc::channel(1);
        // `Hello` has a channel of its own, as the executor holds the other's one place while it is idle.
        let (hello_sender, hellos) = mpsc::channel(1);
        let repeating = repeat_hello(hello, transport, hello_sender);
        let messages = interleave(receiver, hellos);
        let Err(error) = tokio::select! {
            ended = listen(backend, greeting, sender, messages, &events) => ended,
            never = repeating => match never {},
        };
        _ = events.send(Event::Down).await;
        if opened.elapsed() >= HEALTHY_AGE {
            failures = 0;
        }
        let pause = if error.is_unsupported() {
            tracing::debug!(
                error = error_chain(&error),
                "the backend hands out no tasks"
            );
            PAUSE_IF_UNSUPPORTED
        } else {
            let mut pauses = BACKOFF.with_max_delay(MAX_PAUSE).build();
            let pause = pauses.nth(failures.min(16)).unwrap_or(MAX_PAUSE);
            failures += 1;
            if failures == FAILURES_WORTH_A_WARNING {
                tracing::warn!(
                    error = error_chain(&error),
                    "the task stream is down; still trying"
                );
            } else {
                tracing::debug!(
                    error = error_chain(&error),
                    ?pause,
                    "reopening the task stream"
                );
            }
            pause
        };
        sleep(pause).await;
    }
    std::future::pending().await
}

/// The vendor's agent repeats `Hello`, so the backend may take one that does not for gone.
async fn repeat_hello(
    hello: &MakeHello<'_>,
    transport: &Transport,
    stream: mpsc::Sender<ConnectRequest>,
) -> Infallible {
    loop {
        tokio::select! {
            () = sleep(transport.timing.hello_interval) => {}
            () = transport.hello_is_stale.notified() => {}
        }
        let message = wire::task::hello(hello().await);
        _ = stream.send(message).await;
    }
}

/// It ends when `messages` does, so that `hellos` does not keep the stream open at shutdown.
fn interleave(
    messages: mpsc::Receiver<ConnectRequest>,
    hellos: mpsc::Receiver<ConnectRequest>,
) -> impl Stream<Item = ConnectRequest> + Send + 'static {
    let messages = ReceiverStream::new(messages).map(Some);
    let messages = messages.chain(stream::iter([None]));
    let all = stream::select(messages, ReceiverStream::new(hellos).map(Some));
    tokio_stream::StreamExt::map_while(all, std::convert::identity)
}

/// Runs one stream, and says why it ended.
async fn listen(
    backend: &Backend,
    hello: ConnectRequest,
    sender: mpsc::Sender<ConnectRequest>,
    messages: impl Stream<Item = ConnectRequest> + Send + 'static,
    events: &mpsc::Sender<Event>,
) -> Result<Infallible, Error> {
    let address = &backend.tasks.address;
    let session = backend.sign_in.session().await?;
    let failed = |status| {
        let error = Error::status(address, "Connect", status, false);
        if error.kind == Kind::Unauthenticated {
            backend.sign_in.discard(&session);
        }
        error
    };
    let (connected, is_connected) = oneshot::channel();
    // The transport asks for the first message only once it has a connection.
    let greeting = stream::once(async move {
        _ = connected.send(());
        hello
    });
    let outbound = greeting.chain(messages);
    let mut client = DwhAgentServiceClient::new(backend.tasks.channel());
    let mut opening = pin!(client.connect(session.authorize(outbound)));
    let early = tokio::select! {
        response = &mut opening => Some(response.map_err(failed)?),
        () = is_connected.then(|_| sleep(ASSUMED_OPEN_AFTER)) => None,
    };
    _ = events.send(Event::Up(sender)).await;
    let mut inbound = match early {
        Some(response) => response.into_inner(),
        None => opening.await.map_err(failed)?.into_inner(),
    };
    while let Some(message) = inbound.message().await.map_err(failed)? {
        _ = events
            .send(Event::Tasks(message.tasks, session.now()))
            .await;
    }
    let message = format!("{address} ended the task stream");
    Err(Error::new(Kind::Outage, message))
}
