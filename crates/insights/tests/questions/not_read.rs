//! The finding on which people drop tables.

use athena_agent_insights::FindingKind::NotRead;
use athena_agent_model::{
    ChangeKind, DatabaseName, Lineage, LineageSource, Policy, QueryStatus, Rule,
};
use athena_agent_store::{CatalogStatus, HistoryStatus, Settings};

use crate::account::{Account, GIB, TIB, days_ago, name, query, table, with_tag};

fn with_tables(days: i64, tables: &[&str]) -> Account {
    let account = Account::with_history_of(days);
    tables
        .iter()
        .for_each(|called| account.add_sized(called, TIB));
    account
}

#[track_caller]
fn assert_unchecked(account: &Account, cause: &str) {
    let findings = account.findings();
    assert_eq!(findings.found, []);
    assert!(
        findings.unchecked[0].reason.contains(cause),
        "{:?}",
        findings.unchecked
    );
}

#[test]
fn it_takes_thirty_days_of_complete_history() {
    assert_unchecked(&with_tables(29, &["t"]), "the store has 29 days");
    let found = with_tables(30, &["t"]).found(NotRead);
    assert_eq!(
        found[0].evidence,
        "no Athena query read it in 30 days, though other engines may; it holds 1.0 TiB"
    );
    assert_eq!(found[0].monthly_usd, Some(1024.0 * 0.023));
    assert_eq!(
        found[0].fix.statement.as_deref(),
        Some("DROP TABLE `db`.`t`")
    );
}

