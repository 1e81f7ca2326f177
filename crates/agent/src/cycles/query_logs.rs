//! The query-log cycle: sends each finished query once, and keeps the edges that its writes show.
//!
//! The checkpoint's window says what was sent. A twin in the cache says whose edges the cache holds.
//! The two differ after the cache was lost, and history is then read again, for its edges alone.

use std::sync::Arc;

use anyhow::Result;
use athena_agent_model::{LineageSource, Time};
use athena_agent_scraper::History;
use athena_agent_state::{Cycle, HISTORY_KEPT, Window};
use futures::{StreamExt, TryStreamExt, stream};

use super::{Run, lineage};
use crate::history::{Digest, Lookup, Step, sweep, workgroups};

/// The quota is the limit; this only keeps one long backlog from holding up the other workgroups.
const WORKGROUPS_AT_ONCE: usize = 8;

struct Pass<'a> {
    run: &'a Run,
    history: History,
    lookup: Lookup,
    /// Where a workgroup that is met for the first time starts.
    first_floor: Time,
}

pub(super) async fn run(run: &Arc<Run>) -> Result<()> {
    let (connection, now) = (&run.connection, run.connection.scraper.now());
    let history = connection.scraper.history().await?;
    let names = workgroups(
        &connection.scraper,
        &history,
        &connection.config.query_logs,
        &run.tally.problems,
    )
    .await?;
    let is_forgettable =
        |name: &String, window: &Window| !names.contains(name) && window.gap(now).is_some();
    let last_run = connection.checkpoints.update(|checkpoint| {
        checkpoint
            .workgroups
            .retain(|name, window| !is_forgettable(name, window));
        checkpoint.last_runs.get(&Cycle::QueryLogs).copied()
    });
    // A workgroup that was created during an outage has history from further back than the lookback.
    let first_floor = last_run
        .await?
        .unwrap_or(now)
        .min(now - connection.config.query_logs.lookback.delta());
    let lookup = Lookup::new(&connection.scraper, Some(run.cache.clone()));
    let pass = &Pass {
        run,
        history,
        lookup,
        first_floor: first_floor.max(now - HISTORY_KEPT),
    };

    let read = |name: String| async move { pass.read(&name).await };
    let outcomes: Vec<_> = stream::iter(names)
        .map(read)
        .buffer_unordered(WORKGROUPS_AT_ONCE)
        .collect()
        .await;
    let mut has_all_edges = true;
    for outcome in outcomes {
        match outcome.map_err(anyhow::Error::downcast::<athena_agent_scraper::Error>) {
            Ok(is_whole) => has_all_edges &= is_whole,
            Err(Ok(error)) if !error.kind().is_transient() => run.tally.problems.of_group(&error),
            Err(Ok(error)) => return Err(error.into()),
            Err(Err(error)) => return Err(error),
        }
    }
    if has_all_edges {
        lineage::send(run, LineageSource::History).await
    } else {
        Ok(())
    }
}

impl Pass<'_> {
    /// False where another agent took the workgroup over, so that some edges were not seen here.
    async fn read(&self, workgroup: &str) -> Result<bool> {
        let Run {
            connection, cache, ..
        } = self.run;
        let (twin, now) = (format!("window of {workgroup}"), connection.scraper.now());
        // It is saved before anything is sent, so that an outage cannot slide the lookback forward.
        let start = Window::starting_at(self.first_floor);
        let stored = connection.checkpoints.update(|checkpoint| {
            checkpoint
                .workgroups
                .entry(workgroup.to_owned())
                .or_insert(start.clone())
                .clone()
        });
        let mut window = stored.await?;
        if let Some((from, to)) = window.gap(now).filter(|_| window.swept_at().is_some()) {
            tracing::warn!(
                "workgroup {workgroup}: history from {from} to {to} is lost: Athena keeps 45 days, and the agent did not run"
            );
        }
        let cached: Option<Window> = cache.note(&twin)?;
        let is_in_step =
            cached.as_ref() == Some(&window) || window == Window::starting_at(window.since());

        let mut steps = sweep(
            &connection.scraper,
            &self.history,
            workgroup,
            window.clone(),
        );
        while let Some(step) = steps.try_next().await? {
            let (digests, next) = self.digest(step).await?;
            let logs: Vec<_> = digests
                .into_iter()
                .filter_map(|digest| digest.log)
                .collect();
            self.run.count(
                connection
                    .uplink
                    .query_logs(&self.run.origin, &logs)
                    .await?,
            );
            if is_in_step {
                cache.set_note(&twin, &next)?;
            }
            if !connection
                .checkpoints
                .update(|checkpoint| checkpoint.move_window(workgroup, &window, &next))
                .await?
            {
                tracing::info!("workgroup {workgroup}: another agent is reading it");
                return Ok(false);
            }
            window = next;
        }

        if !is_in_step {
            let oldest_edge = now - connection.config.query_logs.lineage_expiry.delta();
            let behind =
                cached.unwrap_or_else(|| Window::starting_at(window.since().max(oldest_edge)));
            tracing::info!(
                "workgroup {workgroup}: reading history again, to restore the cache's lineage"
            );
            let mut steps = sweep(&connection.scraper, &self.history, workgroup, behind);
            let (still_to_send, mut has_caught_up) = (window.unfinished(), true);
            while let Some(step) = steps.try_next().await? {
                // Only the twin would ask again for a query that was already sent.
                has_caught_up &= step.unanswered.iter().all(|id| still_to_send.contains(id));
                cache.set_note(&twin, &self.digest(step).await?.1)?;
            }
            if has_caught_up {
                cache.set_note(&twin, &window)?;
            }
        }
        Ok(true)
    }

    /// Redacts and traces a step's queries, and keeps their edges.
    async fn digest(&self, step: Step) -> Result<(Vec<Digest>, Window)> {
        let digests = self
            .lookup
            .digest(
                step.finished,
                self.run.connection.config.query_logs.obfuscation,
            )
            .await?;
        self.run
            .count_untraced(digests.iter().map(|digest| digest.is_untraced));
        let writes = digests
            .iter()
            .filter_map(|digest| Some((digest.lineage.as_ref()?, digest.finished_at)));
        self.run.cache.see_lineage(LineageSource::History, writes)?;
        Ok((digests, step.window))
    }
}
