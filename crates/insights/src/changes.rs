//! What changed in the catalog.

use athena_agent_model::{Change, TableName, Time};
use athena_agent_store::{Error, Transaction};

/// The newest `limit` changes from `since` on to the tables that `is_wanted`, newest first.
pub fn changes(
    store: &Transaction<'_>,
    since: Time,
    is_wanted: impl Fn(&TableName) -> bool,
    limit: usize,
) -> Result<Vec<Change>, Error> {
    let mut found = Vec::new();
    store.each_change(since, |change| {
        if found.len() < limit && is_wanted(&change.table) {
            found.push(change);
        }
        found.len() < limit
    })?;
    Ok(found)
}
