//! History is deleted once it is past `state.retention`, but not before it has been delivered.

use athena_agent_engine::Cycle;
use athena_agent_store::Revision;

use crate::fakes::*;

/// Makes one query, one change and one new row count.
fn live_a_little(world: &World, round: u64) -> String {
    world.create(&format!("shop.t{round}"), &["id"]);
    world.set_rows("shop.orders", 200 + round);
    world.query("SELECT 1")
}

#[tokio::test(start_paused = true)]
async fn old_queries_numbers_and_changes_go_and_the_current_state_stays() {
    let (mut agent, world, destination) = Agent::with_world();
    agent.settings.retention = DAY * 7;
    world.create("shop.orders", &["id"]);
    agent.run().await;
    let mut ids = Vec::new();
    for round in 0..4 {
        world.pass(DAY * 5);
        ids.push(live_a_little(&world, round));
        agent.run().await;
    }
    world.pass(DAY);
    agent.run().await;

    assert_eq!(destination.query_ids(), ids);
    assert_eq!(
        sorted(agent.stored_queries().await.iter().map(|query| &query.id)),
        ids[2..]
    );
    let changes = agent
        .read(|store| store.changes_by_revision(0, Revision::MAX))
        .await;
    assert_eq!(
        sorted(changes.iter().map(|(_, change)| &change.table)),
        ["shop.t2", "shop.t3"]
    );
    for (name, expected) in [("shop.orders", &[202, 203][..]), ("shop.t0", &[100])] {
        let past = agent.read(|store| store.past_metrics(&table(name))).await;
        let counts: Vec<_> = past
            .iter()
            .filter_map(|(_, metrics)| metrics.row_count)
            .collect();
        assert_eq!(counts, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_destination_has_not_had_outlasts_a_short_retention() {
    let (mut agent, world, destination) = Agent::with_world();
    agent.settings.retention = DAY * 2;
    world.create("shop.orders", &["id"]);
    agent.run().await;
    live_a_little(&world, 0);
    agent.run().await;
    destination.set_health(Health::Down);
    for round in 1..4 {
        live_a_little(&world, round);
        agent.try_run(&Cycle::ALL).await;
        world.pass(DAY * 5);
    }
    let destinations = std::mem::take(&mut agent.destinations);
    agent.run_history().await;
    agent.destinations = destinations;
    destination.set_health(Health::Up);
    agent.run().await;
    assert_eq!(destination.query_ids(), world.finished_ids());
    assert_eq!(destination.received().changes.len(), 4);
}
