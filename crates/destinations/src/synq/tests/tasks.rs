//! The task stream.

use athena_agent_model::{
    Command, MetricRow, MetricValue, Metrics, QueryRows, Rule, Scope, Segment, Task, TaskOutput,
};
use athena_agent_proto::agent::{
    self as proto, AgentTask, AgentTaskResponse, agent_task, agent_task_data::Data,
    connect_request::Message, fetch_metrics_result::column_value::Value,
};
use athena_agent_proto::common::{ScopeFilter, ScopeRule};
use futures::FutureExt;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::*;
use crate::synq::wire::timestamp;
use crate::synq::{AvailableConnection, Hello, LogLine, table_stats_output};

/// Ends the handler's call. Dropping it makes the handler panic.
type Answer = oneshot::Sender<Result<TaskOutput, String>>;

/// An agent whose handler passes each task to the test.
struct Agent {
    rig: Rig,
    started: mpsc::UnboundedReceiver<(Task, Answer)>,
    logs: mpsc::Sender<LogLine>,
    shutdown: CancellationToken,
    serving: JoinHandle<()>,
}

impl Agent {
    async fn start() -> Self {
        Self::on(Rig::start().await)
    }

    fn on(rig: Rig) -> Self {
        let (starts, started) = mpsc::unbounded_channel();
        let (logs, lines) = mpsc::channel(8);
        let handler = move |task| {
            let (answer, answered) = oneshot::channel();
            starts.send((task, answer)).unwrap();
            answered.map(Result::unwrap).boxed()
        };
        let hello = Hello {
            name: "agent".into(),
            version: "1.2.3".into(),
            build_time: String::new(),
            connections: vec![AvailableConnection {
                id: "lake".into(),
                name: "Lake".into(),
                disabled: false,
                instance: origin().instance,
                catalogs: origin().catalogs,
            }],
        };
        let hello = move || std::future::ready(hello.clone()).boxed();
        let shutdown = CancellationToken::new();
        let synq = rig.synq.clone();
        let stop = shutdown.clone();
        let serving = tokio::spawn(async move {
            let stop = stop.cancelled().map(|()| crate::synq::Ending::Shutdown);
            synq.serve_tasks(hello, lines, handler, Default::default(), stop)
                .await;
        });
        Self {
            rig,
            started,
            logs,
            shutdown,
            serving,
        }
    }

    /// Sends a task and waits for the handler to be called.
    async fn begin(&mut self, task: &AgentTask) -> (Task, Answer) {
        self.rig.backend.send_task(task.clone());
        self.started.recv().await.unwrap()
    }

    async fn complete(&mut self, task: &AgentTask, output: TaskOutput) -> AgentTaskResponse {
        self.begin(task).await.1.send(Ok(output)).unwrap();
        self.reply(task).await
    }

    async fn reply(&self, task: &AgentTask) -> AgentTaskResponse {
        self.rig.wait_for(|got| replies(got, task).pop()).await
    }

    async fn hellos_arrived(&self, count: usize) {
        let is_hello = |message: &&Message| matches!(message, Message::Hello(_));
        let opened = |got: &Received| messages(got).filter(is_hello).nth(count - 1).map(drop);
        self.rig.wait_for(opened).await
    }
}

fn messages(got: &Received) -> impl Iterator<Item = &Message> {
    got.stream.iter().flat_map(|request| &request.message)
}

fn replies(got: &Received, task: &AgentTask) -> Vec<AgentTaskResponse> {
    let reply = |message: &Message| match message {
        Message::TaskResponse(reply) if reply.task_id == task.task_id => Some(reply.clone()),
        _ => None,
    };
    messages(got).filter_map(reply).collect()
}

fn task(command: Option<agent_task::Command>) -> AgentTask {
    AgentTask {
        connection_id: "lake".into(),
        task_id: uuid::Uuid::new_v4().to_string(),
        command,
        ..AgentTask::default()
    }
}

fn catalog_task() -> AgentTask {
    task(Some(agent_task::Command::FetchFullCatalog(
        Default::default(),
    )))
}

fn stats_task(schema: &str) -> AgentTask {
    let rule = ScopeRule {
        schema: schema.into(),
        ..ScopeRule::default()
    };
    task(Some(agent_task::Command::FetchTableStats(
        proto::FetchTableStatsCommand {
            scope_filter: Some(ScopeFilter {
                include: vec![rule],
                exclude: Vec::new(),
            }),
            command_context: None,
        },
    )))
}

fn segments(name: String) -> TaskOutput {
    TaskOutput::Segments(vec![Segment { name, count: None }])
}

