//! The backend's tasks, from its stream to Athena and back.

use std::time::{Duration, SystemTime};

use athena_agent_proto::agent::{
    AgentTask, FetchFullMetricsCommand, FetchMetricsCommand, FetchTableStatsCommand, LogLevel,
    SqlQuery, agent_task::Command, agent_task_data::Data, connect_request::Message,
};
use athena_agent_proto::common::{ScopeFilter, ScopeRule};
use athena_agent_sandbox::{Answer, AwsFault, Backend, BackendFault, Lake};
use serde_json::{Value, json};

use crate::rig::{Rig, eventually, until};
use crate::sql_rig::{
    NULL, catalog, metrics_of, monitor, one, rig_answering, rows, segments, spelled, sql, task,
};

#[tokio::test]
async fn every_stream_opens_with_hello() {
    let mut rig = rig_answering(one()).await;
    rig.config["connections"]["old"] = json!({"disabled": true, "athena": {"region": "us-east-1"}});
    let _agent = rig.serve_tasks();
    let Message::Hello(hello) = until(|| rig.stream().into_iter().next()).await else {
        panic!("{:?}", rig.stream())
    };
    assert_eq!(hello.build_version, env!("CARGO_PKG_VERSION"));
    let connections = hello.available_connections.iter();
    let connections: Vec<_> = connections
        .map(|c| (&*c.connection_id, &*c.instance, c.disabled))
        .collect();
    assert_eq!(
        connections,
        [("lake", "123456789012.eu-west-1", false), ("old", "", true)]
    );
    rig.backend.drop_streams();
    eventually(|| rig.stream().get(1) == Some(&Message::Hello(hello.clone()))).await;
    let elsewhere = AgentTask {
        connection_id: "old".into(),
        ..catalog()
    };
    assert!(rig.ask(elsewhere).await.error().contains("disabled"));
}

#[tokio::test]
async fn an_account_that_was_unknown_at_first_is_named_on_the_next_stream() {
    let mut rig = rig_answering(one()).await;
    rig.aws.on_call(|_| Some(AwsFault::Denied));
    let _agent = rig.serve_tasks();
    let instances = || -> Vec<_> {
        let instance = |message| match message {
            Message::Hello(hello) => Some(hello.available_connections[0].instance.clone()),
            _ => None,
        };
        rig.stream().into_iter().filter_map(instance).collect()
    };
    eventually(|| instances() == [""]).await;
    rig.aws.on_call(|_| None);
    rig.backend.drop_streams();
    eventually(|| instances() == ["", "123456789012.eu-west-1"]).await;
}

#[tokio::test]
async fn cycles_and_table_stats_run_on_request_and_start_no_query() {
    let mut rig = rig_answering(one()).await;
    rig.config["tasks"] = json!({"allow_sql": false});
    let _agent = rig.serve_tasks();
    assert_eq!(rig.ask(catalog()).await.error, None);
    assert_eq!(rig.listed().len(), 2);
    // A requested cycle sends even what has not changed.
    for _ in 0..2 {
        rig.backend.received().clear();
        let metrics = task(Command::FetchFullMetrics(FetchFullMetricsCommand {}));
        assert_eq!(rig.ask(metrics).await.error, None);
        assert_eq!(rig.metrics().len(), 2);
    }

    rig.backend.received().clear();
    let include = vec![ScopeRule {
        schema: "sho*".into(),
        ..ScopeRule::default()
    }];
    let stats = task(Command::FetchTableStats(FetchTableStatsCommand {
        scope_filter: Some(ScopeFilter {
            include,
            exclude: Vec::new(),
        }),
        command_context: Some("why".into()),
    }));
    let result = metrics_of(rig.ask(stats).await);
    let [row] = &result.query_rows[0].rows[..] else {
        panic!("{result:?}")
    };
    assert_eq!(result.command_context(), "why");
    assert!(row.segment().ends_with("shop.orders"));
    assert_eq!(
        spelled(row),
        [
            "num_rows=int:75",
            "size_bytes=int:4096",
            "last_loaded_at=time:2026-01-02T03:04:05Z"
        ]
    );
    assert_eq!(Vec::from_iter(rig.metrics().into_keys()), ["shop.orders"]);
    assert_eq!(rig.aws.count("StartQueryExecution"), 0);
}

#[tokio::test]
async fn segments_keep_to_their_limit_and_need_their_column() {
    let cells = [["7", "eu"], [NULL, "us"], ["1", "asia"]];
    let mut rig = rig_answering(rows("count bigint, segment varchar", &cells)).await;
    rig.connection()["query"] = json!({"fetch_size": 1});
    let _agent = rig.serve_tasks();
    let reply = rig
        .ask(segments(SqlQuery {
            limit_results: Some(2),
            ..sql("SELECT 1")
        }))
        .await;
    let Some(Data::FetchSegmentsResult(result)) = reply.task_data.unwrap().data else {
        panic!()
    };
    let found: Vec<_> = result
        .rows
        .iter()
        .map(|row| (&*row.segment, row.count))
        .collect();
    assert_eq!(found, [("eu", Some(7)), ("us", None)]);
    assert_eq!(
        rig.aws.count("GetQueryResults"),
        3,
        "the header and two rows"
    );
    rig.always_answer(one());
    assert!(
        rig.ask(segments(sql("SELECT 1")))
            .await
            .error()
            .contains("no column `segment`")
    );
}

