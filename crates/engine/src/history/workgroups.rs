//! Finds the workgroups to read, and how far back each is wanted.

use std::collections::{BTreeMap, BTreeSet};

use athena_agent_model::{HISTORY_KEPT, Pattern, Time};
use athena_agent_store::checkpoint::{Interruption, Topic};
use athena_agent_store::{Checkpoint, CollectionTimes, Cycle, HistoryStatus, HistoryWindow};

use super::window::{self, OVERLAP};
use crate::collection::Collection;
use crate::{Counters, Error, Settings, Source, SourceError, SourceErrorKind};

/// The workgroups that the config asks for.
#[derive(Default)]
pub struct WantedWorkgroups {
    /// Those to read.
    pub to_read: BTreeSet<String>,
    /// Those of IAM Identity Center, which no role can read.
    pub identity_center: BTreeSet<String>,
}

/// Finds the workgroups that the config asks for. They are listed only if it has a pattern.
pub async fn wanted_workgroups(
    source: &dyn Source,
    settings: &Settings,
    counters: &Counters,
) -> Result<WantedWorkgroups, SourceError> {
    let policy = &settings.policy;
    let named = policy
        .workgroups
        .iter()
        .filter_map(Pattern::exact)
        .map(str::to_owned);
    let mut wanted = WantedWorkgroups::default();
    if policy
        .workgroups
        .iter()
        .all(|pattern| pattern.exact().is_some())
    {
        wanted.to_read.extend(named);
        return Ok(wanted);
    }
    match source.workgroups().await {
        Ok(all) => {
            for workgroup in all {
                match workgroup.uses_identity_center {
                    true => wanted.identity_center.insert(workgroup.name),
                    false => wanted.to_read.insert(workgroup.name),
                };
            }
        }
        Err(error) if error.kind == SourceErrorKind::Denied => {
            counters.add_problem(&format!(
                "{error}; or name the workgroups in `query_logs.workgroups`"
            ));
            wanted.to_read.extend(named);
            wanted.to_read.insert(settings.own_workgroup.clone());
        }
        Err(error) => return Err(error),
    }
    for names in [&mut wanted.to_read, &mut wanted.identity_center] {
        names.retain(|name| policy.reads_workgroup(name));
    }
    if wanted.to_read.is_empty() {
        tracing::warn!("no workgroup matches `query_logs.workgroups`, so no history is read");
    }
    Ok(wanted)
}

/// Each workgroup's window, ready for a new pass.
pub(super) async fn windows(
    collection: &Collection,
) -> Result<BTreeMap<String, HistoryWindow>, Error> {
    let problems_before = collection.counters.counts().unreadable;
    let WantedWorkgroups {
        to_read: names,
        identity_center,
    } = wanted_workgroups(
        collection.source(),
        collection.settings(),
        &collection.counters,
    )
    .await?;
    let has_all_names = collection.counters.counts().unreadable == problems_before;
    let (mut stored, collected) = collection
        .store
        .read(|store| {
            Ok((
                store.history_windows()?,
                store.singleton::<CollectionTimes>()?,
            ))
        })
        .await?;
    let checkpoints = &collection.connection.checkpoints;
    let last_run = checkpoints
        .read(|checkpoint| checkpoint.last_runs.get(&Cycle::QueryLogs).copied())
        .await?;
    let last_pass = last_run.max(collected.began.get(&Cycle::QueryLogs).copied());

    let now = collection.began;
    let oldest = now - HISTORY_KEPT;
    if let Some(from) = last_pass.filter(|at| *at < oldest) {
        tracing::warn!(
            "history from {from} to {oldest} is lost: Athena keeps 45 days, and the agent did not run"
        );
    }
    let wanted = collection.settings().history_start(now);
    let starts_in = |checkpoint: &Checkpoint| {
        // After an outage, a workgroup that was not known before it is read further back than the look-back.
        let outage_start = last_pass.or_else(|| first_wanted(checkpoint));
        let start_of_new = outage_start.map_or(wanted, |at| at.min(wanted));
        let mut starts = checkpoint.history_since.clone();
        starts.retain(|name, _| names.contains(name) || !has_all_names);
        for name in &names {
            let start = starts.entry(name.clone()).or_insert(start_of_new);
            *start = wanted.min(*start);
        }
        starts
    };
    let starts = checkpoints.read(starts_in).await?;
    let has_changed = checkpoints.read(|checkpoint| checkpoint.history_since != starts);
    if has_changed.await? {
        // It is saved before anything is read, so that an outage cannot slide the look-back forward.
        checkpoints
            .update(|checkpoint| checkpoint.history_since = starts_in(checkpoint))
            .await?;
    }
    finish_migration(collection).await?;
    let unseen = names.iter().filter(|name| !stored.contains_key(*name));
    let lost_before = last_pass.filter(|at| *at < oldest).map(|_| oldest);
    record_coverage(
        collection,
        unseen.cloned().collect(),
        identity_center,
        has_all_names,
        lost_before,
    )
    .await?;

    let mut windows = BTreeMap::new();
    for name in names {
        let floor = starts.get(&name).map_or(wanted, |start| oldest.max(*start));
        let window = window::begin_pass(stored.remove(&name), floor);
        windows.insert(name, window);
    }
    if has_all_names && !stored.is_empty() {
        collection
            .write(move |_, store| {
                stored
                    .keys()
                    .try_for_each(|gone| store.set_history_window(gone, None))
            })
            .await?;
    }
    Ok(windows)
}

