//! `run`: the daemon, or each cycle once.

use std::io::{self, Write};

use anyhow::Result;
use athena_agent_destinations::synq::Uplink;
use athena_agent_scraper::Shared;
use athena_agent_state::{Cycle, StateFolder};
use futures::future::join_all;
use tokio_util::sync::CancellationToken;

use super::interruptible;
use crate::Exit;
use crate::cli::Run;
use crate::config::{Loaded, Purpose, Schedule, Sources};
use crate::connection::Connection;
use crate::cycles::{self, Request};
use crate::daemon::Daemon;
use crate::logging::Logging;
use crate::signals::Stop;

pub async fn run(flags: Run, sources: Sources, shared: &Shared, stop: &mut Stop) -> Result<Exit> {
    let loaded = sources.load(if flags.dry_run {
        Purpose::Local
    } else {
        Purpose::Backend
    })?;
    let logging = Logging::start(&loaded.config.agent, true);
    loaded
        .warnings
        .iter()
        .for_each(|warning| tracing::warn!("{warning}"));
    let cycles = Cycle::ALL
        .into_iter()
        .filter(|cycle| flags.only.is_empty() || flags.only.contains(cycle))
        .collect();
    if flags.once || flags.dry_run {
        return interruptible(stop, once(&loaded, &flags, cycles, shared)).await;
    }
    Box::pin(
        Daemon {
            sources,
            logging,
            shared,
            cycles,
        }
        .run(loaded, stop),
    )
    .await?;
    Ok(Exit::Done)
}

async fn once(loaded: &Loaded, flags: &Run, cycles: Vec<Cycle>, shared: &Shared) -> Result<Exit> {
    let unread = CancellationToken::new();
    let uplink = if flags.dry_run {
        Uplink::dry_run(Printer(unread.clone()))
    } else {
        loaded.uplink()?
    };
    let connections = Connection::all(loaded, &uplink, shared, flags.dry_run).await?;
    let _lock = if flags.dry_run {
        None
    } else {
        Some(StateFolder::lock(&loaded.state_dir()?)?)
    };
    let request = Request::now();
    let exits = join_all(connections.iter().map(async |connection| {
        let mut exit = Exit::Done;
        // A cycle that is switched off stays off, unless it is asked for by name.
        let is_wanted = |cycle: &&Cycle| {
            flags.only.contains(cycle) || *connection.config.schedule.of(**cycle) != Schedule::Off
        };
        for cycle in cycles.iter().filter(is_wanted) {
            let report = cycles::run(connection, *cycle, request).await;
            exit = exit.max(match report.error {
                Some(_) => Exit::Failed,
                None if report.unreadable + report.rejected > 0 => Exit::Partly,
                None => Exit::Done,
            });
        }
        exit
    }));
    let exits = tokio::select! {
        biased;
        () = unread.cancelled() => Vec::new(),
        exits = exits => exits,
    };
    Ok(exits.into_iter().max().unwrap_or(Exit::Done))
}

/// Standard output, which ends a dry run quietly once its reader has gone, as `head` does.
struct Printer(CancellationToken);

impl Write for Printer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match io::stdout().write(bytes) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.0.cancel(),
            written => return written,
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.0.is_cancelled() {
            Ok(())
        } else {
            io::stdout().flush()
        }
    }
}