#[tokio::test]
async fn a_monitor_gets_fresh_typed_rows_in_order_with_its_context() {
    let mut rig = rig_answering(one()).await;
    rig.connection()["query"] = json!({"reuse_results": true});
    rig.aws.answer_with(|sql| match sql.ends_with("typed") {
        true => rows(
            "segment_1 varchar, ok boolean, huge decimal(38,0), share double, day date, note varchar, gap bigint, far date",
            &[["eu", "true", "-9223372036854775809", "1.0E-5", "2026-01-02", "private", NULL, "0000-01-01"]],
        ),
        false => one(),
    });
    let (starts, _agent) = (rig.watch_starts(), rig.serve_tasks());
    let named = |id: &str| SqlQuery {
        query_id: Some(id.into()),
        ..sql(&format!("SELECT * FROM {id}"))
    };
    let command = Command::FetchMetrics(FetchMetricsCommand {
        sql_queries: vec![named("typed"), named("plain")],
        command_context: Some("monitor 7".into()),
    });
    let result = metrics_of(rig.ask(task(command)).await);
    assert_eq!(result.command_context(), "monitor 7");
    let [typed, plain] = &result.query_rows[..] else {
        panic!("{result:?}")
    };
    assert_eq!((typed.query_id(), plain.query_id()), ("typed", "plain"));
    assert_eq!(typed.rows[0].segment(), "eu");
    assert_eq!(
        spelled(&typed.rows[0]),
        [
            "ok=int:1",
            "huge=big:-9223372036854775809",
            "share=double:1e-5",
            "day=time:2026-01-02T00:00:00Z",
            "note=none",
            "gap=null",
            "far=none"
        ]
    );
    rig.ask(segments(sql("SELECT 1"))).await;
    let reuses = |start: &Value| !start["ResultReuseConfiguration"].is_null();
    assert_eq!(Vec::from_iter(starts.lock().iter().map(reuses)), [false; 3]);
}

#[tokio::test]
async fn a_failed_statement_stops_the_others_of_its_task() {
    let mut rig = rig_answering(Answer::Hang { scanned: 0 }).await;
    let _agent = rig.serve_tasks();
    let id = rig.send(monitor(&["SELECT 1", "SELECT 2", "SELECT 3"]));
    rig.until_states(&["RUNNING"; 2]).await;
    let second = rig
        .query_texts()
        .iter()
        .position(|text| text == "SELECT 2")
        .unwrap();
    let ids = rig.aws.lake().query_ids();
    rig.aws.lake().finish_query(&ids[second], "FAILED");
    assert!(rig.reply_to(&id).await.error().contains(&ids[second]));
    eventually(|| !rig.query_states().contains(&"RUNNING".to_owned())).await;
}

#[tokio::test]
async fn no_more_than_parallelism_queries_run_at_once() {
    let mut rig = rig_answering(Answer::Hang { scanned: 0 }).await;
    rig.connection()["parallelism"] = json!(3);
    let agent = rig.serve_tasks();
    for _ in 0..5 {
        rig.send(monitor(&["SELECT 1"]));
    }
    agent.until_logged("running SQL", 5).await;
    eventually(|| rig.aws.count("GetQueryExecution") >= 12).await;
    assert_eq!(rig.query_states(), ["RUNNING"; 3]);
    let first = rig.aws.lake().query_ids().remove(0);
    rig.aws.lake().finish_query(&first, "FAILED");
    rig.until_states(&["FAILED", "RUNNING", "RUNNING", "RUNNING"])
        .await;
}

#[tokio::test]
async fn a_task_waits_for_its_time_and_runs_once_however_often_it_comes() {
    let mut rig = rig_answering(one()).await;
    let _agent = rig.serve_tasks();
    let scheduled_at = Some((SystemTime::now() + Duration::from_hours(1)).into());
    rig.send(AgentTask {
        scheduled_at,
        ..monitor(&["SELECT 1"])
    });
    let repeated = monitor(&["SELECT 2"]);
    rig.send(repeated.clone());
    rig.ask(repeated.clone()).await;
    rig.send(repeated);
    rig.ask(monitor(&["SELECT 3"])).await;
    assert_eq!(rig.query_texts(), ["SELECT 2", "SELECT 3"]);
}