/// Records what it takes to tell of which period the store holds every query.
async fn record_coverage(
    collection: &Collection,
    unseen_workgroups: Vec<String>,
    identity_center: BTreeSet<String>,
    has_all_names: bool,
    lost_before: Option<Time>,
) -> Result<(), Error> {
    let wants_all = collection
        .policy()
        .workgroups
        .iter()
        .any(Pattern::matches_all);
    let update = move |status: &mut HistoryStatus| {
        // A workgroup is new only if the last pass would have read it.
        if status.wanted_every_workgroup && status.has_been_complete && status.unreadable.is_empty()
        {
            status.new_workgroups.extend(unseen_workgroups);
        }
        status.wanted_every_workgroup = wants_all && has_all_names;
        for name in identity_center.difference(&status.identity_center_workgroups) {
            tracing::warn!(
                "workgroup {name} uses IAM Identity Center, so no role can read it: its queries are left out"
            );
        }
        status.identity_center_workgroups = identity_center;
        status.is_workgroup_list_partial = !has_all_names;
        status.queries_lost_before = status.queries_lost_before.max(lost_before);
    };
    collection
        .write(move |_, store| store.update_singleton(update))
        .await
}

/// The earliest time from which some destination wants queries.
fn first_wanted(checkpoint: &Checkpoint) -> Option<Time> {
    let destinations = checkpoint.destinations.values();
    destinations
        .filter_map(|positions| positions.get(&Topic::Queries)?.since)
        .min()
}

/// Completes each position that release 0.1 left in the middle of a scan.
async fn finish_migration(collection: &Collection) -> Result<(), Error> {
    let checkpoints = &collection.connection.checkpoints;
    let interruptions: BTreeMap<String, Interruption> = checkpoints
        .read(|checkpoint| {
            let coverages = checkpoint
                .destinations
                .values()
                .filter_map(|positions| positions.get(&Topic::Queries))
                .flat_map(|position| &position.workgroups);
            coverages
                .filter_map(|(name, coverage)| Some((name.clone(), coverage.interruption.clone()?)))
                .collect()
        })
        .await?;
    for (workgroup, interruption) in interruptions {
        let reached: Option<Time> = match collection
            .source()
            .executions(&workgroup, &[interruption.last_id])
            .await
        {
            Ok(answer) => answer.found.first().map(|query| query.submitted_at),
            Err(error) if error.is_transient() => return Err(error.into()),
            Err(_) => None,
        };
        checkpoints
            .update(|checkpoint| {
                let positions = checkpoint
                    .destinations
                    .values_mut()
                    .filter_map(|positions| positions.get_mut(&Topic::Queries));
                for coverage in
                    positions.filter_map(|position| position.workgroups.get_mut(&workgroup))
                {
                    if let Some((interruption, reached)) = coverage.interruption.take().zip(reached)
                    {
                        coverage.add_period(reached + OVERLAP..interruption.until);
                    }
                }
            })
            .await?;
    }
    Ok(())
}
