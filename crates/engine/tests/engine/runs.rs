//! Whole runs: what the first and the next one send, and what follows a failure.

use athena_agent_engine::SourceErrorKind::Transient;
use athena_agent_engine::{Cycle, Mode};
use athena_agent_model::Reason;

use crate::fakes::*;

#[tokio::test(start_paused = true)]
async fn a_first_run_sends_everything_and_an_unchanged_second_only_the_catalog() {
    let (agent, world, destination) = Agent::with_world();
    world.create("shop.orders", &["id", "total"]);
    world.set_rows("shop.orders", 42);
    world.create_view("mart.totals", &["total"], "SELECT total FROM shop.orders");
    world.queries("primary", 25);
    world.queries("reports", 3);

    assert_eq!(agent.run().await.unreadable, 0);
    assert_eq!(destination.table_names(), world.table_names());
    assert_eq!(destination.received().tables.len(), 2);
    assert_eq!(
        destination.row_counts(),
        [("shop.orders".into(), 42)].into()
    );
    assert_eq!(destination.query_ids(), world.finished_ids());
    assert_eq!(
        destination.edges(),
        ["shop.orders -> mart.totals: total>total"]
    );
    assert_eq!(
        world.take_calls(Call::Databases).len(),
        1,
        "two cycles share a listing"
    );

    destination.take();
    world.take_calls(Call::Executions);
    assert_eq!(agent.run().await.records, 0);
    assert_eq!(destination.table_names(), world.table_names());
    assert_eq!(world.take_calls(Call::Executions), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_later_run_sends_only_what_changed() {
    let (agent, world, destination) = Agent::with_world();
    for name in ["shop.orders", "shop.items", "shop.users"] {
        world.create(name, &["id"]);
    }
    world.queries("primary", 3);
    agent.run().await;
    destination.take();

    world.set_rows("shop.orders", 101);
    world.create("shop.items", &["id", "price"]);
    let new = world.queries("primary", 2);
    agent.run().await;
    assert_eq!(
        destination.row_counts(),
        [("shop.orders".into(), 101)].into()
    );
    assert_eq!(destination.query_ids(), new);
    let tables = destination.take().tables;
    assert_eq!(
        sorted(tables.iter().map(|record| &record.table.name)),
        ["shop.items"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_table_that_cannot_be_measured_spoils_only_itself_and_keeps_its_last_numbers() {
    let (agent, world, destination) = Agent::with_world();
    world.create("shop.orders", &["id"]);
    world.create("shop.users", &["id"]);
    agent.run().await;

    world.set_rows("shop.orders", 200);
    world.set_rows("shop.users", 300);
    world.fail(Call::Measure, "shop.orders", Transient);
    assert_eq!(agent.run().await.unreadable, 1);
    let expected = [("shop.orders".into(), 100), ("shop.users".into(), 300)];
    assert_eq!(destination.row_counts(), expected.into());
}

#[tokio::test(start_paused = true)]
async fn a_second_failure_in_a_row_clears_the_numbers_and_is_no_fall() {
    let (agent, world, destination) = Agent::with_world();
    world.create("shop.orders", &["id"]);
    let name = table("shop.orders");
    for (has_failed, rows) in [
        (false, Some(100)),
        (true, Some(100)),
        (false, Some(100)),
        (true, Some(100)),
        (true, None),
        (true, None),
        (false, Some(100)),
    ] {
        world.heal();
        if has_failed {
            world.fail(Call::Measure, "shop.orders", Transient);
        }
        agent.run().await;
        let record = agent.read(|store| store.measurement(&name)).await;
        let stored = record.unwrap().measurement;
        assert_eq!(stored.metrics.row_count, rows);
        let reason = rows.is_none().then_some(Reason::Unavailable);
        assert_eq!(stored.absences.row_count, reason);
        assert_eq!(stored.detail.is_some(), has_failed && rows.is_some());
    }
    assert_eq!(destination.received().changes.len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_failed_cycle_is_retried_with_backoff_until_it_works() {
    let (agent, world, destination) = Agent::with_world();
    world.create("shop.orders", &["id"]);
    world.fail(Call::Databases, "*", Transient);
    let daemon = agent.start(Mode::Daemon);
    assert!(daemon.run(&[Cycle::Catalog]).await[0].1.error.is_some());

    wait(MINUTE * 10).await;
    let early_tries = world.take_calls(Call::Databases).len();
    wait(HOUR * 4).await;
    let late_tries = world.take_calls(Call::Databases).len();
    assert!((4..=5).contains(&early_tries), "{early_tries}");
    assert!((4..=10).contains(&late_tries), "{late_tries}");

    world.heal();
    wait(HOUR * 5).await;
    assert_eq!(destination.table_names(), world.table_names());
    assert_eq!(world.take_calls(Call::Databases).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_hanging_destination_does_not_delay_the_retry_of_a_failed_cycle() {
    let (mut agent, world, destination) = Agent::with_world();
    agent.add_destination("second").set_health(Health::Hanging);
    world.queries("primary", 1);
    world.queries("reports", 1);
    world.fail(Call::QueryIds, "reports", Transient);
    let daemon = agent.start(Mode::Daemon);
    drop(daemon.run(&[Cycle::QueryLogs]));

    wait(MINUTE * 2).await;
    world.heal();
    wait(MINUTE * 10).await;
    assert_eq!(destination.query_ids(), world.finished_ids());
}

#[tokio::test(start_paused = true)]
async fn a_single_run_is_reported_once_with_all_its_counts() {
    let (mut agent, world, _) = Agent::with_world();
    let failing = agent.add_destination("second");
    agent.run_history().await;
    agent.reports.0.lock().clear();

    failing.set_health(Health::Down);
    world.state().latency = std::time::Duration::from_secs(1);
    let ids = world.queries("primary", 3 * PAGE_SIZE);
    let outcome = agent.try_run(&[Cycle::QueryLogs]).await;
    assert_eq!(outcome.errors, ["second: it is down"]);
    assert_eq!(outcome.counts.records, ids.len() as u64);
    assert_eq!(agent.reports.0.lock().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_collection_fails_at_its_deadline() {
    let (agent, world, _) = Agent::with_world();
    world.state().latency = agent.settings.deadline * 2;
    let errors = agent.try_run(&[Cycle::Catalog]).await.errors;
    assert!(errors[0].contains("schedule.deadline"), "{errors:?}");
}

#[tokio::test(start_paused = true)]
async fn the_checkpoint_of_another_account_stops_the_run() {
    let (agent, world, destination) = Agent::with_world();
    world.create("shop.orders", &["id"]);
    agent.run().await;
    destination.take();
    let checkpoint = agent.saved_checkpoint().await;

    world.state().instance = "999999999999.eu-west-1".to_owned();
    let errors = agent.try_run(&[Cycle::Catalog]).await.errors;
    assert!(
        errors[0].contains("the checkpoint is of 123456789012"),
        "{errors:?}"
    );
    assert!(destination.take().catalogs.is_empty());
    assert_eq!(agent.saved_checkpoint().await, checkpoint);
}

#[tokio::test(start_paused = true)]
async fn a_daemon_replaces_a_store_that_is_deleted_or_damaged() {
    let (agent, world, destination) = Agent::with_world();
    world.create("shop.orders", &["id"]);
    let daemon = agent.start(Mode::Daemon);
    let damage = || std::fs::write(agent.folder().store_path(), [7; 9000]).unwrap();
    let mishaps: [&dyn Fn(); 3] = [&|| {}, &|| agent.lose_store(), &damage];
    for mishap in mishaps {
        wait(MINUTE).await;
        mishap();
        world.queries("primary", 2);
        for cycle in Cycle::ALL {
            assert_eq!(daemon.run(&[cycle]).await[0].1.error, None);
        }
        assert_eq!(destination.table_names(), world.table_names());
        assert_eq!(destination.query_ids(), world.finished_ids());
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_for_some_tables_measures_and_sends_only_those() {
    let (agent, world, destination) = Agent::with_world();
    world.create("shop.orders", &["id"]);
    world.create("shop.users", &["id"]);
    let within = athena_agent_model::Scope {
        include: vec![rule("shop.orders")],
        exclude: Vec::new(),
    };
    let daemon = agent.start(Mode::Daemon);
    for requests in 1..=2 {
        let stats = daemon.table_stats(&within, 10, "synq").await.unwrap();
        let counts: Vec<_> = stats
            .into_iter()
            .map(|(name, metrics)| (name, metrics.row_count))
            .collect();
        assert_eq!(counts, [(table("shop.orders"), Some(100))]);
        assert_eq!(world.take_calls(Call::Measure), ["shop.orders"]);
        assert!(destination.received().metrics.len() >= requests);
    }
}
