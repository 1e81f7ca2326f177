//! A fake account, a fake destination, and an agent that joins them.

mod agent;
mod destination;
mod source;
mod world;

use std::collections::BTreeSet;

use athena_agent_model::{DEFAULT_CATALOG, DatabaseName, Rule, TableName};
use chrono::TimeDelta;

pub use agent::{Agent, Outcome};
pub use destination::{FakeDestination, Health, RefusingFeeds};
pub use world::{Call, PAGE_SIZE, World};

pub const MINUTE: TimeDelta = TimeDelta::minutes(1);
pub const HOUR: TimeDelta = TimeDelta::hours(1);
pub const DAY: TimeDelta = TimeDelta::days(1);

pub fn database(name: &str) -> DatabaseName {
    DatabaseName::new(DEFAULT_CATALOG, name)
}

/// Reads `DATABASE.TABLE`.
pub fn table(name: &str) -> TableName {
    let (database, table) = name.split_once('.').unwrap();
    TableName::new(DEFAULT_CATALOG, database, table)
}

/// Reads `DATABASE.TABLE`, where either part may be a pattern.
pub fn rule(text: &str) -> Rule {
    let (database, table) = text.split_once('.').unwrap();
    Rule {
        schema: database.parse().unwrap(),
        table: table.parse().unwrap(),
        ..Rule::default()
    }
}

pub fn sorted(items: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    let mut items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.sort();
    items
}

pub fn distinct(items: impl IntoIterator<Item = String>) -> Vec<String> {
    BTreeSet::from_iter(items).into_iter().collect()
}

/// Lets a daemon work for this long.
pub async fn wait(time: TimeDelta) {
    tokio::time::sleep(time.to_std().unwrap()).await;
}
