//! The graph around a table or column, and finding a table by its name.

use athena_agent_insights::{LineageGraph, tables_called};
use athena_agent_model::TableName;
use itertools::Itertools;

use crate::account::{Account, name, table};

fn pipeline() -> Account {
    let account = Account::with_history_of(1);
    account.add_job("CREATE TABLE orders AS SELECT raw.id, raw.price * fx.rate total FROM raw, fx");
    account.add_job("CREATE TABLE sibling AS SELECT id FROM raw");
    account.add_view(
        "deals",
        "SELECT o.total amount, u.name FROM orders o, users u",
    );
    account.add_view("best", "SELECT amount, name FROM deals");
    account.add_view("ids", "SELECT id FROM orders");
    account
}

fn edges(graph: &LineageGraph) -> Vec<String> {
    let edges = graph
        .edges()
        .map(|edge| format!("{}>{}", edge.upstream.table(), edge.downstream.table()));
    edges.sorted().collect()
}

#[test]
fn around_a_table_is_what_feeds_it_and_what_it_feeds() {
    let account = pipeline();
    let around = account.read(|store| LineageGraph::around(store, &name("orders"), None));
    assert_eq!(
        edges(&around),
        [
            "deals>best",
            "fx>orders",
            "orders>deals",
            "orders>ids",
            "raw>orders"
        ]
    );
    assert_eq!(
        account
            .read(|store| LineageGraph::whole(store, None))
            .edges()
            .count(),
        7
    );
}

#[test]
fn around_a_column_is_only_its_own_flows() {
    let graph =
        pipeline().read(|store| LineageGraph::around_column(store, &name("orders"), "Total", None));
    let flows = graph.edges().flat_map(|edge| {
        let table = edge.upstream.table();
        edge.columns
            .iter()
            .map(move |flow| format!("{table}.{}>{}", flow.upstream, flow.downstream))
    });
    assert_eq!(
        flows.sorted().collect_vec(),
        [
            "deals.amount>amount",
            "fx.rate>total",
            "orders.total>amount",
            "raw.price>total"
        ]
    );
}

#[test]
fn a_cycle_ends() {
    let account = Account::with_history_of(1);
    account.add_job("CREATE TABLE x AS SELECT a FROM y");
    account.add_job("CREATE TABLE y AS SELECT a FROM x");
    assert_eq!(
        edges(&account.read(|store| LineageGraph::around(store, &name("x"), None))),
        ["x>y", "y>x"]
    );
    assert_eq!(
        edges(&account.read(|store| LineageGraph::around_column(store, &name("x"), "a", None))),
        ["x>y", "y>x"]
    );
}

#[test]
fn a_write_into_what_is_now_a_view_is_left_out() {
    let account = Account::with_history_of(1);
    account.add_view("report", "SELECT a FROM new");
    account.add_job("CREATE TABLE report AS SELECT a FROM old");
    assert_eq!(
        edges(&account.read(|store| LineageGraph::whole(store, None))),
        ["new>report"]
    );
}

#[test]
fn a_table_is_found_by_any_end_of_its_name() {
    let account = Account::with_history_of(1);
    account.add(&table("orders"));
    account.add(&table("old_orders"));
    let mut elsewhere = table("orders");
    elsewhere.name = TableName::new("other", "db", "orders");
    account.add(&elsewhere);
    let found = |text| {
        account
            .read(|store| tables_called(store, text))
            .iter()
            .join(" ")
    };
    assert_eq!(found("ORDERS"), "db.orders other.db.orders");
    assert_eq!(found("db.orders"), "db.orders");
    assert_eq!(found("other.db.orders"), "other.db.orders");
    assert_eq!(found("b.orders"), "");
}
