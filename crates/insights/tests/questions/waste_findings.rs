//! The findings about queries that cost more than they need to.

use athena_agent_insights::FindingKind::{FullScans, RepeatedQuery};
use athena_agent_model::{ChangeKind, ConstraintKind, QueryStatus, Reason, Time};
use athena_agent_store::{Cycle, Measurement};

use crate::account::{
    Account, GIB, TIB, days_ago, hours_ago, measurement, name, query, table, with_layout,
};

fn with_events(days: i64, size_bytes: u64, partitions: u64) -> Account {
    let account = Account::with_history_of(days);
    let events = with_layout(table("events"), ConstraintKind::PartitionBy, "dt");
    account.add_measured(&events, &measurement(size_bytes, partitions, partitions));
    account
}

fn run_daily(account: &Account, sql: &str, runs: i64, scanned_bytes: u64) {
    (1..=runs).for_each(|day| account.run(sql, days_ago(day), scanned_bytes));
}

#[test]
fn full_scans_need_a_large_table_that_is_read_whole_several_times() {
    for (size, partitions, runs, scanned, is_found) in [
        (GIB, 4, 3, GIB / 5 * 4 + 4, true),
        (GIB, 4, 3, GIB / 5 * 4, false),
        (GIB, 4, 2, GIB, false),
        (GIB, 3, 3, GIB, false),
        (GIB - 1, 4, 3, GIB, false),
    ] {
        let account = with_events(30, size, partitions);
        run_daily(&account, "SELECT * FROM events WHERE a = 1", runs, scanned);
        assert_eq!(
            account.found(FullScans).len(),
            usize::from(is_found),
            "{size} {partitions} {runs} {scanned}"
        );
    }
}

#[test]
fn a_table_that_waits_for_its_next_listing_is_judged_by_its_last_size() {
    for (reason, found) in [(Reason::ListingPending, 1), (Reason::Unavailable, 0)] {
        let account = with_events(30, TIB, 100);
        run_daily(&account, "SELECT * FROM events", 3, TIB);
        let waiting = Measurement {
            health: measurement(TIB, 100, 100).health,
            ..Measurement::absent(reason)
        };
        account.write(|store| store.put_measurement(&name("events"), &waiting, hours_ago(-1)));
        assert_eq!(account.found(FullScans).len(), found, "{reason:?}");
    }
}

#[test]
fn a_query_that_may_prune_is_no_full_scan() {
    let account = with_events(30, TIB, 100);
    account.add_sized("huge", 9 * TIB);
    account.add_view("recent", "SELECT * FROM events WHERE dt > '2026'");
    account.add_view("renamed", "SELECT dt AS day FROM events");
    for sql in [
        "SELECT * FROM events WHERE dt > '2000'",
        "SELECT * FROM events e JOIN days d ON e.dt = d.day",
        "SELECT * FROM (SELECT dt AS day FROM events) WHERE day > '2026'",
        r#"SELECT * FROM events WHERE "$path" LIKE '%2026%'"#,
        "SELECT * FROM recent",
        "SELECT * FROM renamed WHERE day > '2026'",
        "SELECT * FROM events, huge",
        "SELECT * FROM events, unmeasured",
        "OPTIMIZE events REWRITE DATA USING BIN_PACK",
    ] {
        run_daily(&account, sql, 3, TIB);
        assert!(account.found(FullScans).is_empty(), "{sql}");
    }
    account.add_view("plain", "SELECT * FROM events");
    run_daily(&account, "SELECT * FROM plain", 3, TIB);
    assert_eq!(account.tables_with(FullScans), ["events"]);
}

#[test]
fn full_scans_that_stopped_or_met_other_partitions_are_not_told() {
    let stopped = with_events(30, TIB, 100);
    (8..20).for_each(|day| stopped.run("SELECT * FROM events", days_ago(day), TIB));
    assert!(stopped.found(FullScans).is_empty());

    let repartitioned = with_events(30, TIB, 100);
    run_daily(&repartitioned, "SELECT * FROM events", 9, TIB);
    repartitioned.add_change(
        "events",
        ChangeKind::PartitioningChanged,
        None,
        hours_ago(60),
    );
    assert!(repartitioned.found(FullScans).is_empty());
}

