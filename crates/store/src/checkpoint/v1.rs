//! Version 1 of the checkpoint, which release 0.1 wrote, and its migration.

use std::collections::{BTreeMap, BTreeSet};

use athena_agent_model::{DatabaseName, LineageSource, Time};
use chrono::TimeDelta;
use serde::Deserialize;

use super::coverage::OpenQueries;
use super::{Coverage, Cycle, Interruption, KnownDatabase, Position, Positions, Topic};

/// Version 1 does not say where SYNQ is. Its positions get this key, for the configured SYNQ to take over.
pub const SYNQ_WITHOUT_ADDRESS: &str = "synq";
/// How far under its newest query a scan raised the floor.
const OVERLAP: TimeDelta = TimeDelta::minutes(2);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Checkpoint {
    instance: Option<String>,
    last_fetch_time: Option<Time>,
    last_runs: BTreeMap<Cycle, Time>,
    databases_with_tables: BTreeSet<DatabaseName>,
    lineage_sources: BTreeSet<LineageSource>,
    workgroups: BTreeMap<String, Window>,
}

/// Every query from `since` to `floor` was sent, apart from those in `unfinished`. So were those in `recent`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Window {
    since: Time,
    floor: Time,
    recent: BTreeMap<String, Time>,
    unfinished: BTreeMap<String, Unfinished>,
    newest: Option<Time>,
    bookmark: Option<Bookmark>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Unfinished {
    listed_at: Time,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Bookmark {
    last_id: String,
}

impl Checkpoint {
    pub(super) fn migrate(self) -> super::Checkpoint {
        let history_since: BTreeMap<_, _> = self
            .workgroups
            .iter()
            .map(|(name, window)| (name.clone(), window.since))
            .collect();
        let delivered_by = |cycle| Position {
            delivered_at: self
                .last_runs
                .get(&cycle)
                .copied()
                .or(Some(Time::UNIX_EPOCH)),
            ..Position::default()
        };
        let mut positions = Positions::new();
        if !self.databases_with_tables.is_empty() {
            positions.insert(Topic::Catalog, delivered_by(Cycle::Catalog));
        }
        for source in self.lineage_sources {
            match source {
                LineageSource::Views => {
                    positions.insert(Topic::ViewLineage, delivered_by(Cycle::Catalog))
                }
                LineageSource::History => {
                    positions.insert(Topic::WriteLineage, delivered_by(Cycle::QueryLogs))
                }
            };
        }
        let queries = Position {
            since: history_since.values().min().copied(),
            workgroups: self
                .workgroups
                .into_iter()
                .map(|(name, window)| (name, window.migrate()))
                .collect(),
            ..delivered_by(Cycle::QueryLogs)
        };
        positions.insert(Topic::Queries, queries);
        let known = |name| KnownDatabase {
            name,
            tables: Vec::new(),
            missing_since: None,
        };
        super::Checkpoint {
            instance: self.instance,
            last_fetch_time: self.last_fetch_time,
            last_runs: self.last_runs,
            databases: self.databases_with_tables.into_iter().map(known).collect(),
            history_since,
            destinations: [(SYNQ_WITHOUT_ADDRESS.to_owned(), positions)].into(),
            ..super::Checkpoint::default()
        }
    }
}

impl Window {
    fn migrate(self) -> Coverage {
        let interruption = |(bookmark, newest): (Bookmark, Time)| Interruption {
            last_id: bookmark.last_id,
            until: newest - OVERLAP,
        };
        let mut coverage = Coverage {
            periods: Vec::new(),
            extra: self.recent,
            open: self
                .unfinished
                .into_iter()
                .map(|(id, query)| OpenQueries {
                    ids: [id].into(),
                    listed_at: query.listed_at,
                    covered_before: Vec::new(),
                })
                .collect(),
            interruption: self.bookmark.zip(self.newest).map(interruption),
        };
        coverage.add_period(self.since..self.floor);
        coverage
    }
}
