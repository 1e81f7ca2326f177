//! Deletes history that is past `state.retention`.

use athena_agent_model::HISTORY_KEPT;
use athena_agent_store::checkpoint::{Position, Topic};
use athena_agent_store::{Checkpoint, Delivered, HistoryStatus, Revision, Transaction};
use chrono::TimeDelta;

use crate::collection::Collection;
use crate::{Connection, Error};

const PRUNE_INTERVAL: TimeDelta = TimeDelta::hours(6);

/// A query or change that a destination has not had yet stays for at least Athena's 45 days.
pub(crate) async fn prune_if_due(collection: &Collection) -> Result<(), Error> {
    let now = collection.now();
    let status = collection
        .store
        .read(|store| store.singleton::<HistoryStatus>());
    let pruned_at = status.await?.pruned_at;
    if pruned_at.is_some_and(|at| (now - at).abs() < PRUNE_INTERVAL) {
        return Ok(());
    }
    let checkpoints = &collection.connection.checkpoints;
    let checkpoint = checkpoints.read(Checkpoint::clone).await?;
    collection
        .write(move |collection, store| {
            let delivered_of =
                |topic| last_delivered(store, &collection.connection, &checkpoint, topic);
            let delivered = Delivered {
                queries: delivered_of(Topic::Queries)?,
                changes: delivered_of(Topic::Changes)?,
            };
            let settings = collection.settings();
            let retention = settings.retention.max(settings.lookback.min(HISTORY_KEPT));
            let longest = retention.max(settings.lineage_expiry).max(HISTORY_KEPT);
            store.prune(now - retention, now - longest, delivered)?;

            let configured = collection.connection.destinations.iter();
            let mut keys: Vec<_> = configured.map(|it| it.info().key()).collect();
            if keys.is_empty() {
                keys.extend(checkpoint.destinations.keys().cloned());
            }
            store.retain_notes(&keys)?;

            let positions = checkpoint.destinations.into_values().flatten();
            let epochs: Vec<_> = positions.map(|(_, position)| position.epoch).collect();
            store.prune_epochs(&epochs)?;
            store.update_singleton(|status: &mut HistoryStatus| status.pruned_at = Some(now))
        })
        .await
}

/// The last revision of a topic that no destination waits for.
///
/// A run that only collects has no destinations, so then those in the checkpoint count.
fn last_delivered(
    store: &Transaction<'_>,
    connection: &Connection,
    checkpoint: &Checkpoint,
    topic: Topic,
) -> Result<Revision, athena_agent_store::Error> {
    let position_of = |key: &String| checkpoint.destinations.get(key)?.get(&topic);
    let positions: Vec<Option<&Position>> = if connection.destinations.is_empty() {
        let known = checkpoint.destinations.keys().filter_map(position_of);
        known.map(Some).collect()
    } else {
        let infos = connection
            .destinations
            .iter()
            .map(|destination| destination.info());
        infos
            .filter(|info| info.topics.contains(&topic))
            .map(|info| position_of(&info.key()))
            .collect()
    };
    let mut last = Revision::MAX;
    for position in positions {
        match position.filter(|position| position.refused.is_empty()) {
            Some(position) if store.has_revision(&position.epoch, position.revision)? => {
                last = last.min(position.revision);
            }
            _ => return Ok(0),
        }
    }
    Ok(last)
}