#[test]
fn a_monthly_cost_takes_a_week_of_history() {
    for (days, monthly_usd) in [(6, None), (10, Some(75.0)), (44, Some(25.0))] {
        let account = with_events(days, TIB, 100);
        run_daily(&account, "SELECT * FROM events", 5, TIB);
        assert_eq!(
            account.found(FullScans)[0].monthly_usd,
            monthly_usd,
            "{days}"
        );
    }
}

#[test]
fn a_repeated_query_needs_five_repeats_and_a_dollar() {
    for (runs, scanned, is_found) in [(6, TIB / 24, true), (5, TIB, false), (6, TIB / 26, false)] {
        let account = with_events(30, TIB, 1);
        run_daily(
            &account,
            "SELECT a FROM events WHERE b = 'secret'",
            runs,
            scanned,
        );
        assert_eq!(
            account.found(RepeatedQuery).len(),
            usize::from(is_found),
            "{runs} {scanned}"
        );
    }
    let account = with_events(30, TIB, 1);
    run_daily(&account, "SELECT a FROM events WHERE b = 'secret'", 6, TIB);
    let found = &account.found(RepeatedQuery)[0];
    assert_eq!(
        found.evidence,
        "5 runs in 30 days repeated an earlier one over unchanged tables, for $25.00: SELECT a FROM events WHERE b = ?"
    );
    assert_eq!(found.monthly_usd, Some(25.0));
}

#[test]
fn a_query_that_may_give_another_result_is_no_repeat() {
    let account = with_events(30, TIB, 1);
    account.add_view("today", "SELECT * FROM events WHERE b = current_date");
    account.add_view_at("edited", "SELECT * FROM events", hours_ago(30));
    for sql in [
        "SELECT * FROM events WHERE b > now()",
        "SELECT * FROM today",
        "SELECT * FROM edited",
        "SELECT * FROM events, unmeasured",
        "INSERT INTO copy SELECT * FROM events",
    ] {
        run_daily(&account, sql, 9, TIB);
    }
    for day in 1..9 {
        account.run(
            &format!("SELECT * FROM events WHERE b = {day}"),
            days_ago(day),
            TIB,
        );
        let mut cancelled = query("SELECT b FROM events", days_ago(day), TIB);
        cancelled.status = QueryStatus::Canceled;
        account.add_query(cancelled);
    }
    assert_eq!(account.found(RepeatedQuery), []);
}

/// A metrics cycle that finds the table in this state.
fn measure(account: &Account, at: Time, size_bytes: u64, updated_at: Time) {
    let mut numbers = measurement(size_bytes, 1, 1);
    numbers.metrics.updated_at = Some(updated_at);
    account.write(|store| store.put_measurement(&name("t"), &numbers, at));
    account.collected(Cycle::Metrics, at);
}

fn repeats_found(measurements: &[(i64, u64, i64)]) -> Vec<Option<f64>> {
    let account = Account::with_history_of(30);
    account.collected(Cycle::Metrics, days_ago(30));
    account.add(&table("t"));
    for &(at, size, updated_at) in measurements {
        measure(&account, hours_ago(at), size, hours_ago(updated_at));
    }
    (1..=10).for_each(|step| account.run("SELECT a FROM t", hours_ago(10 * step), TIB));
    account
        .found(RepeatedQuery)
        .iter()
        .map(|finding| finding.monthly_usd)
        .collect()
}

#[test]
fn only_runs_between_which_the_table_is_known_not_to_have_changed_are_repeats() {
    assert_eq!(repeats_found(&[(0, 1, 200)]), [Some(45.0)]);
    // It changed once, between two cycles.
    assert_eq!(
        repeats_found(&[(150, 1, 200), (56, 1, 200), (54, 2, 55), (0, 2, 55)]),
        [Some(40.0)]
    );
    // Nobody looked between the first cycle and its last change, so it may have changed all along.
    assert_eq!(repeats_found(&[(150, 1, 200), (0, 2, 5)]), []);
    // Files were deleted at some time, which left its time as it was.
    assert_eq!(repeats_found(&[(150, 2, 200), (0, 1, 200)]), []);
    // Nobody has looked since.
    assert_eq!(repeats_found(&[(95, 1, 200)]), []);
}
