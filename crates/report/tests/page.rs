//! What the page says of a store, and how large it gets.

use std::sync::Arc;

use athena_agent_model::{
    DEFAULT_CATALOG, Lineage, LineageSource, Metrics, Object, Principal, Query, QueryDetails,
    QueryStatus, StatementSummary, Table, TableName, Tag, Time, Upstream,
};
use athena_agent_report::Report;
use athena_agent_store::{
    CollectionTimes, Cycle, EncodedTable, Error, HistoryWindow, LineageRecord, Measurement,
    OpenFiles, Store, Transaction,
};
use chrono::TimeDelta;
use itertools::Itertools;
use serde_json::{Value, json};

type Outcome = Result<(), Error>;

/// Noon on Monday, 2 March 2026, less this many days.
fn days_ago(days: i64) -> Time {
    Time::from_timestamp(1_772_452_800, 0).unwrap() - TimeDelta::days(days)
}

fn name(table: &str) -> TableName {
    TableName::new(DEFAULT_CATALOG, "db", table)
}

/// A store whose history is complete for `days`.
fn store(days: i64, fill: impl FnOnce(&mut Transaction<'_>) -> Outcome) -> Arc<Store> {
    let store = Store::temporary(&OpenFiles::default()).unwrap();
    let window = HistoryWindow {
        floor: days_ago(days),
        frontier: days_ago(0),
        ..HistoryWindow::default()
    };
    let written = store.blocking_write(|store| {
        store.set_history_window("primary", Some(&window))?;
        store.update_singleton(|times: &mut CollectionTimes| {
            times.began.insert(Cycle::QueryLogs, days_ago(0))
        })?;
        fill(store)
    });
    written.unwrap();
    store
}

fn add_table(store: &mut Transaction<'_>, name: &TableName) -> Outcome {
    let table = Table {
        name: name.clone(),
        object: Object {
            tags: vec![Tag::new("format", "iceberg")],
            ..Object::default()
        },
        columns: Vec::new(),
        sql: None,
        constraints: Vec::new(),
    };
    let encoded = EncodedTable::new(&table, None, None).unwrap();
    store
        .put_table(
            &table,
            &encoded,
            days_ago(99),
            days_ago(99),
            &Default::default(),
        )
        .map(drop)
}

fn measure(store: &mut Transaction<'_>, name: &TableName, rows: u64, at: Time) -> Outcome {
    let measurement = Measurement {
        metrics: Metrics {
            row_count: Some(rows),
            size_bytes: Some(rows * 100),
            updated_at: Some(at),
            file_count: Some(400),
        },
        ..Measurement::default()
    };
    store.put_measurement(name, &measurement, at)
}

fn run(
    store: &mut Transaction<'_>,
    table: &TableName,
    role: &str,
    at: Time,
    usd: Option<f64>,
) -> Outcome {
    let query = Query {
        id: format!("{table} {role} {at}"),
        workgroup: "primary".to_owned(),
        started_at: at,
        finished_at: at,
        status: QueryStatus::Success,
        scanned_bytes: 1 << 30,
        cost_usd: usd,
        principal: Principal {
            role: Some(role.to_owned()),
            user: None,
        },
        sql: format!("SELECT * FROM {table}"),
        statement: StatementSummary {
            inputs: vec![table.clone()],
            has_complete_lineage: true,
            ..StatementSummary::default()
        },
        details: QueryDetails::default(),
    };
    store.add_query(&query).map(drop)
}

fn page(store: &Store) -> String {
    let month = days_ago(30)..days_ago(0);
    let report = store.blocking_read(|store| Report::read(store, "lake", &month));
    let mut page = Vec::new();
    report.unwrap().write_html(&mut page).unwrap();
    String::from_utf8(page).unwrap()
}

/// The words that a reader sees, one space apart.
fn words(page: &str) -> String {
    let main = &page[page.find("<main>").unwrap()..page.find("</main>").unwrap()];
    let texts = main.split(['<', '>']).step_by(2);
    texts.flat_map(str::split_whitespace).join(" ")
}

fn data(page: &str) -> Value {
    let (_, rest) = page.split_once(r#"type="application/json">"#).unwrap();
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

#[track_caller]
fn assert_says(words: &str, wanted: &str) {
    assert!(words.contains(wanted), "no `{wanted}` in: {words}");
}

/// The role `etl` spends $2 a day for 30 days, and `bi` spends `usd` a day in the last 14.
fn month_with_new_spend(history_days: i64, usd: f64) -> String {
    let store = store(history_days, |store| {
        for day in 0..30 {
            let at = days_ago(day) - TimeDelta::hours(1);
            run(store, &name("orders"), "etl", at, Some(2.0))?;
            if day < 14 {
                run(store, &name("clicks"), "bi", at, Some(usd))?;
            }
        }
        Ok(())
    });
    words(&page(&store))
}

#[test]
fn a_rise_is_measured_over_whole_weeks_and_traced_to_its_cause() {
    let words = month_with_new_spend(30, 3.0);
    assert_says(&words, "Spend rose 150% in the last 14 days");
    assert_says(
        &words,
        "Queries cost $70.00, against $28.00 in the 14 days before. The role bi added $42.00.",
    );
    assert_says(&words, "Spend in 30 days $102 44 queries");
    assert_says(&words, "Mon 2 Mar db.clicks $3.00 2 2.0 GiB $5.00");
    assert_says(&words, "Roles etl $60.00 30 queries bi $42.00 14 queries");
}

#[test]
fn a_small_rise_has_no_culprit() {
    let words = month_with_new_spend(30, 0.01);
    assert_says(&words, "Spend held steady");
    assert!(!words.contains("What drove"));
}

#[test]
fn a_short_history_is_not_taken_for_a_rise_or_for_a_month() {
    assert_says(
        &month_with_new_spend(1, 3.0),
        "2 queries in 24 hours, for $5.00",
    );
}

#[test]
fn a_store_that_has_read_nothing_says_so() {
    let store = Store::temporary(&OpenFiles::default()).unwrap();
    assert_says(&words(&page(&store)), "history has not been read in full");
}

#[test]
fn reserved_capacity_is_not_shown_as_free() {
    let store = store(30, |store| {
        run(store, &name("orders"), "etl", days_ago(1), None)
    });
    assert_says(&words(&page(&store)), "Spend in 30 days no price 1 query");
}

#[test]
fn volume_follows_past_numbers_and_is_blank_before_the_first() {
    let store = store(30, |store| {
        add_table(store, &name("orders"))?;
        for (days, rows) in [(10, 100), (5, 450), (2, 200)] {
            measure(store, &name("orders"), rows, days_ago(days))?;
        }
        Ok(())
    });
    let levels = format!("{:>30}", "00000zzzaa");
    let volume = &data(&page(&store))["tables"][0]["volume"];
    assert_eq!(*volume, json!({"low": 100, "high": 450, "levels": levels}));
}

/// The limit is 10 MB for 10,000 tables. A tenth of that keeps the test quick, and only the tables grow
/// with the account. Each has a long name, a history, a cost, a finding or a reader, and dense lineage.
#[test]
fn a_thousand_tables_add_under_a_megabyte() {
    let mut random = fastrand::Rng::with_seed(1);
    let table = |number: usize| name(&format!("{}_{number}", "a_long_name_".repeat(5)));
    let full = store(30, |store| {
        for number in 0..1000 {
            add_table(store, &table(number))?;
            for days in [40, 3] {
                measure(store, &table(number), random.u64(..1 << 40), days_ago(days))?;
            }
            if number % 2 == 0 {
                run(
                    store,
                    &table(number),
                    "etl",
                    days_ago(1),
                    Some(random.f64() * 100.0),
                )?;
            }
            let upstreams = (0..random.usize(1..8)).map(|_| Upstream {
                table: table(random.usize(..1000)),
                columns: Default::default(),
            });
            let record = LineageRecord {
                source: LineageSource::History,
                views: Default::default(),
                lineage: Lineage {
                    downstream: table(number),
                    upstreams: upstreams.unique_by(|edge| edge.table.clone()).collect(),
                },
                changed_at: days_ago(1),
            };
            store.put_lineage(&record, None)?;
        }
        Ok(())
    });
    let page = page(&full);
    let data = data(&page);
    assert_eq!(data["listed"], 1000);
    assert!(data["layouts"].as_array().unwrap().len() > 100);
    assert_says(&words(&page), "There is no room for 475 more");
    // The margin is for the rest of the page, and for one more digit in each table's place.
    let bytes = data.to_string().len();
    assert!(bytes < 900_000, "{bytes}");
    assert!(page.len() - bytes < 100_000, "{}", page.len() - bytes);
}
