//! Costs by each key.

use athena_agent_insights::CostKey::{
    self, Client, Dashboard, Day, DbtModel, Pattern, Role, Table, User, Workgroup,
};
use athena_agent_insights::{Breakdown, Costs, costs, costs_by_each};
use athena_agent_model::ObjectKind;
use athena_agent_store::ViewSource;
use itertools::Itertools;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::account::{Account, GIB, TIB, days_ago, hours_ago, name, now, query, table};

fn last_week(account: &Account, breakdown: &Breakdown) -> Costs {
    account.read(|store| costs(store, &(days_ago(7)..now()), breakdown))
}

fn lines(costs: &Costs) -> Vec<String> {
    let line = |row: &athena_agent_insights::CostRow| {
        let labels = row
            .labels
            .iter()
            .map(|label| label.as_deref().unwrap_or("-"));
        format!(
            "{} ${:.2}",
            labels.format(" "),
            row.spend.usd.unwrap_or_default()
        )
    };
    costs.rows.iter().map(line).collect()
}

fn by<const N: usize>(account: &Account, keys: [CostKey; N]) -> Vec<String> {
    lines(&last_week(account, &Breakdown::by(keys)))
}

#[test]
fn a_join_is_split_by_the_sizes_of_its_tables_through_views() {
    let account = Account::with_history_of(30);
    account.add_sized("events", 300 * GIB);
    account.add_sized("users", 100 * GIB);
    account.add_sized("lookup", 16 << 10);
    account.add_view("inner_view", "SELECT * FROM events JOIN users USING (a)");
    account.add_view(
        "outer_view",
        "SELECT * FROM inner_view JOIN events USING (a)",
    );
    account.run(
        "SELECT * FROM outer_view JOIN lookup USING (a)",
        hours_ago(1),
        4 * TIB,
    );
    assert_eq!(
        by(&account, [Table]),
        ["db.events $15.00", "db.users $5.00", "db.lookup $0.00"]
    );
}

#[test]
fn tables_of_unknown_size_share_what_the_others_cannot_explain() {
    let account = Account::with_history_of(30);
    account.add_sized("known", TIB);
    account.run("SELECT * FROM known, dropped", hours_ago(1), 4 * TIB);
    account.run("SELECT * FROM x, y", hours_ago(1), TIB);
    let rows = by(&account, [Table]).into_iter().sorted().collect_vec();
    assert_eq!(
        rows,
        [
            "db.dropped $15.00",
            "db.known $5.00",
            "db.x $2.50",
            "db.y $2.50"
        ]
    );
}

#[test]
fn a_write_is_billed_to_its_target_only_where_it_scans_it() {
    let account = Account::with_history_of(30);
    account.add_sized("source", GIB);
    account.add_sized("target", 3 * GIB);
    account.run("INSERT INTO target SELECT * FROM source", hours_ago(1), TIB);
    assert_eq!(by(&account, [Table]), ["db.source $5.00"]);
    let merge = "MERGE INTO target USING source ON target.a = source.a WHEN MATCHED THEN DELETE";
    account.run(merge, hours_ago(1), 4 * TIB);
    account.run(
        "OPTIMIZE target REWRITE DATA USING BIN_PACK",
        hours_ago(1),
        TIB,
    );
    assert_eq!(
        by(&account, [Table]),
        ["db.target $20.00", "db.source $10.00"]
    );
}

#[test]
fn a_materialized_view_pays_for_itself_and_views_in_a_circle_end() {
    let account = Account::with_history_of(30);
    let mut stored = table("stored");
    stored.object.kind = ObjectKind::MaterializedView;
    let source = ViewSource {
        default_database: None,
        is_hive: true,
        is_redacted: true,
        inputs: vec![name("base")],
        sql_digest: 0,
    };
    account.add_at(&stored, Some(&source), days_ago(9));
    account.add_view("ping", "SELECT * FROM pong");
    account.add_view("pong", "SELECT * FROM ping");
    account.run("SELECT * FROM stored", hours_ago(1), 2 * TIB);
    account.run("SELECT * FROM ping", hours_ago(1), TIB);
    assert_eq!(by(&account, [Table]), ["db.stored $10.00", "- $5.00"]);
}

