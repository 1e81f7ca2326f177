//! Every finished query is read once, the newest first.

use std::time::Duration;

use athena_agent_engine::SourceErrorKind::{Denied, Transient};
use athena_agent_engine::{Cycle, MemoryCheckpoint, Mode};
use athena_agent_model::{QueryStatus, Time};
use serde_json::json;

use crate::fakes::*;

#[tokio::test(start_paused = true)]
async fn a_raised_look_back_fetches_and_delivers_the_older_queries() {
    for is_store_lost in [false, true] {
        let (mut agent, world, destination) = Agent::with_world();
        world.queries("primary", 40);
        world.pass(DAY * 5);
        let older = world.queries("primary", 25);
        world.pass(DAY * 3);
        let recent = world.queries("primary", 25);
        agent.run_history().await;
        assert_eq!(destination.query_ids(), recent);
        assert!(
            world.take_calls(Call::QueryIds).len() <= 4,
            "it stops at the look-back"
        );

        if is_store_lost {
            agent.lose_store();
        }
        agent.settings.lookback = DAY * 4;
        agent.run_history().await;
        assert_eq!(destination.query_ids(), [older, recent].concat());
    }
}

#[tokio::test(start_paused = true)]
async fn an_unfinished_query_holds_up_no_other_and_comes_when_it_ends() {
    for is_store_lost in [false, true] {
        let (agent, world, destination) = Agent::with_world();
        let slow = world.submit("primary", "SELECT 1");
        for _ in 0..2 {
            world.queries("primary", 25);
            agent.run_history().await;
            assert_eq!(destination.query_ids(), world.finished_ids());
            world.pass(DAY * 2);
        }
        if is_store_lost {
            agent.lose_store();
        }
        world.finish(&slow, QueryStatus::Canceled);
        assert_eq!(agent.run_history().await.records, 1);
        assert_eq!(destination.query_ids(), world.finished_ids());
    }
}

#[tokio::test(start_paused = true)]
async fn ids_that_athena_does_not_answer_for_are_reported_and_asked_for_again() {
    let ways_to_skip: [fn(&World, String) -> bool; 2] = [
        |world, id| world.state().unanswered.insert(id),
        |world, id| world.state().omitted.insert(id),
    ];
    for skip in ways_to_skip {
        let (agent, world, destination) = Agent::with_world();
        let ids = world.queries("primary", 25);
        skip(&world, ids[0].clone());
        for _ in 0..2 {
            assert_eq!(agent.run_history().await.unreadable, 1);
            assert_eq!(destination.query_ids(), ids[1..]);
        }
        world.heal();
        assert_eq!(agent.run_history().await.unreadable, 0);
        assert_eq!(destination.query_ids(), ids);
    }
}

#[tokio::test(start_paused = true)]
async fn a_delivered_query_that_goes_unanswered_for_a_new_store_is_not_sent_again() {
    let (agent, world, destination) = Agent::with_world();
    let first = world.query("SELECT 1");
    world.pass(HOUR);
    world.queries("primary", 3);
    agent.run_history().await;
    agent.lose_store();
    world.state().unanswered.insert(first);
    agent.run_history().await;
    world.heal();
    agent.run_history().await;
    assert_eq!(agent.stored_queries().await.len(), 4);
    assert_eq!(destination.query_ids(), world.finished_ids());
}

#[tokio::test(start_paused = true)]
async fn a_workgroup_that_is_never_answered_for_does_not_fill_the_checkpoint() {
    let (agent, world, destination) = Agent::with_world();
    let ids = world.queries("primary", 300);
    world.state().unanswered.extend(ids.clone());
    for _ in 0..2 {
        assert!(agent.run_history().await.unreadable > 0);
    }
    assert!(!agent.saved_checkpoint().await.to_json().contains(&ids[50]));

    world.heal();
    agent.run_history().await;
    assert_eq!(destination.query_ids(), ids);
}

#[tokio::test(start_paused = true)]
async fn new_queries_go_before_a_backlog_in_any_workgroup() {
    let (agent, world, destination) = Agent::with_world();
    world.queries("primary", 30 * PAGE_SIZE);
    world.queries("reports", 1);
    world.state().latency = Duration::from_secs(5);
    let daemon = agent.start(Mode::Daemon);
    drop(daemon.run(&[Cycle::QueryLogs]));
    wait(MINUTE).await;

    let new = [world.queries("primary", 15), world.queries("reports", 2)].concat();
    drop(daemon.run(&[Cycle::QueryLogs]));
    wait(MINUTE).await;
    let delivered = destination.query_ids();
    assert!(new.iter().all(|id| delivered.contains(id)));
    assert!(
        delivered.len() < 20 * PAGE_SIZE,
        "the backlog is still being read"
    );

    wait(MINUTE * 10).await;
    assert_eq!(destination.query_ids(), world.finished_ids());
}

#[tokio::test(start_paused = true)]
async fn a_backlog_ends_even_if_the_next_pass_is_always_due() {
    let (agent, world, destination) = Agent::with_world();
    world.queries("primary", 10 * PAGE_SIZE);
    world.pass(MINUTE * 30);
    // Each pass reads these again, as they lie within its overlap with the last.
    world.queries("primary", 6 * PAGE_SIZE);
    let now = world.now();
    for query in &mut world.state().queries[10 * PAGE_SIZE..] {
        query.submitted_at = now;
    }
    world.state().latency = Duration::from_secs(5);
    let daemon = agent.start(Mode::Daemon);
    for _ in 0..300 {
        drop(daemon.run(&[Cycle::QueryLogs]));
        wait(MINUTE / 15).await;
    }
    assert_eq!(destination.query_ids(), world.finished_ids());
}

