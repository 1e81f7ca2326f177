//! The findings about a table's files and its rhythm.

use athena_agent_insights::FindingKind::{
    MissingLocation, Overdue, SmallFiles, SnapshotBloat, UnregisteredPartitions,
};
use athena_agent_model::{ConstraintKind, Reason, TableName, Time};
use athena_agent_store::{Cycle, Measurement};
use chrono::{Datelike, TimeDelta};

use crate::account::{
    Account, GIB, days_ago, hours_ago, measurement, name, now, table, with_layout, with_tag,
};

const MIB: u64 = 1 << 20;

#[test]
fn small_files_need_many_files_in_each_partition_that_are_small() {
    let account = Account::with_history_of(1);
    for (called, files, mean, partitions) in [
        ("at_each_threshold", 500, 8 * MIB - 1, 50),
        ("too_few", 499, 1, 1),
        ("large_enough", 500, 8 * MIB, 1),
        ("few_in_each_partition", 500, 1, 51),
        ("partitions_unknown", 500, 1, 0),
        ("orders__dbt_tmp", 500, 1, 1),
    ] {
        account.add_measured(
            &table(called),
            &measurement(files * mean, files, partitions),
        );
    }
    let crumbs = measurement(5000, 5000, 1);
    account.add_measured(
        &with_layout(table("bucketed"), ConstraintKind::ClusterBy, "a"),
        &crumbs,
    );
    let mut managed = table("managed");
    managed.name = TableName::new("s3tablescatalog/bucket", "db", "managed");
    account.add_measured(&managed, &crumbs);
    account.add_measured(&table("hidden"), &crumbs);
    account.write(|store| store.mark_missing(&name("hidden"), now()));

    assert_eq!(account.tables_with(SmallFiles), ["at_each_threshold"]);
    assert_eq!(
        account.found(SmallFiles)[0].evidence,
        "500 files of 8.0 MiB on average in 50 partitions"
    );
}

#[test]
fn delete_files_and_snapshots_call_for_upkeep() {
    let account = Account::with_history_of(1);
    for (called, files, delete_files, snapshots) in [
        ("deletes", 1000, 100, 499),
        ("few_deletes", 10, 99, 0),
        ("few_for_its_size", 1001, 100, 0),
        ("a\"; DROP", 1, 0, 500),
    ] {
        let mut numbers = measurement(files * GIB, files, 1);
        numbers.health.delete_files = delete_files;
        numbers.health.snapshots = snapshots;
        account.add_measured(&with_tag(table(called), "format", "iceberg"), &numbers);
    }
    let statements = |kind| {
        account
            .found(kind)
            .into_iter()
            .filter_map(|finding| finding.fix.statement)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        statements(SmallFiles),
        ["OPTIMIZE db.deletes REWRITE DATA USING BIN_PACK"]
    );
    assert_eq!(statements(SnapshotBloat), [r#"VACUUM db."a""; drop""#]);
}

#[test]
fn only_a_location_that_is_not_found_is_missing() {
    let account = Account::with_history_of(1);
    account.add_measured(
        &table("gone"),
        &Measurement::absent(Reason::MissingLocation),
    );
    account.add_measured(&table("denied"), &Measurement::absent(Reason::Denied));
    account.add_measured(&table("empty"), &measurement(0, 0, 0));
    let mut emptied = measurement(GIB, 1, 1);
    emptied.health.emptied_partitions = 1;
    account.add_measured(&table("emptied"), &emptied);
    assert_eq!(account.tables_with(MissingLocation), ["emptied", "gone"]);
}

#[test]
fn unregistered_partitions_come_with_the_statement_that_registers_them() {
    let account = Account::with_history_of(1);
    let mut numbers = measurement(GIB, 1, 1);
    account.add_measured(&table("whole"), &numbers);
    numbers.health.unregistered_folders = 2;
    numbers.health.unregistered_bytes = GIB;
    account.add_measured(&table("a`b"), &numbers);
    let found = account.found(UnregisteredPartitions);
    assert_eq!(found.len(), 1);
    assert_eq!(
        found[0].fix.statement.as_deref(),
        Some("MSCK REPAIR TABLE `db`.`a``b`")
    );
}

fn add_changing(account: &Account, called: &str, times: impl IntoIterator<Item = Time>) {
    account.add(&table(called));
    let mut times: Vec<_> = times.into_iter().collect();
    times.sort();
    account.write(|store| {
        times.iter().try_for_each(|at| {
            let mut numbers = measurement(GIB, 1, 1);
            numbers.metrics.updated_at = Some(*at);
            store.put_measurement(&name(called), &numbers, *at + TimeDelta::minutes(1))
        })
    });
}

#[test]
fn a_steady_table_is_overdue_after_three_missed_beats() {
    let account = Account::with_history_of(1);
    let daily = |silent_hours: i64, beats: i64| {
        (0..beats).map(move |day| hours_ago(silent_hours + 24 * day))
    };
    add_changing(&account, "daily", daily(73, 9));
    add_changing(&account, "daily_and_late", daily(72, 9));
    add_changing(&account, "watched_too_briefly", daily(100, 8));
    add_changing(&account, "hourly", (4..200).map(hours_ago));
    add_changing(&account, "hourly_for_two_days", (30..78).map(hours_ago));
    add_changing(
        &account,
        "irregular",
        [90, 91, 93, 97, 104, 105, 116, 119, 133, 138].map(days_ago),
    );
    let steps = |at: Time| [at, at - TimeDelta::minutes(2), at - TimeDelta::minutes(9)];
    add_changing(&account, "daily_in_steps", daily(73, 9).flat_map(steps));
    assert_eq!(
        account.tables_with(Overdue),
        ["daily", "daily_in_steps", "hourly"]
    );
    assert_eq!(
        account.found(Overdue)[0].evidence,
        "it changed about every 24 hours (8 changes seen), and then not for 3 days, since 2026-02-27 11:00 UTC"
    );

    // Nobody has looked since, so they may have changed.
    account.collected(Cycle::Metrics, hours_ago(3));
    assert!(account.tables_with(Overdue).is_empty());
}

#[test]
fn a_table_that_rests_at_weekends_is_not_overdue_on_monday() {
    let account = Account::with_history_of(1);
    let on_weekdays = |since_hours| {
        (since_hours..600)
            .map(hours_ago)
            .filter(|at| at.weekday().number_from_monday() <= 5)
    };
    add_changing(&account, "since_friday", on_weekdays(60));
    add_changing(&account, "since_wednesday", on_weekdays(120));
    assert_eq!(account.tables_with(Overdue), ["since_wednesday"]);
}