#[test]
fn each_key_names_its_value() {
    let account = Account::with_history_of(30);
    let mut redash = query(
        "/* Username: a@example.com, query_id: 12, Queue: queries */ SELECT 1",
        days_ago(2),
        2 * TIB,
    );
    redash.workgroup = "bi".to_owned();
    redash.principal.role = Some("Analyst".to_owned());
    redash.principal.user = Some("login".to_owned());
    account.add_query(redash);
    let dbt = r#"/* {"app": "dbt", "node_id": "model.shop.orders"} */ SELECT a FROM t WHERE b = 1"#;
    account.run(dbt, days_ago(3), TIB / 2);
    account.run(&dbt.replace("= 1", "= 2"), days_ago(3), TIB / 2);

    assert_eq!(
        by(&account, [Workgroup, Role, User]),
        ["bi Analyst login $10.00", "primary - - $5.00"]
    );
    assert_eq!(
        by(&account, [Client, Dashboard, DbtModel]),
        ["redash redash:12 - $10.00", "dbt - model.shop.orders $5.00"]
    );
    assert_eq!(
        by(&account, [Day]),
        ["2026-02-27 $5.00", "2026-02-28 $10.00"]
    );
    assert_eq!(
        by(&account, [Table, Pattern, Table]),
        [
            "- SELECT ? $10.00",
            "db.t SELECT a FROM t WHERE b = ? $5.00"
        ]
    );
}

#[test]
fn a_comparison_ranks_by_the_rise_and_keeps_what_has_stopped() {
    let account = Account::with_history_of(30);
    for (table, before, after) in [
        ("steady", 9, 9),
        ("risen", 1, 3),
        ("stopped", 2, 0),
        ("new", 0, 1),
    ] {
        let sql = format!("SELECT * FROM {table}");
        (0..before).for_each(|_| account.run(&sql, days_ago(14), TIB));
        (0..after).for_each(|_| account.run(&sql, days_ago(7), TIB));
    }
    account.run("SELECT * FROM too_old", days_ago(15), TIB);
    account.run("SELECT * FROM too_new", now(), TIB);

    let costs = last_week(&account, &Breakdown::by([Table]).compared());
    assert_eq!(
        lines(&costs),
        [
            "db.risen $15.00",
            "db.new $5.00",
            "db.steady $45.00",
            "db.stopped $0.00"
        ]
    );
    assert_eq!(
        costs.rows.iter().map(|row| row.rise_usd()).collect_vec(),
        [10.0, 5.0, 0.0, -10.0]
    );
    assert_eq!(
        (costs.total.usd, costs.total_before.usd),
        (Some(65.0), Some(60.0))
    );

    let days = last_week(&account, &Breakdown::by([Day]).compared());
    assert_eq!(lines(&days), ["2026-02-23 $65.00"]);
    assert_eq!(days.rows[0].before.usd, Some(60.0));
}

#[test]
fn reserved_capacity_has_bytes_and_no_price() {
    let account = Account::with_history_of(30);
    let mut reserved = query("SELECT * FROM t", hours_ago(1), TIB);
    reserved.cost_usd = None;
    account.add_query(reserved);
    let spend = last_week(&account, &Breakdown::by([Table])).rows[0].spend;
    assert_eq!(
        (spend.queries, spend.scanned_bytes, spend.usd),
        (1, TIB as f64, None)
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_parts_add_up_to_the_bill_in_every_breakdown(
        sizes in prop::collection::vec(prop::option::of(prop_oneof![Just(0), 0..TIB]), 4),
        runs in prop::collection::vec((prop::collection::btree_set(0..4, 0..4), 0..TIB, 1..330i64), 1..20),
        keys in prop::sample::subsequence(CostKey::ALL.to_vec(), 1..4),
    ) {
        let account = Account::with_history_of(30);
        for (index, size) in sizes.iter().enumerate() {
            size.iter().for_each(|size| account.add_sized(&format!("t{index}"), *size));
        }
        let mut bill = 0.0;
        for (tables, scanned, age) in runs {
            let from = tables.iter().map(|index| format!("t{index}")).join(", ");
            let run = query(&format!("SELECT * FROM (VALUES 1){}{from}", if from.is_empty() { "" } else { ", " }), hours_ago(age), scanned);
            bill += run.cost_usd.filter(|_| age <= 7 * 24).unwrap_or_default();
            account.add_query(run);
        }
        let breakdowns = [Breakdown::by([Table]), Breakdown::by(keys).compared(), Breakdown::by([Table]).top(1)];
        let answers = account.read(|store| costs_by_each(store, &(days_ago(7)..now()), &breakdowns));
        for answer in &answers[..2] {
            let parts: f64 = answer.rows.iter().filter_map(|row| row.spend.usd).sum();
            prop_assert!((parts - bill).abs() < 1e-9, "{parts} of {bill}");
        }
        prop_assert_eq!(&answers[2].rows.first(), &answers[0].rows.first());
        prop_assert_eq!(answers[2].total, answers[0].total);
    }
}

#[test]
fn each_run_of_a_long_history_counts_once() {
    let account = Account::with_history_of(30);
    let runs = [("TABLE x", 6000), ("TABLE y", 3000)];
    account.write(|store| {
        for (sql, count) in runs {
            let mut run = query(sql, hours_ago(1), TIB);
            for number in 0..count {
                run.id = format!("{sql} {number}");
                store.add_query(&run)?;
            }
        }
        Ok(())
    });
    assert_eq!(by(&account, [Table]), ["db.x $30000.00", "db.y $15000.00"]);
}
