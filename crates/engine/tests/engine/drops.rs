//! A drop is confirmed, never inferred.

use std::sync::Arc;

use athena_agent_engine::Cycle;
use athena_agent_engine::SourceErrorKind::{Denied, Transient};

use crate::fakes::*;

const TABLES: [&str; 5] = [
    "crm.leads",
    "crm.notes",
    "shop.items",
    "shop.orders",
    "shop.users",
];
const SHOP: [&str; 3] = ["shop.items", "shop.orders", "shop.users"];

/// An agent that has listed [`TABLES`] once.
async fn listed() -> (Agent, World, Arc<FakeDestination>) {
    let (agent, world, destination) = Agent::with_world();
    for name in TABLES {
        world.create(name, &["id"]);
    }
    agent.run_catalog().await;
    (agent, world, destination)
}

/// Each part that the last catalog lacks, and whether it is known to have had tables.
fn unknown(destination: &FakeDestination) -> Vec<String> {
    let parts = destination.snapshot().unknown.into_iter();
    sorted(parts.map(|part| format!("{} {}", part.name, part.had_tables)))
}

#[tokio::test(start_paused = true)]
async fn a_table_or_database_leaves_once_glue_says_that_it_is_not_found() {
    let (agent, world, destination) = listed().await;
    world.drop_table("shop.items");
    world.drop_database("crm");
    assert_eq!(agent.run_catalog().await.unreadable, 0);
    assert_eq!(destination.table_names(), world.table_names());
    assert_eq!(world.take_calls(Call::FindTable), ["shop.items"]);
    assert_eq!(world.take_calls(Call::FindDatabase), ["crm"]);
}

#[tokio::test(start_paused = true)]
async fn of_many_lost_tables_each_drop_is_confirmed_and_hidden_ones_cost_few_calls() {
    let (agent, world, destination) = listed().await;
    let batch = |database| (0..150).map(move |n| format!("{database}.t{n:03}"));
    for name in batch("crm").chain(batch("shop")) {
        world.create(&name, &["id"]);
    }
    agent.run_catalog().await;

    let hidden = batch("shop").chain(["crm.t001".to_owned()]);
    hidden.clone().for_each(|name| world.hide(&name));
    let dropped = batch("crm").filter(|name| name != "crm.t001");
    dropped.for_each(|name| world.drop_table(&name));
    agent.run_catalog().await;
    let asked = world.take_calls(Call::FindTable);
    assert!(asked.iter().filter(|name| name.starts_with("shop")).count() <= 100);
    assert_eq!(
        destination.table_names(),
        sorted(hidden.chain(TABLES.map(str::to_owned)))
    );
}

#[tokio::test(start_paused = true)]
async fn a_hidden_table_is_kept_for_a_day_without_its_numbers() {
    let (agent, world, destination) = listed().await;
    agent.run().await;
    world.hide("crm.notes");
    assert_eq!(agent.run().await.unreadable, 0);
    assert!(!destination.row_counts().contains_key("crm.notes"));
    world.pass(HOUR * 23);
    agent.run_catalog().await;
    assert_eq!(destination.table_names(), TABLES);

    world.pass(HOUR * 2);
    agent.run_catalog().await;
    assert_eq!(
        destination.table_names(),
        sorted(SHOP.iter().chain(&["crm.leads"]))
    );
}

