//! Who ran each query, from CloudTrail's records, which come late.

use athena_agent_engine::SourceErrorKind::{Denied, Transient};
use athena_agent_model::Identity;
use chrono::TimeDelta;

use crate::fakes::*;

/// `ID ROLE USER` of each query that arrived.
fn principals(destination: &FakeDestination) -> Vec<String> {
    sorted(destination.received().queries.iter().map(|query| {
        let role = query.principal.role.as_deref().unwrap_or("-");
        let user = query.principal.user.as_deref().unwrap_or("-");
        format!("{} {role} {user}", query.id)
    }))
}

#[tokio::test(start_paused = true)]
async fn each_level_tells_only_what_it_allows_and_records_are_read_by_the_page() {
    for (level, told, max_calls) in [
        (Identity::Off, "- -", 0),
        (Identity::Role, "analyst -", 4),
        (Identity::User, "analyst login", 4),
    ] {
        let (mut agent, world, destination) = Agent::with_world();
        agent.settings.policy.identity = level;
        let ids = world.queries("primary", 3 * PAGE_SIZE);
        for id in &ids {
            world.attribute(id, "analyst", "login", TimeDelta::zero());
        }
        agent.run_history().await;
        assert_eq!(
            principals(&destination),
            sorted(ids.iter().map(|id| format!("{id} {told}")))
        );
        assert!(world.take_calls(Call::QueryStarts).len() <= max_calls);
    }
}

#[tokio::test(start_paused = true)]
async fn a_quiet_workgroup_finds_its_records_without_reading_all_of_a_busy_ones() {
    let (mut agent, world, destination) = Agent::with_world();
    agent.settings.policy.identity = Identity::Role;
    agent.settings.policy.workgroups = vec!["primary".parse().unwrap()];
    let mut expected = Vec::new();
    for _ in 0..3 {
        let id = world.query("SELECT 1");
        world.attribute(&id, "analyst", "login", TimeDelta::zero());
        expected.push(format!("{id} analyst -"));
        for id in world.queries("busy", 20 * PAGE_SIZE) {
            world.attribute(&id, "robot", "login", TimeDelta::zero());
        }
    }
    agent.run_history().await;
    assert_eq!(principals(&destination), expected);
    assert!(world.take_calls(Call::QueryStarts).len() <= 3);
}

#[tokio::test(start_paused = true)]
async fn a_query_waits_20_minutes_for_its_record_across_restarts_and_lost_stores() {
    let (mut agent, world, destination) = Agent::with_world();
    agent.settings.policy.identity = Identity::Role;
    let late = world.query("SELECT 1");
    world.attribute(&late, "analyst", "login", MINUTE * 10);
    let unrecorded = world.query("SELECT 2");
    world.pass(MINUTE * 3);
    let prompt = world.query("SELECT 3");
    world.attribute(&prompt, "loader", "login", TimeDelta::zero());

    let started = world.now();
    agent.run_history().await;
    assert!(
        world.now() - started < MINUTE * 2,
        "a single run does not sit out the wait"
    );
    assert_eq!(principals(&destination), [format!("{prompt} loader -")]);

    destination.take();
    agent.lose_store();
    world.pass(MINUTE * 12);
    agent.run_history().await;
    assert_eq!(principals(&destination), [format!("{late} analyst -")]);

    destination.take();
    world.pass(MINUTE * 3);
    agent.run_history().await;
    assert_eq!(principals(&destination), [format!("{unrecorded} - -")]);
}

#[tokio::test(start_paused = true)]
async fn a_denied_or_failing_cloudtrail_is_reported_and_loses_no_query() {
    for kind in [Denied, Transient] {
        let (mut agent, world, destination) = Agent::with_world();
        agent.settings.policy.identity = Identity::User;
        world.queries("primary", 2 * PAGE_SIZE);
        world.fail(Call::QueryStarts, "*", kind);
        assert_eq!(agent.run_history().await.unreadable, 1);
        assert_eq!(world.take_calls(Call::QueryStarts).len(), 1);
        assert_eq!(destination.query_ids().is_empty(), kind == Transient);

        world.pass(MINUTE * 20);
        agent.run_history().await;
        assert_eq!(destination.query_ids(), world.finished_ids());
    }
}
