//! Nothing out of scope is stored or sent, and a stricter policy applies to what is already stored.

use std::sync::Arc;

use athena_agent_engine::SourceErrorKind::Transient;
use athena_agent_engine::{Cycle, Mode, first_out_of_scope};
use athena_agent_model::{Identity, QueryStatus};
use athena_agent_store::{Settings, Singleton};
use chrono::TimeDelta;

use crate::fakes::*;

fn lake() -> (Agent, World, Arc<FakeDestination>) {
    let (agent, world, destination) = Agent::with_world();
    world.create("hr.salaries", &["id", "pay"]);
    world.create("hr.teams", &["id"]);
    world.create("mart.costs", &["id", "pay"]);
    (agent, world, destination)
}

#[track_caller]
fn assert_not_sent(destination: &FakeDestination, word: &str) {
    let received = format!("{:#?}", destination.received());
    let leaks: Vec<_> = received
        .lines()
        .filter(|line| line.contains(word))
        .collect();
    assert_eq!(leaks, [""; 0]);
}

/// Short records are stored without compression, so their words can be searched for.
fn is_on_disk(agent: &Agent, word: &str) -> bool {
    std::fs::read_dir(agent.folder().path())
        .unwrap()
        .any(|file| {
            let bytes = std::fs::read(file.unwrap().path()).unwrap();
            String::from_utf8_lossy(&bytes).contains(word)
        })
}

/// Fills the store under one policy, and then delivers from it under a stricter one without asking AWS.
async fn tighten(agent: &mut Agent, word: &str, change: impl FnOnce(&mut Agent)) {
    let destination = agent.destinations[0].clone();
    destination.set_health(Health::Down);
    agent.try_run(&Cycle::ALL).await;
    assert!(is_on_disk(agent, word));

    change(agent);
    destination.set_health(Health::Up);
    let daemon = agent.start(Mode::Daemon);
    wait(MINUTE).await;
    daemon.stop().await;
    assert_not_sent(&destination, word);
    assert!(!is_on_disk(agent, word));
    assert!(!agent.saved_checkpoint().await.to_json().contains(word));
}

#[tokio::test(start_paused = true)]
async fn literals_are_redacted_by_default() {
    let (agent, world, destination) = lake();
    world.create_view(
        "hr.keyed",
        &["id"],
        "SELECT id FROM teams WHERE id = 'hunter2'",
    );
    let id = world.query("SELECT id FROM hr.teams WHERE id = 'hunter2'");
    agent.run().await;
    assert_eq!(destination.query_ids(), [id]);
    assert_not_sent(&destination, "hunter2");
    assert!(!is_on_disk(&agent, "hunter2"));
}

#[tokio::test(start_paused = true)]
async fn a_new_exclusion_removes_every_trace_of_the_table_before_anything_is_sent() {
    let (mut agent, world, destination) = lake();
    world.create_view("mart.pay", &["pay"], "SELECT pay FROM hr.salaries");
    world.query("SELECT pay FROM hr.salaries WHERE id = 1");
    world.query("INSERT INTO mart.costs SELECT t.id, s.pay FROM hr.teams t, hr.salaries s");
    world.query("INSERT INTO hr.salaries SELECT id, id FROM hr.teams");
    let harmless = world.query("SELECT id FROM hr.teams WHERE id = 1");
    destination.set_health(Health::Down);
    agent.try_run(&Cycle::ALL).await;
    world.create("hr.salaries", &["id", "pay", "bonus"]);
    world.create("hr.teams", &["id bigint"]);

    tighten(&mut agent, "salaries", |agent| agent.exclude("hr.sal*")).await;
    assert_eq!(
        destination.table_names(),
        ["hr.teams", "mart.costs", "mart.pay"]
    );
    assert_eq!(destination.query_ids(), [harmless]);
    assert_eq!(destination.edges(), ["hr.teams -> mart.costs: id>id"]);
    assert_eq!(destination.received().changes.len(), 1);

    agent.run().await;
    assert_not_sent(&destination, "salaries");
    assert_eq!(destination.edges(), ["hr.teams -> mart.costs: id>id"]);
}

