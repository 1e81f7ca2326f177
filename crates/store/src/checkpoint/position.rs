//! How far one destination has read one topic of the store.

use std::collections::BTreeMap;

use athena_agent_model::Time;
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
    /// What the destination itself needs to remember.
    #[serde(skip_serializing_if = "serde_json::Value::is_null")]
    pub note: serde_json::Value,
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