#[tokio::test]
async fn a_reload_keeps_waiting_tasks_and_does_not_repeat_finished_ones() {
    let mut rig = rig_answering(one()).await;
    let agent = rig.serve_tasks();
    let after = |wait: Duration, sql: &str| AgentTask {
        scheduled_at: Some((SystemTime::now() + wait).into()),
        ..monitor(&[sql])
    };
    let waiting = rig.send(after(Duration::from_hours(1), "SELECT 0"));
    let finished = monitor(&["SELECT 1"]);
    rig.ask(finished.clone()).await;
    agent.signal("HUP").await;
    let count =
        |is_wanted: fn(&Message) -> bool| rig.stream().iter().filter(|m| is_wanted(m)).count();
    eventually(|| count(|message| matches!(message, Message::Hello(_))) == 2).await;
    assert_eq!(
        count(|message| matches!(message, Message::TaskResponse(_))),
        1
    );

    rig.send(finished);
    rig.ask(after(Duration::from_millis(50), "SELECT 2")).await;
    assert_eq!(rig.query_texts(), ["SELECT 1", "SELECT 2"]);
    agent.signal("TERM").await;
    assert!(
        rig.reply_to(&waiting)
            .await
            .error()
            .contains("shutting down")
    );
}

#[tokio::test]
async fn a_result_that_could_not_be_delivered_outlasts_a_reload() {
    let mut rig = rig_answering(one()).await;
    rig.aws
        .on_call(|call| (call.operation == "GetQueryResults").then_some(AwsFault::Throttle));
    rig.config["agent"]["log_level"] = json!("debug");
    let agent = rig.serve_tasks();
    let task = rig.send(monitor(&["SELECT 1"]));
    eventually(|| rig.aws.count("GetQueryResults") > 0).await;
    rig.backend
        .on_call(|_| Some(BackendFault::Refuse(tonic::Code::Unavailable)));
    rig.backend.drop_streams();
    agent.until_logged("reopening the task stream", 1).await;
    rig.aws.on_call(|_| None);
    agent.until_logged("retrying a request", 1).await;
    agent.signal("HUP").await;
    agent.until_logged("config reloaded", 1).await;
    rig.backend.on_call(|_| None);
    assert_eq!(rig.reply_to(&task).await.error, None);
}

#[tokio::test]
async fn a_result_too_large_for_a_message_is_an_error_before_the_rest_is_paid_for() {
    let wide = "x".repeat(1 << 20);
    let mut rig = rig_answering(rows("segment varchar", &[[&*wide]; 3])).await;
    let _agent = rig.serve_tasks();
    assert!(
        rig.ask(monitor(&["SELECT 1"; 50]))
            .await
            .error()
            .contains("too large")
    );
    assert!(rig.query_states().len() <= 4);
    rig.always_answer(rows("segment varchar", &[[&*wide]; 5]));
    assert!(
        rig.ask(segments(sql("SELECT 1")))
            .await
            .error()
            .contains("too large")
    );
}

#[tokio::test]
async fn requested_cycles_join_the_one_that_waits() {
    let mut rig = rig_answering(one()).await;
    let _agent = rig.serve_tasks();
    rig.aws
        .on_call(|call| (call.operation == "GetDatabases").then_some(AwsFault::Throttle));
    let mut ids = vec![rig.send(catalog())];
    eventually(|| rig.aws.count("GetDatabases") > 0).await;
    ids.extend((0..5).map(|_| rig.send(catalog())));
    // Tasks are taken up in order, so these five are now waiting.
    rig.ask(monitor(&["SELECT 1"])).await;
    rig.aws.on_call(|_| None);
    for id in ids {
        assert_eq!(rig.reply_to(&id).await.error, None);
    }
    assert_eq!(rig.backend.received().held["lake"].uploads.len(), 2);
}

#[tokio::test]
async fn warnings_are_forwarded() {
    let mut rig = rig_answering(one()).await;
    rig.aws
        .on_call(|call| (call.request["DatabaseName"] == "payroll").then_some(AwsFault::Denied));
    let _agent = rig.serve_tasks();
    rig.ask(catalog()).await;
    let about_payroll = |message| match message {
        Message::Log(log) if log.message.contains("payroll") => Some(log),
        _ => None,
    };
    let log = until(|| rig.stream().into_iter().find_map(about_payroll)).await;
    assert_eq!(log.level(), LogLevel::Warn);
    assert!(
        log.message.starts_with(r#"connection="lake" cycle="#),
        "{log:?}"
    );
}

#[tokio::test]
async fn scheduled_cycles_go_on_without_the_task_service() {
    let backend = Backend::start().await.unwrap();
    backend.without_task_service();
    let mut rig = Rig::with_backend(Lake::generated(2, 1), backend).await;
    rig.connection()["schedule"] = json!({"catalog": "1s"});
    let mut agent = rig.spawn(&["run", "--only", "catalog"]);
    eventually(|| rig.backend.received().objects.len() >= 2).await;
    agent.signal("TERM").await;
    assert_eq!(agent.exit_code().await, Some(0));
}
