//! The period that the store can answer for, and the changes in it.

use athena_agent_insights::{Period, changes, coverage};
use athena_agent_model::{ChangeKind, Time};
use athena_agent_store::{HistoryCursor, HistoryStatus, Revision};

use crate::account::{Account, days_ago, hours_ago, name, now};

fn complete(account: &Account) -> Option<Period> {
    account.read(coverage).queries
}

fn cursor(reached: Time, until: Time) -> HistoryCursor {
    HistoryCursor {
        reached: Some(reached),
        until,
        ..HistoryCursor::default()
    }
}

#[test]
fn history_is_complete_as_far_back_as_every_workgroup_has_come() {
    let account = Account::with_history_of(40);
    assert_eq!(complete(&account), Some(days_ago(40)..now()));
    account.set_window("bi", 20, |_| {});
    assert_eq!(complete(&account), Some(days_ago(20)..now()));
    account.set_window("etl", 40, |window| {
        window.cursors.push(cursor(days_ago(3), days_ago(40)))
    });
    assert_eq!(complete(&account), Some(days_ago(3)..now()));
}

#[test]
fn a_pass_that_is_under_way_ends_the_period_where_it_will_stop() {
    let account = Account::with_history_of(40);
    account.set_window("bi", 40, |window| {
        window.cursors.push(cursor(now(), hours_ago(1)))
    });
    assert_eq!(complete(&account), Some(days_ago(40)..hours_ago(1)));
}

#[test]
fn a_workgroup_that_was_just_made_has_no_past_to_miss() {
    let account = Account::with_history_of(40);
    account.set_window("new", 1, |_| {});
    account.write(|store| {
        store.update_singleton(|status: &mut HistoryStatus| {
            status.new_workgroups.insert("new".to_owned())
        })
    });
    assert_eq!(complete(&account), Some(days_ago(40)..now()));
}

#[test]
fn deleted_queries_are_not_covered() {
    let account = Account::with_history_of(40);
    account.run("SELECT 1", days_ago(20), 0);
    let delivered = athena_agent_store::Delivered {
        queries: Revision::MAX,
        changes: Revision::MAX,
    };
    account.write(|store| store.prune(days_ago(7), days_ago(45), delivered));
    assert_eq!(complete(&account), Some(days_ago(7)..now()));
}

#[test]
fn a_comparison_is_cut_to_two_complete_periods() {
    let known = Account::with_history_of(20).read(coverage);
    assert_eq!(
        known.comparable_part(&(days_ago(7)..now())),
        Some(days_ago(7)..now())
    );
    assert_eq!(
        known.comparable_part(&(days_ago(30)..now())),
        Some(days_ago(10)..now())
    );
    assert_eq!(known.comparable_part(&(days_ago(30)..days_ago(25))), None);
}

#[test]
fn changes_are_filtered_before_they_are_counted_and_the_newest_is_first() {
    let account = Account::with_history_of(1);
    for (table, days) in [("a", 9), ("a", 3), ("b", 1), ("a", 2), ("a", 4)] {
        account.add_change(table, ChangeKind::RowsFell, None, days_ago(days));
    }
    let times = |limit| {
        let found =
            account.read(|store| changes(store, days_ago(5), |table| *table == name("a"), limit));
        found.iter().map(|change| change.at).collect::<Vec<_>>()
    };
    assert_eq!(times(2), [days_ago(2), days_ago(3)]);
    assert_eq!(times(9), [days_ago(2), days_ago(3), days_ago(4)]);
}
