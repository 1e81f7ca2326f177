//! Lineage is a graph over time, whose edges end only at tables and columns that last.

use std::sync::Arc;
use std::time::Duration;

use athena_agent_engine::SourceErrorKind::{Denied, Transient};
use athena_agent_model::{Identity, QueryStatus};
use chrono::TimeDelta;

use crate::fakes::*;

const EDGE: &str = "raw.orders -> mart.sales: id>id total>amount";
const SELECT: &str = "SELECT id, total AS amount FROM raw.orders";
const COLUMNS: &[&str] = &["id", "amount"];

fn lake() -> (Agent, World, Arc<FakeDestination>) {
    let (agent, world, destination) = Agent::with_world();
    world.create("raw.orders", &["id", "total"]);
    world.create("mart.sales", COLUMNS);
    (agent, world, destination)
}

fn stage(world: &World, name: &str) {
    world.query_creating(&format!("CREATE TABLE {name} AS {SELECT}"), name, COLUMNS);
}

fn load_and_drop(world: &World, name: &str) {
    world.query(&format!("INSERT INTO mart.sales SELECT * FROM {name}"));
    world.drop_table(name);
    world.query(&format!("DROP TABLE {name}"));
}

#[tokio::test(start_paused = true)]
async fn edges_are_joined_through_a_short_lived_table_whenever_the_agent_looks() {
    for name in [
        "mart.sales__dbt_tmp",
        "scratch.sales__dbt_tmp",
        "mart.temp_table_0b5d1c7e9a3f4e62b8c4d1a7f0e93c55",
        "scratch.load_20260302",
    ] {
        for is_seen_midway in [false, true] {
            let (agent, world, destination) = lake();
            stage(&world, name);
            if is_seen_midway {
                agent.run().await;
            }
            // The job's statements lie on different pages, and the later page is read first.
            world.queries("primary", PAGE_SIZE);
            load_and_drop(&world, name);
            agent.run().await;
            assert_eq!(destination.edges(), [EDGE], "{name} {is_seen_midway}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_edge_through_a_short_lived_table_goes_with_its_sources_column() {
    let (agent, world, destination) = lake();
    stage(&world, "mart.sales__dbt_tmp");
    load_and_drop(&world, "mart.sales__dbt_tmp");
    agent.run().await;
    world.create("raw.orders", &["id"]);
    agent.run().await;
    agent.run().await;
    assert_eq!(destination.edges(), ["raw.orders -> mart.sales: id>id"]);
}

#[tokio::test(start_paused = true)]
async fn writes_that_end_ahead_of_the_agents_clock_are_traced_whichever_page_asks_last() {
    for workgroups in [["a", "b"], ["b", "a"]] {
        let (agent, world, _) = lake();
        world.state().latency = Duration::from_millis(10);
        let mut ids = Vec::new();
        for (workgroup, ahead) in workgroups.into_iter().zip([2, 3]) {
            let id = world.submit(workgroup, "INSERT INTO mart.sales SELECT * FROM raw.orders");
            world.finish(&id, QueryStatus::Success);
            let finished_at = world.now() + MINUTE * ahead;
            world.state().queries.last_mut().unwrap().finished_at = Some(finished_at);
            ids.push(id);
        }
        agent.run_history().await;
        let known = agent.read(|store| store.looked_up_table(&table("raw.orders")));
        let last_write = agent.read(|store| store.write_of(&ids[1])).await.unwrap();
        assert_eq!(known.await.unwrap().as_of, last_write.at);
        assert_eq!(last_write.trace.untraced, None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_table_that_is_renamed_into_place_brings_its_edges_and_ends_the_old_ones() {
    let (agent, world, destination) = lake();
    world.create("raw.legacy", COLUMNS);
    world.query("INSERT INTO mart.sales SELECT * FROM raw.legacy");
    agent.run().await;
    assert_eq!(
        destination.edges(),
        ["raw.legacy -> mart.sales: amount>amount id>id"]
    );

    stage(&world, "mart.sales_new");
    world.query("ALTER TABLE mart.sales RENAME TO mart.sales_old");
    world.drop_table("mart.sales_new");
    world.query_creating(
        "ALTER TABLE mart.sales_new RENAME TO mart.sales",
        "mart.sales",
        COLUMNS,
    );
    world.query("DROP TABLE mart.sales_old");
    agent.run().await;
    assert_eq!(destination.edges(), [EDGE]);
}

#[tokio::test(start_paused = true)]
async fn a_table_that_dbt_swaps_in_through_glue_feeds_its_model() {
    let (agent, world, destination) = lake();
    stage(&world, "mart.sales__ha");
    world.drop_table("mart.sales__ha");
    world.create("mart.sales", COLUMNS);
    agent.run().await;
    assert_eq!(destination.edges(), [EDGE]);
}

#[tokio::test(start_paused = true)]
async fn a_staging_name_that_is_used_again_does_not_mix_two_jobs() {
    let (agent, world, destination) = lake();
    world.create("raw.users", &["id"]);
    world.create("mart.people", &["id"]);
    stage(&world, "scratch.work");
    load_and_drop(&world, "scratch.work");
    world.query("CREATE TABLE scratch.work AS SELECT id FROM raw.users");
    world.query("INSERT INTO mart.people SELECT id FROM scratch.work");
    world.query("DROP TABLE scratch.work");
    agent.run().await;
    assert_eq!(
        destination.edges(),
        [EDGE, "raw.users -> mart.people: id>id"]
    );
}

/// The tables that a stored write is said to come from.
async fn sources_of(agent: &Agent, query_id: &str) -> Vec<String> {
    let write = agent.read(|store| store.write_of(query_id)).await.unwrap();
    let upstreams = write.origins.unwrap().upstreams;
    sorted(upstreams.into_iter().map(|upstream| upstream.table))
}

#[tokio::test(start_paused = true)]
async fn a_write_from_a_copy_whose_creation_is_unread_does_not_get_an_earlier_jobs_sources() {
    const LOAD: &str = "INSERT INTO mart.sales SELECT * FROM mart.sales__dbt_tmp";
    for cause in ["denied", "unanswered", "waiting for CloudTrail"] {
        let (mut agent, world, _) = lake();
        agent.settings.policy.identity = Identity::Role;
        world.create("raw.returns", COLUMNS);
        world.create("mart.refunds", COLUMNS);
        let run = |workgroup: &str, sql: &str, event_delay| {
            let id = world.submit(workgroup, sql);
            world.finish(&id, QueryStatus::Success);
            world.attribute(&id, "dbt", "ci", event_delay);
            id
        };
        let at_once = TimeDelta::zero();
        let create = "CREATE TABLE mart.sales__dbt_tmp AS";
        run("staging", &format!("{create} {SELECT}"), at_once);
        let first_batch = run("primary", LOAD, at_once);
        let second_batch = run("primary", LOAD, at_once);
        agent.run().await;
        for id in [&first_batch, &second_batch] {
            assert_eq!(sources_of(&agent, id).await, ["raw.orders"], "{cause}");
        }

        let last_batch = run("primary", LOAD, at_once);
        let is_late = cause == "waiting for CloudTrail";
        let delay = if is_late { MINUTE * 10 } else { at_once };
        let sql = format!("{create} SELECT id, amount FROM raw.returns");
        let creation = run("staging", &sql, delay);
        match cause {
            "denied" => world.fail(Call::QueryIds, "staging", Denied),
            "unanswered" => drop(world.state().unanswered.insert(creation)),
            _ => {}
        }
        let sql = "INSERT INTO mart.refunds SELECT * FROM mart.sales__dbt_tmp";
        let next_job = run("primary", sql, at_once);
        agent.run().await;
        assert_eq!(sources_of(&agent, &next_job).await, [""; 0], "{cause}");

        world.heal();
        world.pass(MINUTE * 10);
        agent.run().await;
        assert_eq!(sources_of(&agent, &last_batch).await, ["raw.orders"]);
        assert_eq!(sources_of(&agent, &next_job).await, ["raw.returns"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_gap_in_another_workgroup_holds_back_no_step_of_a_job() {
    let (agent, world, destination) = lake();
    world.queries("finance", 1);
    agent.run().await;
    world.fail(Call::QueryIds, "finance", Denied);
    stage(&world, "mart.sales__dbt_tmp");
    world.query("DELETE FROM mart.sales WHERE id IN (SELECT id FROM mart.sales__dbt_tmp)");
    load_and_drop(&world, "mart.sales__dbt_tmp");
    agent.run().await;
    assert_eq!(destination.edges(), [EDGE]);
}

#[tokio::test(start_paused = true)]
async fn an_id_that_is_never_answered_holds_a_jobs_steps_back_only_for_a_while() {
    let (agent, world, destination) = lake();
    let id = world.query("SELECT 1");
    world.state().unanswered.insert(id);
    stage(&world, "mart.sales__dbt_tmp");
    world.query("DELETE FROM mart.sales WHERE id IN (SELECT id FROM mart.sales__dbt_tmp)");
    load_and_drop(&world, "mart.sales__dbt_tmp");
    agent.run().await;
    world.pass(MINUTE * 60);
    agent.run().await;
    assert_eq!(destination.edges(), [EDGE]);
}

#[tokio::test(start_paused = true)]
async fn staging_tables_with_unique_names_cost_linear_work_and_leave_one_edge() {
    const JOBS: usize = 60;
    let (agent, world, destination) = lake();
    for job in 0..JOBS {
        let name = format!("scratch.load_{job}");
        stage(&world, &name);
        load_and_drop(&world, &name);
    }
    agent.run_history().await;
    assert_eq!(destination.edges(), [EDGE]);
    assert_eq!(destination.received().lineage.len(), 1);
    let lookups = world.take_calls(Call::FindTable).len();
    assert!(lookups <= JOBS + 2, "{lookups}");
    let origins = agent.read(|store| store.origins_of(&table("mart.sales"), world.now() - DAY));
    assert_eq!(origins.await.len(), 1, "the jobs share one row of origins");

    stage(&world, "scratch.load_next");
    load_and_drop(&world, "scratch.load_next");
    assert_eq!(
        agent.run_history().await.records,
        3,
        "only its queries are news"
    );
    assert!(world.take_calls(Call::FindTable).len() <= 3);
}

#[tokio::test(start_paused = true)]
async fn a_write_is_traced_by_the_columns_of_its_own_time() {
    let (agent, world, destination) = Agent::with_world();
    world.create("raw.users", &["id", "email", "country"]);
    world.create("mart.users", &["key", "contact", "region"]);
    world.query("INSERT INTO mart.users SELECT * FROM raw.users");
    agent.run_catalog().await;
    world.create("raw.users", &["id", "country", "email"]);
    agent.run().await;
    let known = ["raw.users -> mart.users: country>region email>contact id>key"];
    assert_eq!(destination.edges(), known);

    world.create("raw.users", &["email", "id", "country"]);
    agent.run().await;
    assert_eq!(destination.edges(), known, "a later order changes nothing");

    agent.lose_store();
    agent.run().await;
    assert_eq!(
        destination.edges(),
        ["raw.users -> mart.users:"],
        "nothing is guessed"
    );
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_columns_are_unknown_takes_no_known_edge_away_and_is_traced_later() {
    let (agent, world, destination) = lake();
    world.create("raw.refunds", COLUMNS);
    world.query("INSERT INTO mart.sales SELECT * FROM raw.orders");
    agent.run_history().await;

    world.fail(Call::FindTable, "*", Transient);
    world.query("INSERT INTO mart.sales SELECT * FROM raw.orders");
    world.query("INSERT INTO mart.sales SELECT * FROM raw.refunds");
    assert_eq!(agent.run_history().await.untraced, 2);
    assert_eq!(destination.query_ids(), world.finished_ids());
    assert_eq!(destination.edges(), [EDGE, "raw.refunds -> mart.sales:"]);

    world.heal();
    agent.run_history().await;
    assert_eq!(
        destination.edges(),
        [EDGE, "raw.refunds -> mart.sales: amount>amount id>id"]
    );
}

#[tokio::test(start_paused = true)]
async fn an_edge_lasts_until_no_write_has_shown_it_for_the_expiry() {
    let (mut agent, world, destination) = lake();
    for _ in 0..2 {
        world.query(&format!("INSERT INTO mart.sales {SELECT}"));
        agent.run().await;
        world.pass(DAY * 29);
        agent.run().await;
        assert_eq!(destination.edges(), [EDGE]);
    }
    world.pass(DAY * 2);
    agent.run().await;
    assert_eq!(destination.edges(), [""; 0]);

    agent.settings.lineage_expiry = DAY * 40;
    agent.run().await;
    assert_eq!(destination.edges(), [EDGE]);
}

#[tokio::test(start_paused = true)]
async fn edges_go_with_their_table_or_view_and_a_failed_write_makes_none() {
    let (agent, world, destination) = lake();
    world.create("mart.copy", COLUMNS);
    world.create_view("mart.ids", &["id"], "SELECT id FROM sales");
    world.query(&format!("INSERT INTO mart.sales {SELECT}"));
    let failed = world.submit("primary", &format!("INSERT INTO mart.copy {SELECT}"));
    world.finish(&failed, QueryStatus::Failed);
    agent.run().await;
    assert_eq!(destination.edges(), ["mart.sales -> mart.ids: id>id", EDGE]);

    world.drop_table("raw.orders");
    world.drop_table("mart.ids");
    agent.run().await;
    assert_eq!(destination.edges(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_write_is_traced_once_its_tables_columns_prove_to_be_older_than_it() {
    let (agent, world, destination) = lake();
    let before = world.now();
    world.query("INSERT INTO mart.sales SELECT * FROM raw.orders");
    world.pass(DAY / 24);
    world.alter("raw.orders", |_| {});
    agent.run_history().await;
    assert_ne!(destination.edges(), [EDGE]);

    world
        .state()
        .tables
        .values_mut()
        .for_each(|table| table.updated_at = before);
    agent.run().await;
    assert_eq!(destination.edges(), [EDGE]);
}

#[tokio::test(start_paused = true)]
async fn a_write_is_traced_once_a_later_listing_shows_that_its_columns_still_held() {
    let (agent, world, destination) = lake();
    agent.run_catalog().await;
    world.pass(DAY / 24);
    world.query("INSERT INTO mart.sales SELECT * FROM raw.orders");
    // The write is resolved while the store knows only the columns from before it.
    world.fail(Call::FindTable, "raw.orders", Transient);
    agent.run_history().await;
    let store = agent.connection().store().await.unwrap();
    let orders = table("raw.orders");
    store
        .write(move |store| store.remove_lookup(&orders))
        .await
        .unwrap();
    drop(store);
    assert_ne!(destination.edges(), [EDGE]);

    world.heal();
    agent.run().await;
    assert_eq!(destination.edges(), [EDGE]);
}

#[tokio::test(start_paused = true)]
async fn edges_into_a_table_that_was_only_taken_to_exist_go_once_its_database_is_read() {
    let (agent, world, destination) = lake();
    stage(&world, "mart.staging");
    agent.run().await;
    world.drop_table("mart.staging");
    agent.run_catalog().await;
    world.fail(Call::Tables, "mart", Denied);
    agent.try_run(&[athena_agent_store::Cycle::Catalog]).await;
    agent.run_history().await;
    assert_eq!(destination.edges().len(), 1);

    world.heal();
    agent.run().await;
    assert_eq!(destination.edges(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_view_that_a_cut_listing_has_not_stored_yet_is_not_taken_for_missing() {
    let (mut agent, world, _) = lake();
    world.create_view("raw.ids", &["id"], "SELECT id FROM orders");
    let failed = world.submit("primary", "SELECT id FROM raw.ids");
    world.finish(&failed, QueryStatus::Failed);
    world.pass(DAY / 24);
    agent.run_cut_listing().await;

    agent.run_history().await;
    let stored = agent.stored_queries().await;
    assert_eq!(stored[0].statement.inputs, [table("raw.ids")]);
}

#[tokio::test(start_paused = true)]
async fn a_view_that_was_looked_up_stays_known_until_a_listing_has_stored_it() {
    let (mut agent, world, destination) = lake();
    world.create_view("raw.ids", &["id"], "SELECT id FROM orders");
    world.query("INSERT INTO mart.sales (id) SELECT id FROM raw.ids");
    agent.run_history().await;
    assert_eq!(destination.edges(), ["raw.ids -> mart.sales: id>id"]);

    agent.run_cut_listing().await;
    agent.run_history().await;
    assert_eq!(destination.edges(), ["raw.ids -> mart.sales: id>id"]);
}
