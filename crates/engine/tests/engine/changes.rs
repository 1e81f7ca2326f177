//! Each kind of change, with what it affects, and what is no change.

use std::sync::Arc;

use athena_agent_engine::Cycle;
use athena_agent_engine::SourceErrorKind::{Denied, Transient};
use chrono::TimeDelta;
use itertools::Itertools;

use crate::fakes::*;

/// `raw.orders` feeds the table `mart.sales` by a write, and that feeds the view `mart.report`.
async fn pipeline() -> (Agent, World, Arc<FakeDestination>) {
    let (agent, world, destination) = Agent::with_world();
    world.create("raw.orders", &["id", "total integer", "note"]);
    world.create("mart.sales", &["id", "amount"]);
    world.create_view(
        "mart.report",
        &["revenue"],
        "SELECT amount AS revenue FROM sales",
    );
    world.query("INSERT INTO mart.sales SELECT id, total FROM raw.orders");
    agent.run().await;
    assert_eq!(
        take_changes(&destination),
        [""; 0],
        "a first pass is no change"
    );
    (agent, world, destination)
}

fn take_changes(destination: &FakeDestination) -> Vec<String> {
    sorted(destination.take().changes.iter().map(|change| {
        let affects = change.affects.iter().join("; ");
        format!(
            "{} {} {} [{affects}]",
            change.table,
            change.kind.label(),
            change.detail()
        )
    }))
}

