//! Each destination gets everything, from its own position and at its own pace.

use std::time::Duration;

use athena_agent_engine::{Cycle, Mode};
use athena_agent_store::{OpenFiles, Store};
use chrono::TimeDelta;

use crate::fakes::*;

#[tokio::test(start_paused = true)]
async fn a_refused_record_blocks_no_other_and_is_tried_at_once_after_a_start() {
    let (agent, world, destination) = Agent::with_world();
    world.create("shop.orders", &["id"]);
    world.create("shop.users", &["id"]);
    let ids = world.queries("primary", 3);
    destination.refuse(&[&format!("query {}", ids[0]), "the numbers of shop.orders"]);
    for _ in 0..2 {
        assert_eq!(agent.run().await.rejected, 2);
        assert_eq!(destination.query_ids(), ids[1..]);
        assert_eq!(sorted(destination.row_counts().keys()), ["shop.users"]);
        world.pass(DAY);
    }
    agent.run().await;

    destination.refuse(&[]);
    assert_eq!(agent.run().await.records, 2);
    assert_eq!(destination.query_ids(), ids);
    assert_eq!(sorted(destination.row_counts().keys()), world.table_names());
    assert_eq!(agent.run().await.records, 0);
}

#[tokio::test(start_paused = true)]
async fn a_record_that_another_delivery_sets_aside_meanwhile_is_kept_and_repeats_no_other() {
    let (agent, world, destination) = Agent::with_world();
    let ids = world.queries("primary", 3);
    destination.set_refusing_feeds(RefusingFeeds::Other);
    destination.refuse(&[&format!("query {}", ids[0])]);
    assert_eq!(agent.run_history().await.rejected, 1);
    assert_eq!(destination.query_ids(), ids[1..]);

    destination.refuse(&[]);
    agent.run_history().await;
    assert_eq!(destination.query_ids(), ids);
    assert_eq!(agent.run_history().await.records, 0);
}

#[tokio::test(start_paused = true)]
async fn a_record_that_two_deliveries_set_aside_stops_neither() {
    let (agent, world, destination) = Agent::with_world();
    let first = world.query("SELECT 1");
    destination.refuse(&[&format!("query {first}")]);
    agent.run_history().await;

    let second = world.query("SELECT 2");
    destination.set_refusing_feeds(RefusingFeeds::Both);
    destination.refuse(&[&format!("query {second}")]);
    assert_eq!(agent.run_history().await.records, 1);
    assert_eq!(agent.run_history().await.records, 0);
}

#[tokio::test(start_paused = true)]
async fn a_start_tries_a_refused_record_even_if_the_clock_has_stepped_back_a_little() {
    let (agent, world, destination) = Agent::with_world();
    let id = world.query("SELECT 1");
    world.state().latency = Duration::from_secs(1);
    destination.refuse(&[&format!("query {id}")]);
    agent.run_history().await;

    destination.refuse(&[]);
    // The next run begins just before the refusal, and delivers just after it.
    world.pass(-MINUTE - TimeDelta::milliseconds(1500));
    agent.run_history().await;
    assert_eq!(destination.query_ids(), [id]);
}

#[tokio::test(start_paused = true)]
async fn a_daemon_backs_off_from_a_refused_record_and_gives_it_up_after_7_days() {
    let (agent, world, destination) = Agent::with_world();
    let id = world.query("SELECT 1");
    destination.refuse(&[&format!("query {id}")]);
    let daemon = agent.start(Mode::Daemon);
    let cycle = async || daemon.run(&[Cycle::QueryLogs]).await[0].1.counts;
    for _ in 0..10 {
        cycle().await;
        world.pass(MINUTE * 5);
    }
    let tries = destination.take().refusals;
    let minutes: Vec<_> = tries
        .iter()
        .map(|at| (*at - tries[0]).num_minutes())
        .collect();
    assert_eq!(minutes, [0, 5, 10, 20, 40]);

    world.pass(DAY * 6);
    assert_eq!(cycle().await.given_up, 0);
    world.pass(DAY);
    assert_eq!(cycle().await.given_up, 1);
    world.pass(DAY);
    assert_eq!(cycle().await.rejected, 0);
}