#[tokio::test(start_paused = true)]
async fn a_backlog_resumes_where_it_stopped_or_from_the_top_if_its_token_has_expired() {
    for has_expired in [false, true] {
        let (agent, world, destination) = Agent::with_world();
        world.queries("primary", 10 * PAGE_SIZE);
        world.state().latency = Duration::from_secs(5);
        let daemon = agent.start(Mode::Daemon);
        drop(daemon.run(&[Cycle::QueryLogs]));
        wait(MINUTE + MINUTE / 30).await;
        daemon.stop().await;
        let pages_read = destination.query_ids().len() / PAGE_SIZE;
        assert_eq!(pages_read, 5);

        world.take_calls(Call::QueryIds);
        world.take_calls(Call::Executions);
        world.state().token_generation += u32::from(has_expired);
        agent.run_history().await;
        assert_eq!(destination.query_ids(), world.finished_ids());
        assert_eq!(world.take_calls(Call::Executions).len(), 10 - pages_read);
        assert_eq!(world.take_calls(Call::QueryIds).len() > 10, has_expired);
    }
}

#[tokio::test(start_paused = true)]
async fn a_workgroup_that_fails_spoils_only_itself_and_loses_nothing() {
    for kind in [Denied, Transient] {
        let (agent, world, destination) = Agent::with_world();
        world.queries("reports", 3);
        let healthy = world.queries("primary", 3);
        world.fail(Call::Executions, "reports", kind);
        let outcome: Outcome = agent.try_run(&[Cycle::QueryLogs]).await;
        assert_eq!(outcome.errors.len(), usize::from(kind == Transient));
        assert_eq!(outcome.counts.unreadable, u64::from(kind == Denied));
        assert_eq!(destination.query_ids(), healthy);

        world.heal();
        world.pass(DAY * 5);
        agent.run_history().await;
        assert_eq!(destination.query_ids(), world.finished_ids());
    }
}

#[tokio::test(start_paused = true)]
async fn a_workgroup_that_is_made_while_the_agent_is_down_is_read_from_its_start() {
    let (agent, world, destination) = Agent::with_world();
    agent.run_history().await;
    world.queries("reports", 3);
    world.pass(DAY * 5);
    agent.run_history().await;
    assert_eq!(destination.query_ids(), world.finished_ids());
}

#[tokio::test(start_paused = true)]
async fn an_outage_at_the_first_start_does_not_move_the_look_back() {
    let (agent, world, destination) = Agent::with_world();
    world.queries("primary", 3);
    world.fail(Call::Workgroups, "*", Transient);
    agent.try_run(&[Cycle::QueryLogs]).await;
    world.heal();
    world.pass(DAY * 5);
    agent.run_history().await;
    assert_eq!(destination.query_ids(), world.finished_ids());
}

#[tokio::test(start_paused = true)]
async fn where_workgroups_may_not_be_listed_the_agents_own_is_read() {
    let (agent, world, destination) = Agent::with_world();
    world.queries("reports", 3);
    let own = world.queries("primary", 3);
    world.fail(Call::Workgroups, "*", Denied);
    assert_eq!(agent.run_history().await.unreadable, 1);
    assert_eq!(destination.query_ids(), own);
}

#[tokio::test(start_paused = true)]
async fn a_version_1_checkpoint_resumes_where_it_stopped() {
    let (mut agent, world, destination) = Agent::with_world();
    let since = world.now();
    let spaced = |count| -> Vec<(String, Time)> {
        let run = |_| {
            world.pass(MINUTE * 5);
            let id = world.query("SELECT 1");
            (id, world.state().queries.last().unwrap().submitted_at)
        };
        (0..count).map(run).collect()
    };
    let sent = spaced(4);
    let floor = world.now();
    let not_reached = spaced(3);
    let sent_by_last_scan = spaced(4);
    let (last_id, last_at) = &sent_by_last_scan[0];
    let (newest_id, newest_at) = &sent_by_last_scan[3];
    let unfinished = &sent[1].0;
    let checkpoint = json!({
        "version": 1,
        "instance": "123456789012.eu-west-1",
        "lastFetchTime": floor,
        "lastRuns": {"query-logs": floor},
        "databasesWithTables": [],
        "lineageSources": [],
        "workgroups": {"primary": {
            "since": since,
            "floor": floor,
            "sweptAt": floor,
            "recent": {last_id: last_at, newest_id: newest_at},
            "unfinished": {unfinished: {"floor": since, "listedAt": floor}},
            "newest": newest_at,
            "bookmark": {"token": "opaque", "lastId": last_id},
        }},
    });
    agent.checkpoint = MemoryCheckpoint::holding(checkpoint.to_string());
    let new = spaced(2);
    world.pass(DAY * 3);

    agent.run_history().await;
    let unsent = not_reached.iter().chain(&new).map(|(id, _)| id);
    assert_eq!(destination.query_ids(), sorted(unsent.chain([unfinished])));
    assert_eq!(agent.saved_checkpoint().await.last_fetch_time, Some(floor));
}