#[tokio::test(start_paused = true)]
async fn a_table_that_shows_again_gets_a_new_day_of_grace() {
    let (agent, world, destination) = listed().await;
    for _ in 0..2 {
        world.hide("crm.notes");
        agent.run_catalog().await;
        assert_eq!(destination.table_names(), TABLES);
        world.heal();
        agent.run_catalog().await;
        world.pass(DAY * 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_whole_database_is_kept_for_7_days_and_reported() {
    let ways_to_lose_it: [fn(&World); 3] = [
        |world| world.hide("crm"),
        |world| world.fail(Call::Tables, "crm", Denied),
        |world| {
            ["crm.leads", "crm.notes"]
                .into_iter()
                .for_each(|name| world.hide(name))
        },
    ];
    for lose in ways_to_lose_it {
        let (agent, world, destination) = listed().await;
        lose(&world);
        for _ in 0..2 {
            assert_eq!(agent.run_catalog().await.unreadable, 1);
            assert_eq!(destination.table_names(), TABLES);
            assert_eq!(unknown(&destination), [""; 0]);
            world.pass(DAY * 6);
        }
        for _ in 0..2 {
            agent.run_catalog().await;
            assert_eq!(destination.table_names(), SHOP);
            assert!(
                destination
                    .snapshot()
                    .unknown
                    .iter()
                    .all(|part| !part.had_tables)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn over_half_of_all_tables_are_kept_for_7_days() {
    let (agent, world, destination) = listed().await;
    for name in ["crm.leads", "shop.items", "shop.orders"] {
        world.hide(name);
    }
    for _ in 0..2 {
        assert!(agent.run_catalog().await.unreadable > 0);
        assert_eq!(destination.table_names(), TABLES);
        world.pass(DAY * 6);
    }
    agent.run_catalog().await;
    assert_eq!(destination.table_names(), ["crm.notes", "shop.users"]);
}

#[tokio::test(start_paused = true)]
async fn an_outage_drops_nothing_however_long_it_lasts() {
    let (agent, world, destination) = listed().await;
    world.fail(Call::Tables, "crm", Transient);
    for _ in 0..2 {
        agent.run_catalog().await;
        world.pass(DAY * 10);
    }
    assert_eq!(destination.table_names(), TABLES);

    destination.take();
    world.fail(Call::Tables, "*", Transient);
    assert_eq!(agent.try_run(&[Cycle::Catalog]).await.errors.len(), 1);
    assert!(destination.take().catalogs.is_empty());
}

#[tokio::test(start_paused = true)]
async fn only_confirmed_drops_explain_an_empty_catalog() {
    for is_store_lost in [false, true] {
        let (agent, world, destination) = listed().await;
        world.drop_database("crm");
        world.hide("shop");
        if is_store_lost {
            agent.lose_store();
        }
        agent.run_catalog().await;
        world.pass(DAY * 8);
        assert!(agent.run_catalog().await.unreadable > 0);
        assert_eq!(destination.table_names(), [""; 0]);
        assert!(
            !destination.snapshot().was_last_drop_confirmed,
            "{is_store_lost}"
        );

        let (agent, world, destination) = listed().await;
        world.drop_database("crm");
        SHOP.into_iter().for_each(|name| world.drop_table(name));
        if is_store_lost {
            agent.lose_store();
        }
        assert_eq!(agent.run_catalog().await.unreadable, 0);
        assert_eq!(destination.table_names(), [""; 0]);
        assert!(
            destination.snapshot().was_last_drop_confirmed,
            "{is_store_lost}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_typo_in_the_scope_does_not_explain_an_empty_catalog() {
    let (mut agent, world, destination) = listed().await;
    world.drop_table("crm.notes");
    agent.run_catalog().await;
    agent.settings.policy.scope.include = vec![rule("shpo.*")];
    assert_eq!(agent.run_catalog().await.unreadable, 1);
    assert!(!destination.snapshot().was_last_drop_confirmed);
}

#[tokio::test(start_paused = true)]
async fn what_the_scope_now_excludes_leaves_at_once_with_no_call() {
    for is_store_lost in [false, true] {
        let (mut agent, world, destination) = listed().await;
        agent.exclude("crm.*");
        agent.exclude("shop.items");
        if is_store_lost {
            agent.lose_store();
        }
        assert_eq!(agent.run_catalog().await.unreadable, 0);
        assert_eq!(destination.table_names(), ["shop.orders", "shop.users"]);
        assert_eq!(unknown(&destination), [""; 0]);
        assert_eq!(world.take_calls(Call::FindTable), [""; 0]);
        assert_eq!(world.take_calls(Call::FindDatabase), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_first_run_says_which_database_it_could_not_read() {
    let (agent, world, destination) = Agent::with_world();
    TABLES
        .into_iter()
        .for_each(|name| world.create(name, &["id"]));
    world.fail(Call::Tables, "crm", Denied);
    assert_eq!(agent.run_catalog().await.unreadable, 1);
    assert_eq!(destination.table_names(), SHOP);
    assert_eq!(unknown(&destination), ["database crm false"]);

    world.heal();
    agent.run_catalog().await;
    assert_eq!(destination.table_names(), TABLES);
    assert_eq!(unknown(&destination), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn without_a_store_the_checkpoint_holds_back_the_list_for_7_days() {
    for hidden in [&["crm"][..], &["crm.leads", "crm.notes"]] {
        let (agent, world, destination) = listed().await;
        hidden.iter().for_each(|name| world.hide(name));
        for _ in 0..2 {
            agent.lose_store();
            assert_eq!(agent.run_catalog().await.unreadable, 1);
            assert_eq!(unknown(&destination), ["database crm true"]);
            world.pass(DAY * 6);
        }
        agent.lose_store();
        agent.run_catalog().await;
        assert_eq!(destination.table_names(), SHOP);
        assert!(
            destination
                .snapshot()
                .unknown
                .iter()
                .all(|part| !part.had_tables)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_store_a_hidden_table_holds_back_the_list_and_a_dropped_one_does_not() {
    let (agent, world, destination) = listed().await;
    world.hide("crm.notes");
    agent.lose_store();
    assert_eq!(agent.run_catalog().await.unreadable, 1);
    assert_eq!(unknown(&destination), ["database crm true"]);

    let (agent, world, destination) = listed().await;
    world.drop_table("crm.notes");
    agent.lose_store();
    assert_eq!(agent.run_catalog().await.unreadable, 0);
    assert!(unknown(&destination).is_empty());
}

#[tokio::test(start_paused = true)]
async fn without_a_store_any_one_of_very_many_tables_gets_its_day_of_grace() {
    let (agent, world, destination) = listed().await;
    for number in 0..1001 {
        world.create(&format!("crm.t{number:04}"), &["id"]);
    }
    agent.run_catalog().await;
    assert!(agent.saved_checkpoint().await.to_json().len() < 2000);

    world.hide("crm.t0777");
    for expected in [&["database crm true"][..], &["database crm true"], &[]] {
        agent.lose_store();
        agent.run_catalog().await;
        assert_eq!(unknown(&destination), expected);
        assert_eq!(world.take_calls(Call::FindTable), ["crm.t0777"]);
        world.pass(HOUR * 13);
    }
}

#[tokio::test(start_paused = true)]
async fn a_database_that_only_a_cut_listing_has_stored_is_found_to_be_dropped() {
    let (mut agent, world, destination) = Agent::with_world();
    world.create("gone.t", &["id"]);
    agent.run_cut_listing().await;
    assert!(
        agent
            .read(|store| store.is_view(&table("gone.t")))
            .await
            .is_some()
    );

    world.drop_database("gone");
    agent.run_catalog().await;
    assert_eq!(destination.table_names(), world.table_names());
}