#[tokio::test(start_paused = true)]
async fn a_refused_query_outlives_the_store() {
    for stopped_days in [0, 8] {
        let (agent, world, destination) = Agent::with_world();
        let ids = world.queries("primary", 3);
        destination.refuse(&[&format!("query {}", ids[1])]);
        agent.run_history().await;

        agent.lose_store();
        world.pass(DAY * stopped_days);
        destination.refuse(&[]);
        let daemon = agent.start(Mode::Daemon);
        wait(MINUTE).await;
        daemon.run(&[Cycle::QueryLogs]).await;
        assert_eq!(destination.query_ids(), ids, "after {stopped_days} days");
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_address_gets_the_current_state_and_the_look_back() {
    let (mut agent, world, first) = Agent::with_world();
    world.create("shop.orders", &["id"]);
    world.create_view("shop.ids", &["id"], "SELECT id FROM orders");
    world.queries("primary", 2);
    agent.run().await;
    world.pass(DAY * 3);
    let recent = world.queries("primary", 2);
    agent.run().await;

    agent.destinations.clear();
    let second = agent.add_destination("second");
    agent.run().await;
    assert_eq!(second.table_names(), world.table_names());
    assert_eq!(second.row_counts(), [("shop.orders".into(), 100)].into());
    assert_eq!(second.edges(), ["shop.orders -> shop.ids: id>id"]);
    assert_eq!(second.query_ids(), recent);

    world.queries("primary", 2);
    agent.destinations = vec![first.clone()];
    agent.run().await;
    assert_eq!(
        first.query_ids(),
        world.finished_ids(),
        "the old one resumes"
    );
}

#[tokio::test(start_paused = true)]
async fn a_corrected_address_gets_what_the_wrong_one_was_owed_and_nothing_older() {
    for loses_store in [false, true] {
        let (mut agent, world, wrong) = Agent::with_world();
        wrong.set_health(Health::Down);
        world.queries("primary", 2);
        world.queries("unused", 2);
        world.pass(DAY * 3);
        let mut owed = Vec::new();
        for _ in 0..3 {
            owed.extend(world.queries("primary", 2));
            agent.try_run(&[Cycle::QueryLogs]).await;
            world.pass(DAY);
        }
        if loses_store {
            agent.lose_store();
        }

        agent.destinations.clear();
        let corrected = agent.add_destination("corrected");
        agent.run_history().await;
        assert_eq!(corrected.query_ids(), owed);
        assert_eq!(agent.stored_queries().await.len(), owed.len());
    }
}

#[tokio::test(start_paused = true)]
async fn a_corrected_address_gets_what_the_wrong_one_refused_beside_a_healthy_one() {
    let (mut agent, world, wrong) = Agent::with_world();
    agent.add_destination("healthy");
    let mut labels = Vec::new();
    for _ in 0..3 {
        labels.push(format!("query {}", world.query("SELECT 1")));
        wrong.refuse(&Vec::from_iter(labels.iter().map(String::as_str)));
        agent.try_run(&[Cycle::QueryLogs]).await;
        world.pass(DAY);
    }

    agent.destinations.remove(0);
    let corrected = agent.add_destination("corrected");
    agent.run_history().await;
    assert_eq!(corrected.query_ids(), world.finished_ids());
}

#[tokio::test(start_paused = true)]
async fn refused_queries_that_have_left_the_scope_hold_no_other_back() {
    let (mut agent, world, destination) = Agent::with_world();
    agent.settings.lookback = DAY * 3;
    world.create("shop.odd", &["id"]);
    let refused = (0..5000).map(|_| format!("query {}", world.query("TABLE shop.odd")));
    let labels: Vec<_> = refused.collect();
    destination.refuse(&Vec::from_iter(labels.iter().map(String::as_str)));
    agent.try_run(&[Cycle::QueryLogs]).await;

    agent.exclude("shop.odd");
    let later = world.queries("primary", 3);
    agent.run_history().await;
    assert_eq!(destination.query_ids(), later);
}

#[tokio::test(start_paused = true)]
async fn too_many_refusals_hold_newer_records_back_until_the_refused_ones_are_given_up() {
    let (mut agent, world, destination) = Agent::with_world();
    agent.settings.lookback = DAY * 3;
    let refused = world.queries("primary", 5600);
    let labels: Vec<_> = refused.iter().map(|id| format!("query {id}")).collect();
    destination.refuse(&Vec::from_iter(labels.iter().map(String::as_str)));
    agent.try_run(&[Cycle::QueryLogs]).await;
    let later = world.queries("primary", 3);
    let paused = agent.try_run(&[Cycle::QueryLogs]).await;
    assert!(paused.errors[0].contains("5000 refused records wait"));
    assert_eq!(destination.query_ids(), [""; 0]);

    world.pass(DAY * 8);
    let given_up = agent.run_history().await.given_up as usize;
    assert!((5000..refused.len()).contains(&given_up), "{given_up}");
    assert_eq!(destination.query_ids(), later);

    destination.refuse(&[]);
    agent.run_history().await;
    let accepted = destination.query_ids().len();
    assert_eq!(accepted + given_up, refused.len() + later.len());
}

#[tokio::test(start_paused = true)]
async fn a_daemon_that_starts_with_too_many_refusals_tries_them_once_and_then_waits() {
    let (mut agent, world, destination) = Agent::with_world();
    agent.settings.lookback = DAY * 3;
    let refused = world.queries("primary", 5000);
    let labels: Vec<_> = refused.iter().map(|id| format!("query {id}")).collect();
    destination.refuse(&Vec::from_iter(labels.iter().map(String::as_str)));
    agent.try_run(&[Cycle::QueryLogs]).await;
    destination.take();

    world.pass(DAY);
    let daemon = agent.start(Mode::Daemon);
    for _ in 0..3 {
        daemon.run(&[Cycle::QueryLogs]).await;
        wait(MINUTE).await;
    }
    assert_eq!(destination.received().refusals.len(), refused.len());
}

#[tokio::test(start_paused = true)]
async fn a_destination_that_is_down_or_hangs_delays_no_other_and_catches_up_unasked() {
    for health in [Health::Down, Health::Hanging] {
        let (mut agent, world, healthy) = Agent::with_world();
        let failing = agent.add_destination("second");
        failing.set_health(health);
        let daemon = agent.start(Mode::Daemon);
        for round in 0..3 {
            world.create(&format!("shop.t{round}"), &["id"]);
            world.queries("primary", 4);
            drop(daemon.run(&Cycle::ALL));
            wait(MINUTE).await;
            assert_eq!(healthy.query_ids(), world.finished_ids());
            assert_eq!(healthy.table_names(), world.table_names());
            assert_eq!(sorted(healthy.row_counts().keys()), world.table_names());
        }
        assert_eq!(agent.saved_checkpoint().await.last_fetch_time, None);

        failing.set_health(Health::Up);
        wait(HOUR * 2).await;
        assert_eq!(failing.query_ids(), world.finished_ids());
        assert_eq!(failing.table_names(), world.table_names());
        assert_eq!(failing.row_counts(), healthy.row_counts());
        assert_eq!(failing.received().changes, healthy.received().changes);
        assert!(agent.saved_checkpoint().await.last_fetch_time.is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_far_longer_than_the_look_back_loses_nothing_even_with_the_store() {
    let (mut agent, world, healthy) = Agent::with_world();
    let failing = agent.add_destination("second");
    failing.set_health(Health::Down);
    world.create("shop.orders", &["id"]);
    for _ in 0..3 {
        world.queries("primary", 12);
        assert!(!agent.try_run(&Cycle::ALL).await.errors.is_empty());
        agent.lose_store();
        world.pass(DAY * 10);
    }
    failing.set_health(Health::Up);
    agent.run().await;
    assert_eq!(failing.query_ids(), world.finished_ids());
    assert_eq!(healthy.query_ids(), world.finished_ids());
    assert_eq!(failing.row_counts(), [("shop.orders".into(), 100)].into());
}

#[tokio::test(start_paused = true)]
async fn a_store_that_is_restored_from_a_backup_loses_and_repeats_no_query() {
    let (agent, world, destination) = Agent::with_world();
    let path = agent.folder().store_path();
    world.queries("primary", 3);
    agent.run_history().await;
    agent.connection().store().await.unwrap().close();
    let backup = std::fs::read(&path).unwrap();
    world.queries("primary", 30);
    agent.run_history().await;

    agent.lose_store();
    std::fs::create_dir(agent.folder().path()).unwrap();
    std::fs::write(&path, backup).unwrap();
    world.queries("primary", 3);
    agent.run_history().await;
    assert_eq!(destination.query_ids(), world.finished_ids());
}

#[tokio::test(start_paused = true)]
async fn a_daemon_on_a_restored_store_collects_at_once_and_sends_nothing_before() {
    let (agent, world, destination) = Agent::with_world();
    let path = agent.folder().store_path();
    world.create("shop.orders", &["id"]);
    world.set_rows("shop.orders", 7);
    agent.run().await;
    agent.connection().store().await.unwrap().close();
    let backup = std::fs::read(&path).unwrap();
    world.set_rows("shop.orders", 8);
    world.query("SELECT 1");
    agent.run().await;

    agent.lose_store();
    std::fs::create_dir(agent.folder().path()).unwrap();
    std::fs::write(&path, backup).unwrap();
    let daemon = agent.start(Mode::Daemon);
    wait(MINUTE).await;
    assert_eq!(destination.row_counts()["shop.orders"], 8);
    assert_eq!(daemon.last_runs().await.unwrap().len(), 0);

    daemon.run(&Cycle::ALL).await;
    assert_eq!(daemon.last_runs().await.unwrap().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_daemon_first_sends_what_the_last_process_left_behind() {
    let (agent, world, destination) = Agent::with_world();
    world.queries("primary", 3);
    destination.set_health(Health::Down);
    agent.try_run(&[Cycle::QueryLogs]).await;
    world.take_calls(Call::QueryIds);

    destination.set_health(Health::Up);
    let _daemon = agent.start(Mode::Daemon);
    wait(MINUTE).await;
    assert_eq!(destination.query_ids(), world.finished_ids());
    assert_eq!(world.take_calls(Call::QueryIds), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn records_gather_for_a_destination_that_prefers_few_batches() {
    let (mut agent, world, _) = Agent::with_world();
    let archive = FakeDestination::with_info("archive", |info| {
        info.gather_time = Duration::from_hours(1);
    });
    agent.destinations = vec![archive.clone()];
    let daemon = agent.start(Mode::Daemon);
    let first = world.queries("primary", 2);
    daemon.run(&[Cycle::QueryLogs]).await;
    world.queries("primary", 2);
    daemon.run(&[Cycle::QueryLogs]).await;
    wait(MINUTE * 55).await;
    assert_eq!(archive.query_ids(), first);
    wait(MINUTE * 10).await;
    assert_eq!(archive.query_ids(), world.finished_ids());
    daemon.stop().await;

    world.queries("primary", 2);
    agent.run_history().await;
    assert_eq!(
        archive.query_ids(),
        world.finished_ids(),
        "a single run sends what it has"
    );
}

#[tokio::test(start_paused = true)]
async fn numbers_are_sent_again_only_to_the_kind_of_destination_that_asks() {
    let (mut agent, world, asking) = Agent::with_world();
    let other = FakeDestination::with_info("archive", |info| info.kind = "files");
    agent.destinations.push(other.clone());
    world.create("shop.orders", &["id"]);
    agent.run().await;
    agent.start(Mode::Daemon).resend_metrics("synq").await;
    assert_eq!(asking.received().metrics.len(), 2);
    assert_eq!(other.received().metrics.len(), 1);
}

/// As with `run --once` every few minutes, and a catalog that stays the same for days.
#[tokio::test(start_paused = true)]
async fn many_starts_without_news_repeat_nothing() {
    let (agent, world, destination) = Agent::with_world();
    agent.run_catalog().await;
    world.create("shop.orders", &["id"]);
    agent.run_catalog().await;
    assert_eq!(destination.take().changes.len(), 1);
    let open = || Store::open(&agent.folder(), &OpenFiles::default()).unwrap();
    let unused = open();
    for _ in 0..110 {
        open();
    }
    world.pass(DAY);
    assert_eq!(agent.run_catalog().await.records, 0);
    let is_kept = agent.read(|store| store.has_revision(unused.epoch(), 0));
    assert!(
        !is_kept.await,
        "an epoch that no position names is forgotten"
    );
}
