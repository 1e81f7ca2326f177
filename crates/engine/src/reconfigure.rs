//! Brings a checkpoint in line with a config, which may have another scope or other destinations.

use std::collections::BTreeMap;

use athena_agent_model::{HISTORY_KEPT, Policy, Time};
use athena_agent_store::Checkpoint;
use athena_agent_store::checkpoint::{Position, Positions, Topic};

use crate::Settings;
use crate::delivery::{DestinationInfo, table_of_id};

/// Removes every name that the policy does not let through.
pub(crate) fn forget_out_of_scope(checkpoint: &mut Checkpoint, policy: &Policy) {
    checkpoint
        .databases
        .retain(|known| policy.reads_database(&known.name));
    for known in &mut checkpoint.databases {
        known
            .tables
            .retain(|table| policy.scope.contains(&known.name.table(table)));
    }
    let destinations = checkpoint.destinations.values_mut();
    for position in destinations.flat_map(Positions::values_mut) {
        position
            .refused
            .retain(|id, _| table_of_id(id).is_none_or(|table| policy.scope.contains(&table)));
    }
}

/// Gives each destination its positions, and the time from which it wants queries.
pub(crate) fn assign_positions(
    checkpoint: &mut Checkpoint,
    destinations: &[&DestinationInfo],
    settings: &Settings,
    now: Time,
) {
    let start = settings.history_start(now);
    let mut removed = std::mem::take(&mut checkpoint.destinations);
    let mut take_positions = |info: &DestinationInfo| {
        // A migrated checkpoint knows only the destination's kind.
        let known = removed.remove(&info.key());
        known.or_else(|| removed.remove(info.kind))
    };
    let known: Vec<_> = destinations.iter().map(|it| take_positions(it)).collect();
    for (info, positions) in destinations.iter().zip(known) {
        let mut positions = positions.unwrap_or_default();
        // It is saved before anything is sent, so that an outage cannot slide the look-back forward.
        let queries = positions.entry(Topic::Queries).or_default();
        if queries.since.is_none() {
            queries.since =
                last_removed(&removed, info).and_then(|old| first_owed(old, settings, start));
        }
        if queries.since.is_none_or(|since| start < since) {
            queries.since = Some(start);
            queries.epoch.clear();
        }
        checkpoint.destinations.insert(info.key(), positions);
    }
    // One that comes back within Athena's 45 days goes on where it stopped.
    let is_recent = |position: &Position| position.delivered_at > Some(now - HISTORY_KEPT);
    removed.retain(|_, positions| positions.values().any(is_recent));
    checkpoint.destinations.extend(removed);
}

/// The position in the queries of the destination of the same kind that was last in use.
fn last_removed<'a>(
    removed: &'a BTreeMap<String, Positions>,
    info: &DestinationInfo,
) -> Option<&'a Position> {
    removed
        .iter()
        .filter(|(key, _)| info.has_kind_of(key))
        .filter_map(|(_, positions)| positions.get(&Topic::Queries))
        .max_by_key(|queries| queries.delivered_at.or(queries.since))
}

/// Where a changed address starts, so that correcting a wrong one loses nothing. If the `old` one has
/// been failing since before `start`, the look-back counts from then.
fn first_owed(old: &Position, settings: &Settings, start: Time) -> Option<Time> {
    let Some(delivered_at) = old.delivered_at else {
        return old.since;
    };
    let refusals = old.refused.values().map(|refusal| refusal.since);
    let worked_until = refusals.fold(delivered_at, Time::min);
    let owed = old.since.max(Some(settings.history_start(worked_until)));
    owed.filter(|_| worked_until < start)
}
