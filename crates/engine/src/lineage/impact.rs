//! Finds what lies downstream of a table, or of one of its columns.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use athena_agent_model::{Affected, TableName};
use athena_agent_store::{Error, Transaction};

/// A longer list would tell its reader nothing more. The nearest tables are kept.
const MAX_AFFECTED: usize = 1000;

/// The tables and views that `table` feeds, at any distance. With a `column`, only those that it feeds.
pub fn downstream_of(
    store: &Transaction<'_>,
    table: &TableName,
    column: Option<&str>,
) -> Result<Vec<Affected>, Error> {
    let mut reached: BTreeMap<TableName, BTreeSet<String>> = BTreeMap::new();
    // Each table with its affected columns. `None` stands for all of it.
    let mut pending = VecDeque::from([(
        table.clone(),
        column.map(|name| BTreeSet::from([name.to_owned()])),
    )]);
    while let Some((upstream, columns)) = pending.pop_front() {
        for record in store.lineage_from(&upstream)? {
            let downstream = record.lineage.downstream;
            let is_new = !reached.contains_key(&downstream);
            if downstream == *table || is_new && reached.len() == MAX_AFFECTED {
                continue;
            }
            let Some(columns) = &columns else {
                if is_new {
                    reached.insert(downstream.clone(), BTreeSet::new());
                    pending.push_back((downstream, None));
                }
                continue;
            };
            let flows = record
                .lineage
                .upstreams
                .into_iter()
                .filter(|edge| edge.table == upstream)
                .flat_map(|edge| edge.columns);
            let mut fed: BTreeSet<_> = flows
                .filter(|flow| columns.contains(&flow.upstream))
                .map(|flow| flow.downstream)
                .collect();
            fed.retain(|name| {
                reached
                    .get(&downstream)
                    .is_none_or(|known| !known.contains(name))
            });
            if !fed.is_empty() {
                reached
                    .entry(downstream.clone())
                    .or_default()
                    .extend(fed.iter().cloned());
                pending.push_back((downstream, Some(fed)));
            }
        }
    }
    let affected = |(table, columns): (TableName, BTreeSet<String>)| Affected {
        table,
        columns: columns.into_iter().collect(),
    };
    Ok(reached.into_iter().map(affected).collect())
}