#[tokio::test(start_paused = true)]
async fn a_changed_column_affects_the_columns_that_it_fed() {
    let (agent, world, destination) = pipeline().await;
    world.create("raw.orders", &["total bigint", "tax integer"]);
    let changed_at = world.now();
    agent.run().await;
    assert!(
        destination
            .received()
            .changes
            .iter()
            .all(|change| change.at == changed_at)
    );
    assert_eq!(
        take_changes(&destination),
        [
            "raw.orders column_added tax: integer []",
            "raw.orders column_dropped id: varchar [mart.sales (id)]",
            "raw.orders column_dropped note: varchar []",
            "raw.orders column_retyped total: integer → bigint [mart.report (revenue); mart.sales (amount)]",
        ]
    );
    agent.run().await;
    assert_eq!(take_changes(&destination), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_drop_that_history_shows_first_still_affects_what_was_fed_before() {
    let (agent, world, destination) = pipeline().await;
    world.create("raw.orders", &["id", "note"]);
    world.query("ALTER TABLE raw.orders DROP COLUMN total");
    agent.run_history().await;
    agent.run().await;
    assert_eq!(destination.edges(), ["raw.orders -> mart.sales: id>id"]);
    assert_eq!(
        take_changes(&destination),
        ["raw.orders column_dropped total: integer [mart.report (revenue); mart.sales (amount)]"]
    );

    world.drop_table("raw.orders");
    world.query("DROP TABLE raw.orders");
    agent.run_history().await;
    agent.run().await;
    assert_eq!(
        take_changes(&destination),
        ["raw.orders table_dropped table [mart.report; mart.sales]"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_change_to_a_whole_table_affects_all_that_lies_downstream() {
    let (agent, world, destination) = pipeline().await;
    world.alter("raw.orders", |table| {
        table.location = "s3://new/orders/".to_owned();
        table.partitioned_by = Some("note".to_owned());
    });
    world.set_rows("mart.sales", 60);
    world.set_rows("raw.orders", 101);
    world.create("raw.refunds", &["id"]);
    world.create_view(
        "mart.report",
        &["revenue"],
        "SELECT id AS revenue FROM sales",
    );
    agent.run().await;
    assert_eq!(
        take_changes(&destination),
        [
            "mart.report view_changed CREATE VIEW mart.report AS SELECT amount AS revenue FROM sales → \
             CREATE VIEW mart.report AS SELECT id AS revenue FROM sales []",
            "mart.sales rows_fell 100 → 60 [mart.report]",
            "raw.orders location_changed s3://lake/raw.orders → s3://new/orders [mart.report; mart.sales]",
            "raw.orders partitioning_changed none → note [mart.report; mart.sales]",
            "raw.refunds table_created table []",
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_view_whose_literal_changed_is_a_change_that_shows_neither_literal() {
    let (agent, world, destination) = pipeline().await;
    for key in ["old-key", "new-key"] {
        destination.take();
        world.create_view(
            "mart.keyed",
            &["id"],
            &format!("SELECT id FROM sales WHERE id = '{key}'"),
        );
        agent.run_catalog().await;
    }
    assert!(!format!("{:?}", destination.received()).contains("-key"));
    assert_eq!(
        take_changes(&destination),
        ["mart.keyed view_changed only its literals differ []"]
    );
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_database_is_no_change_even_after_its_tables_have_expired() {
    let ways_to_lose_it: [fn(&World); 4] = [
        |world| world.fail(Call::Tables, "raw", Transient),
        |world| world.fail(Call::Tables, "raw", Denied),
        |world| world.hide("raw"),
        |world| world.hide("raw.orders"),
    ];
    for (way, lose) in ways_to_lose_it.into_iter().enumerate() {
        let (agent, world, destination) = pipeline().await;
        lose(&world);
        for _ in 0..3 {
            agent.run_catalog().await;
            world.pass(DAY * 8);
        }
        world.heal();
        agent.run_catalog().await;
        assert_eq!(destination.table_names(), world.table_names());
        assert_eq!(take_changes(&destination), [""; 0], "way {way}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_of_scope_a_lost_store_and_a_short_lived_table_are_no_changes() {
    let (mut agent, world, destination) = pipeline().await;
    agent.exclude("raw.*");
    agent.exclude("mart.sales");
    agent.run().await;
    agent.settings.policy.scope.exclude.clear();
    agent.run().await;
    agent.lose_store();
    agent.run().await;
    world.create("mart.sales__dbt_tmp", &["id"]);
    agent.run().await;
    world.drop_table("mart.sales__dbt_tmp");
    agent.run().await;
    assert_eq!(destination.table_names(), world.table_names());
    assert_eq!(take_changes(&destination), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_fall_in_rows_is_delivered_by_the_cycle_that_saw_it() {
    let (agent, world, destination) = pipeline().await;
    world.set_rows("mart.sales", 60);
    agent.run_cycles(&[Cycle::Metrics]).await;
    assert_eq!(
        take_changes(&destination),
        ["mart.sales rows_fell 100 → 60 [mart.report]"]
    );
    agent.run().await;
    assert_eq!(take_changes(&destination), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_fall_is_from_the_last_count_even_if_the_clock_has_stepped_back() {
    let (agent, world, destination) = pipeline().await;
    for rows in [200, 300, 250] {
        world.pass(TimeDelta::minutes(-10));
        world.set_rows("mart.sales", rows);
        agent.run_cycles(&[Cycle::Metrics]).await;
    }
    assert_eq!(
        take_changes(&destination),
        ["mart.sales rows_fell 300 → 250 [mart.report]"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_table_is_created_when_glue_says_so_and_not_when_it_is_granted() {
    let (agent, world, destination) = pipeline().await;
    let last_week = world.now() - DAY * 7;
    for name in ["raw.granted", "granted_database.t", "raw.allowed_by_iam"] {
        world.alter(name, |table| {
            table.created_at = last_week;
            table.is_in_lake_formation = name != "raw.allowed_by_iam";
        });
    }
    world.alter("raw.new", |table| table.is_in_lake_formation = true);
    let created_at = world.now();
    world.create("raw.new", &["added_later"]);
    agent.run_catalog().await;
    let changes = destination.take().changes;
    let times = changes
        .iter()
        .map(|change| (change.table.table(), change.at));
    assert_eq!(
        times.sorted().collect_vec(),
        [("allowed_by_iam", last_week), ("new", created_at)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_table_that_is_dropped_while_there_is_no_store_is_one_change() {
    let (agent, world, destination) = pipeline().await;
    world.drop_table("mart.sales");
    for _ in 0..2 {
        agent.lose_store();
        agent.run().await;
    }
    let changes = take_changes(&destination);
    assert_eq!(changes.len(), 1, "{changes:?}");
    assert!(changes[0].contains("table_dropped") && changes[0].contains("mart.sales"));
}

#[tokio::test(start_paused = true)]
async fn a_change_after_a_first_listing_that_was_cut_short_is_not_dated_before_it() {
    let (mut agent, world, destination) = Agent::with_world();
    world.create("raw.orders", &["id"]);
    agent.run_cut_listing().await;

    let cut_at = world.now();
    world.alter("raw.orders", |table| {
        table.location = "s3://lake/moved".to_owned();
        table.updated_at = cut_at - DAY;
    });
    agent.run_catalog().await;
    let changes = destination.take().changes;
    assert!(
        matches!(&changes[..], [change] if change.at >= cut_at),
        "{changes:?}"
    );
}