#[tokio::test]
async fn hello_and_warnings_go_out_before_any_task_arrives() {
    let agent = Agent::start().await;
    let line = LogLine {
        time: Utc::now(),
        is_error: true,
        message: "€".repeat(1 << 20),
    };
    agent.logs.send(line).await.unwrap();
    let two = |got: &Received| <[_; 2]>::try_from(Vec::from_iter(messages(got).cloned())).ok();
    let [Message::Hello(hello), Message::Log(log)] = agent.rig.wait_for(two).await else {
        panic!("not Hello and then the log line");
    };
    let connection = &hello.available_connections[0];
    assert_eq!(
        (&*hello.build_version, &*connection.r#type),
        ("1.2.3", "athena")
    );
    assert_eq!(
        (log.level(), log.message.len()),
        (proto::LogLevel::Error, 8190)
    );
}

#[tokio::test]
async fn a_monitor_gets_typed_rows_and_its_context_back() {
    let mut agent = Agent::start().await;
    let asked = task(Some(agent_task::Command::FetchMetrics(
        proto::FetchMetricsCommand {
            sql_queries: vec![proto::SqlQuery {
                sql: "SELECT 1".into(),
                limit_results: Some(10),
                query_id: Some("q".into()),
            }],
            command_context: Some("context".into()),
        },
    )));
    let (task, answer) = agent.begin(&asked).await;
    let Command::MetricQueries { queries, context } = task.command else {
        panic!("another command");
    };
    assert_eq!((&*queries[0].sql, queries[0].limit), ("SELECT 1", Some(10)));
    let values = [
        MetricValue::Integer(7),
        MetricValue::Null,
        MetricValue::Other,
    ];
    let row = MetricRow {
        segment: None,
        values: values.map(|value| ("v".into(), value)).into(),
    };
    let results = vec![QueryRows {
        id: queries[0].id.clone(),
        rows: vec![row],
    }];
    answer
        .send(Ok(TaskOutput::Metrics { results, context }))
        .unwrap();

    let Some(Data::FetchMetricsResult(result)) = agent.reply(&asked).await.task_data.unwrap().data
    else {
        panic!("another result");
    };
    assert_eq!(
        (result.command_context(), result.query_rows[0].query_id()),
        ("context", "q")
    );
    let cells = result.query_rows[0].rows[0].column_values.iter();
    let cells: Vec<_> = cells
        .map(|cell| (cell.is_null, cell.value.clone()))
        .collect();
    assert_eq!(
        cells,
        [
            (false, Some(Value::IntValue(7))),
            (true, None),
            (false, None)
        ]
    );
}

#[tokio::test]
async fn a_task_that_cannot_run_gets_an_error_and_never_starts() {
    let mut agent = Agent::start().await;
    let timed = |seconds| AgentTask {
        deadline_at: Some(prost_types::Timestamp { seconds, nanos: 0 }),
        ..catalog_task()
    };
    for (task, cause) in [
        (task(None), "does not know"),
        (
            task(Some(agent_task::Command::FetchSegments(Default::default()))),
            "no SQL",
        ),
        (
            task(Some(agent_task::Command::FetchMetrics(Default::default()))),
            "no SQL",
        ),
        (stats_task(&"x".repeat(257)), "256 characters"),
        (timed(1_700_000_000), "deadline"),
        (timed(i64::MAX), "out of range"),
    ] {
        agent.rig.backend.send_task(task.clone());
        assert!(agent.reply(&task).await.error().contains(cause), "{cause}");
    }
    let Command::TableStats { scope, .. } = agent.begin(&stats_task("SH*")).await.0.command else {
        panic!("a refused task started");
    };
    assert!(scope.contains(&table("t")) && !scope.contains(&TableName::new("c", "crm", "t")));
}

#[tokio::test]
async fn a_panic_or_a_huge_result_is_an_error_for_that_task_alone() {
    let mut agent = Agent::start().await;
    let panics = catalog_task();
    drop(agent.begin(&panics).await);
    assert!(agent.reply(&panics).await.error().contains("bug"));
    let huge = agent
        .complete(&catalog_task(), segments("x".repeat(4 << 20)))
        .await;
    assert!(huge.error().contains("too large") && huge.task_data.is_none());
    assert_eq!(
        agent
            .complete(&catalog_task(), TaskOutput::Done)
            .await
            .error,
        None
    );
}

#[tokio::test]
async fn a_task_keeps_to_its_times_by_the_backends_clock() {
    let rig = Rig::start().await;
    let offset = TimeDelta::hours(-1);
    rig.backend.set_clock_offset(offset);
    let mut agent = Agent::on(rig);
    let after = |seconds| Some(timestamp(Utc::now() + offset + TimeDelta::seconds(seconds)));
    agent.rig.backend.send_task(AgentTask {
        scheduled_at: after(600),
        ..catalog_task()
    });
    let urgent = AgentTask {
        deadline_at: after(5),
        ..catalog_task()
    };
    let (first, answer) = agent.begin(&urgent).await;
    assert_eq!(first.id, urgent.task_id);
    assert!(
        agent
            .reply(&urgent)
            .await
            .error()
            .contains("stopped at its deadline")
    );
    assert!(answer.is_closed() && agent.started.is_empty());
}

#[tokio::test]
async fn a_task_delivered_again_runs_once_and_is_answered_again_on_a_new_stream() {
    let mut agent = Agent::start().await;
    let twice = catalog_task();
    agent.rig.backend.send_task(twice.clone());
    agent.complete(&twice, TaskOutput::Done).await;
    agent.rig.backend.send_task(twice.clone());
    agent.complete(&catalog_task(), TaskOutput::Done).await;
    assert_eq!(replies(&agent.rig.backend.received(), &twice).len(), 1);

    agent.rig.backend.revoke_tokens();
    agent.rig.backend.drop_streams();
    agent.hellos_arrived(2).await;
    agent.rig.backend.send_task(twice.clone());
    agent
        .rig
        .wait_for(|got| replies(got, &twice).get(1).map(drop))
        .await;
    assert!(agent.started.is_empty());
}

#[tokio::test]
async fn a_flood_is_bounded_and_shutdown_answers_the_rest() {
    let agent = Agent::start().await;
    let flood: Vec<_> = (0..1001).map(|_| catalog_task()).collect();
    for task in &flood {
        agent.rig.backend.send_task(task.clone());
    }
    assert!(agent.reply(&flood[1000]).await.error().contains("busy"));
    agent.shutdown.cancel();
    agent.serving.await.unwrap();
    let is_cut_short = |message: &&Message| matches!(message, Message::TaskResponse(reply) if reply.error().contains("shutting down"));
    agent
        .rig
        .wait_for(|got| messages(got).filter(is_cut_short).nth(999).map(drop))
        .await;
    assert_eq!(agent.started.len(), 1000);
}

#[tokio::test]
async fn without_a_stream_results_are_ingested_and_errors_wait() {
    let mut agent = Agent::start().await;
    let succeeds = catalog_task();
    let fails = catalog_task();
    let result = agent.begin(&succeeds).await.1;
    let error = agent.begin(&fails).await.1;
    let (refusals, mut refused) = mpsc::unbounded_channel();
    agent.rig.backend.on_call(move |call| {
        (call.method == "Connect" && refusals.send(()).is_ok())
            .then_some(BackendFault::Refuse(Code::Unavailable))
    });
    agent.rig.backend.drop_streams();
    refused.recv().await;
    result.send(Ok(segments("eu".into()))).unwrap();
    error.send(Err("denied".into())).unwrap();
    let ingested = agent
        .rig
        .wait_for(|got| got.task_results.first().cloned())
        .await;
    assert_eq!(ingested.task_id, succeeds.task_id);

    // One more stream is refused, and must not swallow the error.
    refused.recv().await;
    refused.close();
    assert_eq!(agent.reply(&fails).await.error(), "denied");
    assert!(replies(&agent.rig.backend.received(), &succeeds).is_empty());
}

#[tokio::test]
async fn a_backend_without_tasks_still_takes_records() {
    let rig = Rig::start().await;
    rig.backend.without_task_service();
    let agent = Agent::on(rig);
    agent
        .rig
        .wait_for(|got| (got.sign_ins > 0).then_some(()))
        .await;
    assert_eq!(agent.rig.send_queries(1).await.unwrap().records, 1);
    agent.shutdown.cancel();
    agent.serving.await.unwrap();
}

#[tokio::test]
async fn hello_is_repeated_on_the_same_stream() {
    let hello_interval = Duration::from_millis(20);
    let rig = Rig::with(Timing {
        hello_interval,
        ..Timing::default()
    })
    .await;
    let calls = rig.refuse(Code::Unavailable, "no request holds this");
    let agent = Agent::on(rig);
    agent.hellos_arrived(3).await;
    assert_eq!(*calls.lock(), ["Connect"]);
}

#[test]
fn table_stats_take_the_vendors_names_and_a_segment_unless_one_table_is_named() {
    let metrics = Metrics {
        row_count: Some(7),
        updated_at: Some(at(1_700_000_000)),
        ..Metrics::default()
    };
    for (pattern, segment) in [("orders", None), ("ord*", Some("shop.orders"))] {
        let rule = Rule {
            schema: "shop".parse().unwrap(),
            table: pattern.parse().unwrap(),
            ..Rule::default()
        };
        let filter = Scope {
            include: vec![rule],
            exclude: Vec::new(),
        };
        let row = MetricRow {
            segment: segment.map(str::to_owned),
            values: vec![
                ("num_rows".into(), MetricValue::Integer(7)),
                ("size_bytes".into(), MetricValue::Null),
                (
                    "last_loaded_at".into(),
                    MetricValue::Time(at(1_700_000_000)),
                ),
            ],
        };
        let results = vec![QueryRows {
            id: None,
            rows: vec![row],
        }];
        let context = Some("context".to_owned());
        let output = table_stats_output(&filter, &[(table("orders"), metrics)], context.clone());
        assert_eq!(output, TaskOutput::Metrics { results, context });
    }
}
