//! Which tables' versions are counted, how often, and at what cost.

use std::ops::Range;
use std::time::Duration;

use athena_agent_engine::SourceErrorKind::Denied;
use athena_agent_store::{VersionCounts, digest};

use crate::fakes::*;

fn keep_versions(world: &World, name: &str, ids: Range<u32>) {
    world.alter(name, |table| table.versions = ids);
}

async fn counts(agent: &Agent) -> VersionCounts {
    agent.read(|store| store.singleton()).await
}

async fn count_of(agent: &Agent, name: &str) -> Option<u64> {
    let counted = counts(agent).await.counted;
    counted
        .get(&digest(&table(name)))
        .map(|count| count.versions)
}

/// Runs every cycle, and gives the number of calls for versions.
async fn run(agent: &Agent, world: &World) -> usize {
    world.take_calls(Call::Versions);
    assert_eq!(agent.run().await.unreadable, 0);
    world.take_calls(Call::Versions).len()
}

#[tokio::test(start_paused = true)]
async fn only_a_table_that_may_be_near_is_counted_and_only_once_a_day() {
    let (agent, world, _) = Agent::with_world();
    keep_versions(&world, "db.below", 0..79_999);
    keep_versions(&world, "db.near", 0..80_000);
    keep_versions(&world, "db.unarchived", 90_000..90_001);
    assert_eq!(run(&agent, &world).await, 801);
    assert_eq!(count_of(&agent, "db.below").await, None);
    assert_eq!(count_of(&agent, "db.near").await, Some(80_000));
    assert_eq!(count_of(&agent, "db.unarchived").await, Some(1));

    keep_versions(&world, "db.near", 79_990..80_000);
    keep_versions(&world, "db.unarchived", 95_000..95_001);
    assert_eq!(run(&agent, &world).await, 0);
    world.pass(DAY);
    assert_eq!(run(&agent, &world).await, 1);
    assert_eq!(count_of(&agent, "db.near").await, Some(10));
    world.pass(DAY);
    assert_eq!(run(&agent, &world).await, 0);

    keep_versions(&world, "db.near", 0..1);
    run(&agent, &world).await;
    assert_eq!(count_of(&agent, "db.near").await, None, "it was made anew");
}

#[tokio::test(start_paused = true)]
async fn an_account_that_may_be_near_is_counted_over_several_cycles() {
    let (agent, world, _) = Agent::with_world();
    (0..11).for_each(|index| keep_versions(&world, &format!("db.t{index}"), 0..75_000));
    for _ in 0..8 {
        assert_eq!(run(&agent, &world).await, 1000);
        assert!(counts(&agent).await.is_behind);
    }
    assert_eq!(run(&agent, &world).await, 250);
    let counts = counts(&agent).await;
    assert!(!counts.is_behind);
    let versions: Vec<_> = counts
        .counted
        .values()
        .map(|count| count.versions)
        .collect();
    assert_eq!(versions, [75_000; 11]);
}

#[tokio::test(start_paused = true)]
async fn counting_ends_once_the_account_is_known_not_to_be_near() {
    let (agent, world, _) = Agent::with_world();
    (0..11).for_each(|index| keep_versions(&world, &format!("db.t{index}"), 74_999..75_000));
    assert_eq!(run(&agent, &world).await, 1);
    assert!(!counts(&agent).await.is_behind);
}

#[tokio::test(start_paused = true)]
async fn a_slow_count_goes_on_in_the_next_cycle() {
    let (agent, world, _) = Agent::with_world();
    keep_versions(&world, "db.near", 0..80_000);
    world.state().latency = Duration::from_millis(100);
    run(&agent, &world).await;
    assert_eq!(count_of(&agent, "db.near").await, None);
    run(&agent, &world).await;
    assert_eq!(count_of(&agent, "db.near").await, Some(80_000));
}

#[tokio::test(start_paused = true)]
async fn a_denial_withdraws_the_count_and_is_tried_again_the_next_day() {
    let (agent, world, _) = Agent::with_world();
    keep_versions(&world, "db.near", 0..80_000);
    run(&agent, &world).await;
    world.fail(Call::Versions, "*", Denied);
    world.pass(DAY);
    assert_eq!(run(&agent, &world).await, 1);
    assert_eq!(count_of(&agent, "db.near").await, None);
    world.heal();
    assert_eq!(run(&agent, &world).await, 0);
    world.pass(DAY);
    run(&agent, &world).await;
    assert_eq!(count_of(&agent, "db.near").await, Some(80_000));
}
