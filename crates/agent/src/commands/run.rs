//! `run`: the daemon, or each cycle once.

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::Result;
use athena_agent_engine::{Cycle, Mode, Report, Runner};
use athena_agent_store::{Checkpoint, StateLock};
use futures::future::join_all;
use tokio_util::sync::CancellationToken;

use super::{Exit, interruptible};
use crate::cli::Run;
use crate::config::{Loaded, Purpose, Schedule, Sources};
use crate::connection::Connection;
use crate::daemon::{Daemon, hello};
use crate::destinations::Destinations;
use crate::logging::Logging;
use crate::organizations::{Directory, Discovery, discover_all};
use crate::process::Process;
use crate::signals::Stop;

const MAX_OPEN_FILES: u64 = 8192;

pub async fn run(flags: Run, sources: Sources, process: &Process, stop: &mut Stop) -> Result<Exit> {
    let purpose = if flags.dry_run || flags.collect_only {
        Purpose::Local
    } else {
        Purpose::Backend
    };
    let loaded = sources.load(purpose)?;
    let logging = Logging::start(&loaded.config.agent, true);
    loaded.log_warnings();
    // Many connections need more sockets than the usual soft limit of 1,024 leaves room for.
    _ = rlimit::increase_nofile_limit(MAX_OPEN_FILES);
    if flags.dry_run {
        return interruptible(stop, dry_run(&loaded, &flags, process)).await;
    }
    if flags.once {
        let destinations = if flags.collect_only {
            Destinations::default()
        } else {
            Destinations::configured(&loaded, process).await?
        };
        let exit = interruptible(stop, once(&loaded, &flags, &destinations, process)).await;
        destinations.finish().await;
        return exit;
    }
    let daemon = Daemon {
        sources,
        purpose,
        logging,
        process,
        cycles: flags.cycles(),
    };
    Box::pin(daemon.run(loaded, stop)).await?;
    Ok(Exit::Done)
}

async fn once(
    loaded: &Loaded,
    flags: &Run,
    destinations: &Destinations,
    process: &Process,
) -> Result<Exit> {
    // A bad config is found before the state folder is made.
    Connection::builders(loaded, process, &[])?;
    loaded.checkpoint_url()?;
    let directories = Directory::all(loaded, process).await?;
    let state_dir = loaded.state_dir()?;
    let _lock = tokio::task::spawn_blocking(move || StateLock::for_agent(&state_dir)).await??;
    let discoveries = directories.iter().map(|it| it.discover_and_save(None));
    let discoveries = join_all(discoveries).await;
    let connections = Connection::all(loaded, process, destinations, &discoveries).await?;
    let exit = run_cycles(&connections, flags).await;
    Ok(exit.max(exit_of_discoveries(&discoveries)))
}

fn exit_of_discoveries(discoveries: &[Discovery]) -> Exit {
    let exit = |discovery: &Discovery| match (&discovery.error, &discovery.list) {
        (None, _) => Exit::Done,
        (Some(_), Some(_)) => Exit::Partly,
        (Some(_), None) => Exit::Failed,
    };
    discoveries.iter().map(exit).max().unwrap_or(Exit::Done)
}

/// Prints all that a destination would get if it had nothing yet.
async fn dry_run(loaded: &Loaded, flags: &Run, process: &Process) -> Result<Exit> {
    loaded.require_a_connection()?;
    let reader_gone = CancellationToken::new();
    let destinations = Destinations::dry_run(loaded, Printer(reader_gone.clone()))?;
    let mut connections = Vec::new();
    let discoveries = discover_all(loaded, process).await?;
    for builder in Connection::builders(loaded, process, &discoveries)? {
        // The databases that had tables decide whether an object list may be sent.
        let saved = builder.saved_checkpoint().await?;
        let mut checkpoint = Checkpoint::default();
        checkpoint.instance = saved.instance;
        checkpoint.databases = saved.databases;
        connections.push(
            builder
                .sending_to(&destinations)
                .with_temporary_store(&checkpoint)
                .await?,
        );
    }
    if let Some(synq) = &destinations.synq {
        synq.print_hello(hello(loaded, &connections).await).await?;
    }
    let exit = reader_gone
        .run_until_cancelled(run_cycles(&connections, flags))
        .await;
    Ok(exit.map_or(Exit::Done, |exit| {
        exit.max(exit_of_discoveries(&discoveries))
    }))
}

async fn run_cycles(connections: &[Connection], flags: &Run) -> Exit {
    if connections.is_empty() {
        tracing::error!("there is no account to read");
        return Exit::Failed;
    }
    let exit_of = |(_, report): (Cycle, Report)| match report.error {
        Some(_) => Exit::Failed,
        None => report.counts.into(),
    };
    let run = async |connection: &Connection| {
        let mut cycles = flags.cycles();
        // A cycle that is switched off stays off, unless it is asked for by name.
        cycles.retain(|cycle| {
            flags.only.contains(cycle) || *connection.config.schedule.of(*cycle) != Schedule::Off
        });
        let runner = Runner::start(connection.engine.clone(), Mode::Once, &cycles, Arc::new(()));
        let reports = runner.run(&cycles).await;
        runner.stop().await;
        connection.engine.close().await;
        reports.into_iter().map(exit_of).max()
    };
    let exits = join_all(connections.iter().map(run)).await;
    exits.into_iter().flatten().max().unwrap_or(Exit::Done)
}

impl Run {
    fn cycles(&self) -> Vec<Cycle> {
        let is_wanted = |cycle: &Cycle| self.only.is_empty() || self.only.contains(cycle);
        Cycle::ALL.into_iter().filter(is_wanted).collect()
    }
}

/// Standard output, which ends a dry run quietly once its reader has gone, as `head` does.
/// It writes each piece whole, so that the lines of two destinations do not mix.
#[derive(Clone)]
struct Printer(CancellationToken);

impl Write for Printer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match io::stdout().write_all(bytes) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.0.cancel(),
            written => written?,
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