#[tokio::test(start_paused = true)]
async fn turning_redaction_on_redacts_what_is_stored() {
    let (mut agent, world, destination) = lake();
    agent.settings.policy.redacts_queries = false;
    agent.settings.policy.redacts_views = false;
    world.create_view(
        "hr.keyed",
        &["id"],
        "SELECT id FROM teams WHERE id = 'hunter2'",
    );
    world.query("SELECT id FROM hr.teams WHERE id = 'hunter2'");
    tighten(&mut agent, "hunter2", |agent| {
        agent.settings.policy.redacts_queries = true;
        agent.settings.policy.redacts_views = true;
    })
    .await;
    assert_eq!(
        destination.take().queries[0].sql,
        "SELECT id FROM hr.teams WHERE id = ?"
    );
}

#[tokio::test(start_paused = true)]
async fn lowering_identity_removes_the_people_who_are_stored() {
    let (mut agent, world, destination) = lake();
    agent.settings.policy.identity = Identity::User;
    let id = world.query("SELECT 1");
    world.attribute(&id, "analyst", "some-login", TimeDelta::zero());
    tighten(&mut agent, "some-login", |agent| {
        agent.settings.policy.identity = Identity::Role
    })
    .await;
    assert_eq!(
        destination.take().queries[0].principal.role.as_deref(),
        Some("analyst")
    );
}

