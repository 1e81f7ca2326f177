//! The findings about definitions.

use athena_agent_insights::FindingKind::{BrokenView, TableVersions};
use athena_agent_model::{ChangeKind, Time};
use athena_agent_store::{KnownTable, ListingState, Lookup, VersionCount, VersionCounts, digest};

use crate::account::{Account, days_ago, name, now, table};

fn set_listing_state(account: &Account, called: &str, listing_state: ListingState) {
    account.add(&table(called));
    account.write(|store| {
        store.set_listed(
            store.listed_table(&name(called))?.unwrap().id,
            &listing_state,
        )
    });
}

/// The id of its latest version is 90,000, whatever the count.
fn add_counted_at(account: &Account, called: &str, versions: u64, at: Time) {
    let latest_id = 90_000;
    let listing_state = ListingState {
        version: Some(latest_id),
        ..ListingState::default()
    };
    set_listing_state(account, called, listing_state);
    let count = VersionCount {
        versions,
        latest_id,
        at,
    };
    account.write(|store| {
        store.update_singleton(|counts: &mut VersionCounts| {
            counts.counted.insert(digest(&name(called)), count)
        })
    });
}

fn add_versioned(account: &Account, called: &str, versions: u64) {
    add_counted_at(account, called, versions, now());
}

#[test]
fn a_table_is_near_its_quota_of_versions_unless_it_has_passed_it() {
    let account = Account::with_history_of(1);
    for (called, version) in [
        ("below", 79_999),
        ("near", 80_000),
        ("full", 100_000),
        ("raised", 100_100),
        ("pruned", 3),
    ] {
        add_versioned(&account, called, version);
    }
    add_counted_at(&account, "counted_long_ago", 90_000, days_ago(4));
    assert_eq!(account.tables_with(TableVersions), ["full", "near"]);
}

#[test]
fn an_account_near_its_quota_names_the_tables_with_the_most_versions() {
    let account = Account::with_history_of(1);
    (0..10).for_each(|index| add_versioned(&account, &format!("t{index}"), 79_000));
    add_versioned(&account, "small", 9_999);
    assert!(account.tables_with(TableVersions).is_empty());
    add_versioned(&account, "tiny", 1);
    let named = account.tables_with(TableVersions);
    assert_eq!(
        named,
        (0..10).map(|index| format!("t{index}")).collect::<Vec<_>>()
    );
}

#[test]
fn a_view_is_broken_only_once_glue_confirms_that_its_table_is_gone() {
    let account = Account::with_history_of(1);
    for (input, answer) in [("missing", Lookup::Missing), ("hidden", Lookup::Refused)] {
        account.write(|store| {
            store.put_lookup(
                &name(input),
                &KnownTable {
                    answer,
                    as_of: now(),
                },
            )
        });
    }
    account.add_change("dropped", ChangeKind::TableDropped, None, days_ago(1));
    account.add_change("remade", ChangeKind::TableDropped, None, days_ago(2));
    account.add_change("remade", ChangeKind::TableCreated, None, days_ago(1));
    for input in ["missing", "hidden", "dropped", "remade", "unlisted"] {
        account.add_view(&format!("on_{input}"), &format!("SELECT a FROM {input}"));
    }
    assert_eq!(
        account.tables_with(BrokenView),
        ["on_dropped", "on_missing"]
    );
    assert_eq!(
        account.found(BrokenView)[0].evidence,
        "it reads the table db.dropped, which is gone"
    );
}

#[test]
fn a_view_that_selects_an_absent_column_is_broken() {
    let account = Account::with_history_of(1);
    account.add(&table("t"));
    account.add(&table("u"));
    let degraded = ListingState {
        is_degraded: true,
        ..ListingState::default()
    };
    set_listing_state(&account, "degraded", degraded);
    for (called, sql) in [
        ("broken", "SELECT a, discount + 1 AS d FROM t"),
        ("broken_join", "SELECT t.discount FROM t JOIN u USING (a)"),
        (
            "alias",
            "SELECT discount FROM (SELECT a AS discount FROM t)",
        ),
        ("field", "SELECT a.discount FROM t"),
        (
            "lambda",
            "SELECT transform(a, discount -> discount + 1) x FROM t",
        ),
        (
            "unnested",
            "SELECT discount FROM t CROSS JOIN UNNEST(a) AS x (discount)",
        ),
        (
            "keywords",
            r#"SELECT current_date d, current_user u, current_catalog c, localtime l, "$path" p, date_diff('day', a, b) n FROM t"#,
        ),
        ("star", "SELECT * FROM t"),
        ("unsure", "SELECT discount FROM degraded"),
    ] {
        account.add_view(called, sql);
    }
    assert_eq!(account.tables_with(BrokenView), ["broken", "broken_join"]);
    assert_eq!(
        account.found(BrokenView)[0].evidence,
        "it reads the column db.t.discount, which is gone"
    );
}

#[test]
fn a_view_that_filters_by_a_dropped_column_is_broken() {
    let account = Account::with_history_of(1);
    account.add(&table("t"));
    account.add(&table("u"));
    account.add_change(
        "t",
        ChangeKind::ColumnDropped,
        Some("discount"),
        days_ago(2),
    );
    account.add_change("t", ChangeKind::ColumnDropped, Some("b"), days_ago(2));
    for (called, sql) in [
        ("filter", "SELECT a FROM t WHERE discount > 0"),
        ("join", "SELECT discount FROM t JOIN u USING (a)"),
        ("added_again", "SELECT a FROM t WHERE b > 0"),
        (
            "alias",
            "SELECT * FROM (SELECT a AS discount FROM t) WHERE discount > 0",
        ),
        (
            "bare_alias",
            "SELECT * FROM (SELECT a discount FROM t) WHERE discount > 0",
        ),
        ("field", "SELECT b FROM t WHERE a.discount > 0"),
        ("string", "SELECT a FROM t WHERE b = 'discount'"),
        ("qualifier", "SELECT discount.a FROM t discount"),
    ] {
        account.add_view(called, sql);
    }
    assert_eq!(account.tables_with(BrokenView), ["filter", "join"]);
}
