//! An `EXECUTE` is paired with its `PREPARE` across pages and passes, and never across a gap.
//!
//! The fake Athena keeps no statement, as after a driver's `DEALLOCATE`.

use athena_agent_model::QueryStatus;

use crate::fakes::*;

const EXECUTE: &str = "-- from a driver\n/* 1 */ execute load";

fn lake() -> (Agent, World) {
    let (agent, world, _) = Agent::with_world();
    for name in ["shop.old", "shop.new", "shop.copy"] {
        world.create(name, &["id"]);
    }
    (agent, world)
}

fn prepare(world: &World, source: &str) -> String {
    world.query(&format!(
        "PREPARE load FROM INSERT INTO shop.copy SELECT id FROM {source}"
    ))
}

async fn inputs(agent: &Agent, id: &str) -> Vec<String> {
    let stored = agent.stored_queries().await;
    let query = stored.iter().find(|query| query.id == id).unwrap();
    sorted(&query.statement.inputs)
}

#[tokio::test(start_paused = true)]
async fn a_prepare_on_a_later_page_is_found_and_no_page_is_listed_twice() {
    let (agent, world) = lake();
    prepare(&world, "shop.old");
    world.queries("primary", PAGE_SIZE);
    prepare(&world, "shop.new");
    world.queries("primary", 2 * PAGE_SIZE);
    let execute = world.query(EXECUTE);
    agent.run().await;
    assert_eq!(inputs(&agent, &execute).await, ["shop.new"]);
    let destination = &agent.destinations[0];
    assert_eq!(destination.edges(), ["shop.new -> shop.copy: id>id"]);
    assert_eq!(destination.query_ids(), world.finished_ids());
    assert_eq!(world.take_calls(Call::QueryIds).len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_prepare_that_an_earlier_process_stored_is_found() {
    for queries_between in [0, 3 * PAGE_SIZE] {
        let (agent, world) = lake();
        prepare(&world, "shop.new");
        world.queries("primary", queries_between);
        agent.run().await;
        let execute = world.query(EXECUTE);
        agent.run().await;
        assert_eq!(inputs(&agent, &execute).await, ["shop.new"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_execute_that_ran_through_a_restart_has_the_statement_of_its_start() {
    let (agent, world) = lake();
    prepare(&world, "shop.old");
    let execute = world.submit("primary", EXECUTE);
    agent.run().await;
    prepare(&world, "shop.new");
    world.queries("primary", 2 * PAGE_SIZE);
    world.finish(&execute, QueryStatus::Success);
    agent.run().await;
    assert_eq!(inputs(&agent, &execute).await, ["shop.old"]);
}

#[tokio::test(start_paused = true)]
async fn a_stored_prepare_outranks_an_older_one_that_the_scope_kept_out_of_the_store() {
    let (mut agent, world) = lake();
    agent.exclude("shop.old");
    prepare(&world, "shop.old");
    prepare(&world, "shop.new");
    agent.run().await;
    let execute = world.query(EXECUTE);
    agent.run().await;
    assert_eq!(inputs(&agent, &execute).await, ["shop.new"]);
}

#[tokio::test(start_paused = true)]
async fn no_statement_is_taken_from_beyond_an_unanswered_query() {
    for queries_between in [0, PAGE_SIZE] {
        let (agent, world) = lake();
        prepare(&world, "shop.old");
        world.queries("primary", queries_between);
        let hidden = prepare(&world, "shop.new");
        world.queries("primary", queries_between);
        let execute = world.query(EXECUTE);
        world.state().unanswered.insert(hidden);
        agent.run().await;
        assert_eq!(inputs(&agent, &execute).await, [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn two_prepares_that_raced_across_the_end_of_a_page_give_no_statement() {
    let (agent, world) = lake();
    let slow = world.submit("primary", "PREPARE load FROM SELECT id FROM shop.old");
    prepare(&world, "shop.new");
    world.finish(&slow, QueryStatus::Success);
    let execute = world.query(EXECUTE);
    world.queries("primary", PAGE_SIZE - 2);
    agent.run().await;
    assert_eq!(inputs(&agent, &execute).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_prepare_that_is_listed_above_its_execute_outranks_an_older_one() {
    let (agent, world) = lake();
    prepare(&world, "shop.old");
    prepare(&world, "shop.new");
    world.query(EXECUTE);
    world.queries("primary", PAGE_SIZE - 1);
    let execute = {
        // The fake lists by id.
        let queries = &mut world.state().queries;
        queries.swap(1, 2);
        let id = queries[2].id.clone();
        queries[2].id = std::mem::replace(&mut queries[1].id, id.clone());
        id
    };
    agent.run().await;
    assert_eq!(inputs(&agent, &execute).await, ["shop.new"]);
}

#[tokio::test(start_paused = true)]
async fn only_an_execute_causes_a_search_and_that_ends_after_ten_pages() {
    let (agent, world) = lake();
    world.queries("primary", 15 * PAGE_SIZE);
    agent.run().await;
    for (sql, pages) in [("SELECT execute FROM shop.new", 2), (EXECUTE, 10)] {
        world.take_calls(Call::QueryIds);
        world.query(sql);
        agent.run_history().await;
        assert_eq!(world.take_calls(Call::QueryIds).len(), pages, "{sql}");
    }
}
