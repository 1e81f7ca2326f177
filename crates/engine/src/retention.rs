//! Deletes history that is past `state.retention`.

use athena_agent_model::HISTORY_KEPT;
use athena_agent_store::checkpoint::Topic;
use athena_agent_store::{HistoryStatus, Revision};
use chrono::TimeDelta;

use crate::Error;
use crate::collection::Collection;

const PRUNE_INTERVAL: TimeDelta = TimeDelta::hours(6);

/// A query that a destination has not had yet stays for at least as long as Athena would keep it.
pub(crate) async fn prune_if_due(collection: &Collection) -> Result<(), Error> {
    let connection = &collection.connection;
    let position_of = |checkpoint: &athena_agent_store::Checkpoint, key: &str| {
        let position = checkpoint.destinations.get(key)?.get(&Topic::Queries)?;
        position
            .refused
            .is_empty()
            .then(|| (position.epoch.clone(), position.revision))
    };
    let positions: Vec<_> = connection
        .checkpoints
        .read(|checkpoint| {
            connection
                .destinations
                .iter()
                .map(|destination| {
                    position_of(checkpoint, &destination.info().key()).unwrap_or_default()
                })
                .collect()
        })
        .await?;
    collection
        .write(move |collection, store| {
            let now = collection.now();
            let pruned_at = store.note::<HistoryStatus>()?.pruned_at;
            if pruned_at.is_some_and(|at| (now - at).abs() < PRUNE_INTERVAL) {
                return Ok(());
            }
            let mut delivered = Revision::MAX;
            for (epoch, revision) in &positions {
                delivered = delivered.min(if store.has_revision(epoch, *revision)? {
                    *revision
                } else {
                    0
                });
            }
            let settings = collection.settings();
            let retention = settings.retention.max(settings.lookback.min(HISTORY_KEPT));
            let longest = retention.max(settings.lineage_expiry).max(HISTORY_KEPT);
            store.prune(now - retention, now - longest, delivered)?;
            store.update_note(|status: &mut HistoryStatus| status.pruned_at = Some(now))
        })
        .await
}
