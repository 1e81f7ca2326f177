//! Sends lineage, and expires what it replaces.

use athena_agent_model::{DatabaseName, Lineage, LineageSource, TableName, Time};

use crate::synq::courier::Courier;
use crate::synq::wire::{Method, lineage as wire};
use crate::synq::{Error, Origin, Receipt, Uplink};

/// Which of the edges that the backend holds make way for the new ones.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Replace {
    /// Those into the objects named. An object without upstreams is not named, and keeps its edges.
    Merge,
    /// Those into any object of this database.
    Database(DatabaseName),
    /// All of the connection's.
    Connection,
}

impl Uplink {
    /// Sends edges as they stood at `at`. `lineage` must name each downstream object once.
    ///
    /// An object whose edges are refused is tried without its column edges.
    pub async fn lineage(
        &self,
        origin: &Origin,
        at: Time,
        source: LineageSource,
        replace: Replace,
        lineage: &[Lineage],
        is_view: &(dyn Fn(&TableName) -> bool + Sync),
    ) -> Result<Receipt, Error> {
        if lineage.is_empty() && replace == Replace::Merge {
            return Ok(Receipt::default());
        }
        let state_at = self.transport.state_at(at).await?;
        let merging = Courier::<Lineage> {
            transport: &self.transport,
            method: Method::Lineage,
            batch_size: 500,
            envelope: &|| wire::envelope(origin, state_at, source, &Replace::Merge),
            encode: &|lineage, form| wire::edges(origin, lineage, form, is_view),
            name: |lineage| lineage.downstream.to_string(),
        };
        if replace == Replace::Merge {
            return merging.deliver(lineage).await;
        }
        // Only the first request replaces, and alone: it would expire any that overtook it.
        let replacing = Courier {
            envelope: &|| wire::envelope(origin, state_at, source, &replace),
            ..merging
        };
        let mut rest = lineage;
        let first = replacing.next_batch(&mut rest);
        if !first.is_empty() && replacing.offer(&first).await?.is_ok() {
            return Ok(Receipt::accepting(first.len()).and(merging.deliver(rest).await?));
        }
        replacing.send_empty(Method::Lineage).await?;
        merging.deliver(lineage).await
    }
}
