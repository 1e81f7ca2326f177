//! The changes that end each seed. They come while the agent is stopped and its store is whole, so
//! there is one right report of them.

use std::collections::{BTreeMap, BTreeSet};

use athena_agent_sandbox::Lake;
use chrono::Utc;

use super::counts::{ACCOUNTS, ANALYZED, COUNTED};
use super::tables::Format;
use super::{HIDDEN, ORDERS, World};
use crate::campaign::truth::{Affected, Change, downstream_of};

/// What the destinations must have once the agent has seen the last changes.
#[derive(Default)]
pub struct Due {
    /// Each with all that it affects.
    pub changes: BTreeMap<Change, Affected>,
    /// The writes whose sources the agent had measured, and which have not changed since.
    pub measured_writes: BTreeSet<String>,
}

impl World {
    /// Makes the tables that will change, and some that they feed.
    pub(super) fn prepare_last_changes(&mut self, lake: &mut Lake) {
        self.put_bare(lake, "mart.t3", &[("old", "int"), ("wide", "int")]);
        self.append(lake, "mart.shrinking", Format::Iceberg, 500);
        self.append(lake, "mart.moved", Format::Hive, 1);
        self.put_view(lake, "mart.over_t6", "mart.t6");
        self.put_view(lake, "mart.over_moved", "mart.moved");
        self.put_view(lake, "mart.over_accounts", ACCOUNTS);
        self.copy_columns(lake, "mart.t6", "mart.t3", ["wide", "old"]);
        self.copy_columns(lake, "mart.t6", "mart.t4", ["id", "note"]);
    }

    /// Makes a change of each kind, and a write from a table of each format.
    pub fn make_last_changes(&mut self, lake: &mut Lake) -> Due {
        let start = Utc::now();
        let edges = [self.truth.view_edges(), self.truth.write_edges()];
        self.put_bare(lake, "mart.newest", &[]);
        self.drop_table(lake, "mart.t4");
        self.put_bare(lake, "mart.t3", &[("wide", "bigint"), ("new", "int")]);
        self.put_view(lake, &format!("{HIDDEN}.summary"), "core.events");
        self.drop_table(lake, "mart.shrinking");
        self.append(lake, "mart.shrinking", Format::Iceberg, 499);
        self.move_and_partition(lake, "mart.moved");
        self.delete_from_accounts(lake);
        self.rewrite_at_the_same_size(lake);
        assert_eq!(self.truth.tables[ANALYZED].current_numbers().rows, None);

        let with_affected = |change: Change| {
            let mut affected = downstream_of(&edges, &change.table, change.column.as_deref());
            affected.retain(|_, _| change.can_affect_others());
            (change, affected)
        };
        let changes = self.truth.changes_since(start).into_iter();
        let sources = ["core.events", "core.ledger", ORDERS, COUNTED];
        let writes =
            sources.map(|source| self.copy_columns(lake, "mart.t5", source, ["id", "note"]));
        Due {
            changes: changes.map(with_affected).collect(),
            measured_writes: writes.into(),
        }
    }
}