#[test]
fn any_read_counts_and_a_write_does_not() {
    let account = with_tables(
        60,
        &[
            "last_month",
            "tried",
            "behind_views",
            "written",
            "unused_view_only",
            "model",
            "un-parsed",
        ],
    );
    account.run("SELECT * FROM last_month", days_ago(29), GIB);
    let mut failed = query("SELECT oops FROM tried", days_ago(1), 0);
    failed.status = QueryStatus::Failed;
    account.add_query(failed);
    account.add_view("inner_view", "SELECT * FROM behind_views");
    account.add_view("outer_view", "SELECT * FROM inner_view");
    account.run(
        "INSERT INTO written SELECT * FROM outer_view",
        days_ago(1),
        GIB,
    );
    account.add_view("unused", "SELECT * FROM unused_view_only");
    account.run(
        "CREATE OR REPLACE VIEW unused AS SELECT * FROM unused_view_only",
        days_ago(1),
        0,
    );
    account.run("SELECT * FROM model__dbt_tmp", days_ago(1), GIB);
    account.run(r#"SELECT FROM FROM "un-parsed" ~~"#, days_ago(1), GIB);
    assert_eq!(
        account.tables_with(NotRead),
        ["unused_view_only", "written"]
    );
}

#[test]
fn a_read_counts_through_a_view_as_it_once_was_or_that_cannot_be_parsed() {
    let account = with_tables(
        40,
        &[
            "before_edit",
            "after_edit",
            "behind_dropped",
            "behind_made",
            "behind_odd",
            "unread",
        ],
    );
    account.add_view("edited", "SELECT * FROM before_edit");
    account.add_view("edited", "SELECT * FROM after_edit");
    account.add_view("dropped", "SELECT * FROM behind_dropped");
    account.write(|store| store.remove_table(&name("dropped")));
    let withdrawn = Lineage {
        downstream: name("dropped"),
        upstreams: Vec::new(),
    };
    account.add_edges(LineageSource::Views, withdrawn);
    account.run(
        "CREATE VIEW made AS SELECT * FROM behind_made",
        days_ago(9),
        0,
    );
    account.run("DROP VIEW made", days_ago(7), 0);
    account.add_view("odd", "SELECT FROM FROM behind_odd ~~");
    account.run("SELECT * FROM edited, dropped, made, odd", days_ago(8), GIB);
    assert_eq!(account.tables_with(NotRead), ["unread"]);
}

#[test]
fn a_young_table_a_link_and_a_table_whose_files_others_read_are_spared() {
    let account = with_tables(40, &["read", "link", "target", "remade"]);
    account.add_at(&table("young"), None, days_ago(29));
    account.add_at(&table("old_enough"), None, days_ago(30));
    account.add_change("remade", ChangeKind::TableCreated, None, days_ago(3));
    for (called, location) in [
        ("same", "s3://lake/read/"),
        ("within", "s3://lake/read/x"),
        ("around", "s3://lake"),
        ("beside", "s3://lake/rea"),
    ] {
        account.add(&with_tag(table(called), "location", location));
    }
    account.write(|store| store.set_table_link(&name("link"), Some(&name("elsewhere"))));
    let linked = DatabaseName::new("awsdatacatalog", "linked");
    account.write(|store| store.set_database_link(&linked, Some(name("target").parent())));
    account.run("SELECT * FROM read, linked.target", days_ago(1), GIB);
    assert_eq!(account.tables_with(NotRead), ["beside", "old_enough"]);
}

#[test]
fn a_query_whose_tables_are_unknown_starts_the_thirty_days_again() {
    let account = with_tables(60, &["t"]);
    account.run("EXECUTE report", days_ago(31), GIB);
    assert_eq!(account.tables_with(NotRead), ["t"]);
    account.run("EXECUTE report", days_ago(29), GIB);
    assert_unchecked(&account, "a query at 2026-02-01 12:00 UTC");

    let account = with_tables(60, &["t"]);
    account.run("SELECT * FROM never_seen", days_ago(3), GIB);
    account.run("DROP VIEW never_seen", days_ago(2), 0);
    assert_unchecked(&account, "2026-02-27 12:00 UTC read db.never_seen");
}

#[test]
fn a_stored_read_that_is_over_thirty_days_old_is_named_and_does_not_spare_the_table() {
    let account = with_tables(60, &["direct", "behind", "unparsed", "behind_odd", "tried"]);
    account.add_view("through", "SELECT * FROM behind");
    account.add_view("odd", "SELECT FROM FROM behind_odd ~~");
    let read_all = |days| {
        account.run("SELECT * FROM direct, through, odd", days_ago(days), GIB);
        account.run("SELECT FROM FROM unparsed ~~", days_ago(days), GIB);
        let mut failed = query("SELECT oops FROM tried", days_ago(days), 0);
        failed.status = QueryStatus::Failed;
        account.add_query(failed);
    };
    read_all(50);
    read_all(40);
    let found = account.found(NotRead);
    assert_eq!(found.len(), 5);
    for finding in found {
        assert_eq!(
            finding.evidence,
            "no Athena query read it in 40 days (the last was on 2026-01-21), though other engines may; it holds 1.0 TiB"
        );
    }
    read_all(29);
    assert_eq!(account.found(NotRead), []);
}

#[test]
fn a_read_of_a_name_that_may_have_been_a_view_starts_the_thirty_days_again() {
    let account = with_tables(60, &["t"]);
    account.run("SELECT * FROM vanished", days_ago(31), GIB);
    assert_eq!(account.tables_with(NotRead), ["t"]);
    account.run("DROP TABLE IF EXISTS vanished", days_ago(4), 0);
    account.run("SELECT count(*) FROM vanished", days_ago(3), 0);
    assert_unchecked(&account, "2026-02-27 12:00 UTC read db.vanished");

    let account = with_tables(60, &["t"]);
    account.add_view("outer_view", "SELECT * FROM vanished");
    account.run("SELECT * FROM outer_view", days_ago(3), GIB);
    assert_unchecked(&account, "read db.vanished");
}

#[test]
fn a_name_that_is_known_not_to_have_been_a_view_hides_no_read() {
    let account = with_tables(60, &["t"]);
    account.run("CREATE TABLE made AS SELECT 1 a", days_ago(4), 0);
    account.run("DROP TABLE dropped", days_ago(2), 0);
    account.run(
        "SELECT * FROM made, dropped, x__dbt_tmp, information_schema.tables, mysql.db.users",
        days_ago(3),
        GIB,
    );
    let mut failed = query("SELECT * FROM misspelt", days_ago(1), 0);
    failed.status = QueryStatus::Failed;
    account.add_query(failed);
    assert_eq!(account.tables_with(NotRead), ["t"]);
}

#[test]
fn a_view_that_was_replaced_before_the_first_listing_may_have_read_any_table() {
    let account = with_tables(60, &["old", "new", "unread"]);
    account.write(|store| {
        store.update_singleton(|status: &mut CatalogStatus| {
            status.first_listed_at = Some(days_ago(0))
        })
    });
    account.add_view_at("inner_view", "SELECT * FROM new", days_ago(2));
    account.add_view_at("report", "SELECT * FROM inner_view", days_ago(2));
    account.run("SELECT * FROM report", days_ago(1), GIB);
    assert_eq!(account.tables_with(NotRead), ["old", "unread"]);
    account.run("SELECT * FROM report", days_ago(5), GIB);
    assert_unchecked(&account, "2026-02-28 12:00 UTC read db.report");
    account.run("CREATE VIEW report AS SELECT * FROM old", days_ago(50), 0);
    assert_eq!(account.tables_with(NotRead), ["unread"]);
}

#[test]
fn it_is_not_applied_where_some_queries_are_out_of_sight() {
    let with_policy = |change: fn(&mut Policy)| {
        let account = with_tables(40, &["t"]);
        account.write(|store| {
            store.update_singleton(|settings: &mut Settings| {
                change(settings.policy.get_or_insert_default())
            })
        });
        account
    };
    let with_status = |change: fn(&mut HistoryStatus)| {
        let account = with_tables(40, &["t"]);
        account.write(|store| store.update_singleton(change));
        account
    };
    let exclude = |policy: &mut Policy| {
        policy.scope.exclude.push(Rule {
            table: "secret".parse().unwrap(),
            ..Rule::default()
        })
    };
    assert_unchecked(&with_policy(exclude), "`athena.scope`");
    assert_unchecked(
        &with_policy(|policy| policy.workgroups = vec!["primary".parse().unwrap()]),
        "`query_logs.workgroups`",
    );
    assert_unchecked(
        &with_status(|status| status.is_workgroup_list_partial = true),
        "ListWorkGroups",
    );
    assert_unchecked(
        &with_status(|status| _ = status.unreadable.insert("workgroup bi".to_owned())),
        "workgroup bi",
    );
    assert_unchecked(
        &with_status(|status| {
            _ = status
                .identity_center_workgroups
                .insert("people".to_owned())
        }),
        "workgroup people uses IAM Identity Center",
    );
}
