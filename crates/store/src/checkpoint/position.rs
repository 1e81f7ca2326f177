//! How far one destination has read one topic of the store.

use std::collections::BTreeMap;

use athena_agent_model::{Scope, Time};
use serde::{Deserialize, Serialize};

use super::{Coverage, Cycle};
use crate::Revision;

/// One kind of record that a destination can take.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Topic {
    /// The whole catalog, once for each catalog cycle.
    Catalog,
    /// Each new or changed table and view.
    Tables,
    /// The edges into views.
    ViewLineage,
    /// Changes to tables.
    Changes,
    /// Numbers that changed.
    Metrics,
    /// Finished queries.
    Queries,
    /// The edges that writes show.
    WriteLineage,
}

impl Topic {
    /// The topics that are delivered after a cycle's collection, in this order.
    pub fn of(cycle: Cycle) -> &'static [Self] {
        match cycle {
            Cycle::Catalog => &[
                Self::Catalog,
                Self::Tables,
                Self::ViewLineage,
                Self::Changes,
            ],
            Cycle::Metrics => &[Self::Metrics, Self::Changes],
            Cycle::QueryLogs => &[Self::Queries, Self::WriteLineage],
        }
    }
}

/// One destination's position in each topic.
pub type Positions = BTreeMap<Topic, Position>;

/// How far one destination has read one topic. It has accepted or set aside every record up to here.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Position {
    /// The opening of the store during which `revision` was read.
    pub epoch: String,
    /// The last revision that it has dealt with.
    pub revision: Revision,
    /// When it last took something. `None` if it never has.
    pub delivered_at: Option<Time>,
    /// The records that it refused, by their ids. They are tried again.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub refused: BTreeMap<String, Refusal>,
    /// Of queries: it gets those that were submitted from this time on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    /// Of queries: which it has dealt with, by workgroup. Unlike a revision, this holds for any store.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub workgroups: BTreeMap<String, Coverage>,
    /// Of queries: `workgroups` holds only for the queries that all of these scopes let through.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scopes: Option<Vec<Scope>>,
    /// Of queries: which it dealt with under other scopes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<ScopedCoverage>,
    /// What the destination itself needs to remember.
    #[serde(skip_serializing_if = "serde_json::Value::is_null")]
    pub state: serde_json::Value,
}

/// The queries that a destination got while other scopes were in force.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScopedCoverage {
    /// It has only the queries that all of these let through.
    pub scopes: Vec<Scope>,
    /// By workgroup.
    pub workgroups: BTreeMap<String, Coverage>,
}

impl Position {
    /// Whether it equals `earlier`, apart from refused records that `earlier` lacks.
    pub fn is_same_but_for_new_refusals(&self, earlier: &Self) -> bool {
        let mut rest = self.clone();
        (rest.refused).retain(|id, _| earlier.refused.contains_key(id));
        rest == *earlier
    }

    /// Makes `workgroups` the coverage under `scopes`, and keeps that of the last ones apart.
    pub fn switch_scopes(&mut self, scopes: Vec<Scope>) {
        let last = self.scopes.replace(scopes.clone());
        let Some(last) = last.filter(|last| *last != scopes) else {
            return;
        };
        let workgroups = std::mem::take(&mut self.workgroups);
        if let Some(place) = self.earlier.iter().position(|known| known.scopes == scopes) {
            self.workgroups = self.earlier.remove(place).workgroups;
        }
        self.earlier.push(ScopedCoverage {
            scopes: last,
            workgroups,
        });
    }

    /// Forgets the queries from before `cutoff`, which Athena no longer lists.
    pub fn forget_queries_before(&mut self, cutoff: Time) {
        let forget = |workgroups: &mut BTreeMap<String, Coverage>| {
            workgroups.retain(|_, coverage| coverage.forget_before(cutoff));
            !workgroups.is_empty()
        };
        forget(&mut self.workgroups);
        self.earlier
            .retain_mut(|earlier| forget(&mut earlier.workgroups));
    }
}

/// A record that a destination refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Refusal {
    /// When it was first refused.
    pub since: Time,
    /// When it was last refused.
    pub last: Time,
}