#[tokio::test(start_paused = true)]
async fn a_link_to_an_excluded_table_is_excluded_too() {
    for first_cycles in [&Cycle::ALL[..], &[Cycle::QueryLogs]] {
        let (mut agent, world, destination) = lake();
        agent.exclude("hr.salaries");
        world.link_database("shared", "hr");
        world.link_table("mart.wages", "hr.salaries");
        world.create_view("mart.pay", &["pay"], "SELECT pay FROM wages");
        world.query("SELECT pay FROM shared.salaries");
        world.query("INSERT INTO mart.costs SELECT * FROM mart.wages");
        let harmless = world.query("SELECT id FROM shared.teams");
        agent.run_cycles(first_cycles).await;
        for _ in 0..2 {
            assert_eq!(agent.run().await.unreadable, 0);
        }
        assert_not_sent(&destination, "salaries");
        assert_not_sent(&destination, "wages");
        assert_eq!(destination.query_ids(), [harmless]);
        assert_eq!(
            destination.table_names(),
            ["hr.teams", "mart.costs", "mart.pay", "shared.teams"]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn sql_may_not_run_through_a_link_that_was_made_since_the_last_listing() {
    let (mut agent, world, _) = lake();
    agent.exclude("hr.salaries");
    agent.run().await;
    world.link_table("mart.wages", "hr.salaries");
    for (name, is_refused) in [
        ("mart.wages", true),
        ("hr.salaries", true),
        ("hr.teams", false),
    ] {
        let found = first_out_of_scope(&agent.connection(), [table(name)].into()).await;
        assert_eq!(found.unwrap(), is_refused.then(|| table(name)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_query_waits_while_glue_cannot_say_whether_its_table_is_a_link() {
    let (mut agent, world, destination) = lake();
    agent.exclude("hr.salaries");
    world.link_table("mart.wages", "hr.salaries");
    world.query("SELECT pay FROM mart.wages");
    let harmless = world.query("SELECT id FROM hr.teams");
    world.fail(Call::FindTable, "*", Transient);
    assert_eq!(agent.try_run(&[Cycle::QueryLogs]).await.errors.len(), 1);
    world.heal();
    agent.run_history().await;
    assert_eq!(destination.query_ids(), [harmless]);
}

#[tokio::test(start_paused = true)]
async fn dbts_copies_of_an_excluded_table_are_excluded_in_any_database() {
    for exclusion in ["hr.salaries", "hr.*"] {
        let (mut agent, world, destination) = lake();
        agent.exclude(exclusion);
        let mut copies = vec!["hr.salaries__dbt_tmp_snapshot", "scratch.salaries__dbt_tmp"];
        copies.push("scratch.costs__dbt_tmp");
        let mut ids = Vec::new();
        for copy in copies {
            world.create(copy, &["id", "pay"]);
            ids.push(world.query(&format!("SELECT pay FROM {copy}")));
        }
        for _ in 0..2 {
            agent.run().await;
        }
        assert_not_sent(&destination, "salaries");
        assert_eq!(destination.query_ids(), ids[2..]);
    }
}

#[tokio::test(start_paused = true)]
async fn lineage_passes_through_dbts_copy_in_a_database_that_is_not_included() {
    let (mut agent, world, destination) = lake();
    agent.settings.policy.scope.include = vec![rule("hr.*"), rule("mart.*")];
    world.query("CREATE TABLE scratch.costs__dbt_tmp AS SELECT id, pay FROM hr.salaries");
    world.query("INSERT INTO mart.costs SELECT id, pay FROM scratch.costs__dbt_tmp");
    world.query("SELECT * FROM other.things");
    agent.run().await;
    assert_eq!(
        destination.edges(),
        ["hr.salaries -> mart.costs: id>id pay>pay"]
    );
    assert_not_sent(&destination, "things");
    assert_not_sent(&destination, "scratch");
}

/// Adds SQL that names `hr.salaries` beside `mart.costs`. Gives the queries' ids.
fn name_salaries_beside_costs(world: &World) -> Vec<String> {
    let join = "SELECT c.id FROM mart.costs c JOIN hr.salaries s ON s.id = c.id";
    world.create("mart.ids", &["id"]);
    world.create_view("mart.paid", &["id"], join);
    let failed = world.submit("primary", join);
    world.finish(&failed, QueryStatus::Failed);
    let dbt = r#"/* {"app": "dbt", "node_id": "model.shop.salaries"} */"#;
    vec![
        failed,
        world.query(&format!("INSERT INTO mart.ids {join}")),
        world.query(&format!("{dbt} SELECT max(id) FROM mart.costs")),
    ]
}

#[tokio::test(start_paused = true)]
async fn sql_that_names_a_table_outside_the_include_rules_is_withheld_and_keeps_its_edges() {
    let (mut agent, world, destination) = lake();
    agent.settings.policy.scope.include = vec![rule("mart.*")];
    let mut ids = name_salaries_beside_costs(&world);
    let dbt = r#"/* {"app": "dbt", "node_id": "model.shop.costs"} */"#;
    ids.push(world.query(&format!("{dbt} SELECT pay FROM mart.costs")));
    agent.run().await;
    assert_not_sent(&destination, "salaries");
    assert!(!is_on_disk(&agent, "salaries"));
    assert_eq!(destination.query_ids(), ids);
    assert_eq!(
        destination.edges(),
        [
            "mart.costs -> mart.ids: id>id",
            "mart.costs -> mart.paid: id>id"
        ]
    );
    let received = format!("{:?}", destination.received());
    assert!(received.contains("SELECT pay FROM mart.costs"));
    assert!(received.contains("model.shop.costs"));
}

#[tokio::test(start_paused = true)]
async fn a_new_include_rule_withholds_the_stored_sql_that_names_other_tables() {
    let (mut agent, world, destination) = lake();
    let ids = name_salaries_beside_costs(&world);
    tighten(&mut agent, "salaries", |agent| {
        agent.settings.policy.scope.include = vec![rule("mart.*")];
    })
    .await;
    assert_eq!(destination.query_ids(), ids);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_older_rules_filtered_by_the_same_scope_is_filtered_again() {
    #[derive(Default, serde::Serialize, serde::Deserialize)]
    struct RulesVersion(u32);
    impl Singleton for RulesVersion {
        const KEY: &'static str = "scope rules version";
    }

    let (mut agent, world, _) = lake();
    name_salaries_beside_costs(&world);
    agent.run().await;
    let store = agent.connection().store().await.unwrap();
    agent.settings.policy.scope.include = vec![rule("mart.*")];
    let policy = agent.settings.policy.clone();
    let make_older = store.blocking_write(|store| {
        store.update_singleton(|settings: &mut Settings| settings.policy = Some(policy))?;
        store.update_singleton(|version: &mut RulesVersion| version.0 = 0)
    });
    make_older.unwrap();
    drop(store);

    let stored = agent.stored_queries().await;
    assert_eq!(stored.len(), 3);
    assert!(!format!("{stored:?}").contains("salaries"));
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_may_be_of_an_excluded_namesake_is_not_described_and_runs_no_sql() {
    let (mut agent, world, destination) = lake();
    agent.exclude("hr.*");
    world.create("hr.costs", &["secret"]);
    world.create("scratch.costs__dbt_tmp", &["secret"]);
    let id = world.query("SELECT secret FROM scratch.costs__dbt_tmp");
    agent.run().await;
    assert_not_sent(&destination, "secret");
    assert_eq!(destination.query_ids(), [id]);
    let copy = table("scratch.costs__dbt_tmp");
    let refused = first_out_of_scope(&agent.connection(), [copy.clone()].into()).await;
    assert_eq!(refused.unwrap(), Some(copy));
}

#[tokio::test(start_paused = true)]
async fn a_link_that_no_include_rule_reaches_gives_no_excluded_table_away() {
    let (mut agent, world, destination) = lake();
    agent.settings.policy.scope.include = vec![rule("mart.*")];
    agent.exclude("hr.*");
    world.link_table("other.shortcut", "hr.salaries");
    world.create_view(
        "mart.report",
        &["id"],
        "SELECT secret AS id FROM other.shortcut",
    );
    let id = world.query("SELECT secret FROM other.shortcut, mart.costs");
    agent.run().await;
    assert_not_sent(&destination, "secret");
    assert_eq!(destination.query_ids(), [id]);
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_cannot_match_its_original_leaves_a_copy_in_scope() {
    let (mut agent, world, destination) = lake();
    agent.exclude("hr.salaries");
    world.create("mart.stock__ha", &["id"]);
    agent.run_catalog().await;
    assert!(
        destination
            .table_names()
            .contains(&"mart.stock__ha".to_owned())
    );
}

#[tokio::test(start_paused = true)]
async fn a_wider_scope_delivers_the_older_queries_that_were_held_back_and_no_others() {
    for is_store_lost in [false, true] {
        let (mut agent, world, destination) = lake();
        let late = agent.add_destination("late");
        let mut expected = Vec::new();
        let [salaries, teams, costs] = ["hr.salaries", "hr.teams", "mart.costs"]
            .map(|name| world.query(&format!("SELECT id FROM {name}")));
        world.pass(HOUR);
        expected.push(world.query("SELECT id FROM mart.costs"));

        late.set_health(Health::Down);
        for (excluded, newly_sent) in [
            (&["hr.*"][..], Some(costs)),
            (&["hr.salaries"], Some(teams)),
            (&["hr.*", "mart.*"], None),
            (&[], Some(salaries)),
        ] {
            agent.settings.policy.scope.exclude = excluded.iter().map(|name| rule(name)).collect();
            if is_store_lost {
                agent.lose_store();
            }
            agent.try_run(&Cycle::ALL).await;
            expected.extend(newly_sent);
            assert_eq!(destination.query_ids(), sorted(expected.iter()));
        }
        late.set_health(Health::Up);
        agent.run().await;
        assert_eq!(late.query_ids(), world.finished_ids());
        assert_eq!(destination.query_ids(), world.finished_ids());
    }
}
