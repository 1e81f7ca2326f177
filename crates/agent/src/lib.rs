//! The `athena-agent` program: its config, its commands and its daemon.
//!
//! It joins the other crates. `source` lets the engine read AWS through the scraper, `destinations`
//! builds the places that the config sends to, and `connection` puts both together with a store.
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     athena_agent::run_command_line()
//! }
//! ```

mod checkpoints;
mod cli;
mod commands;
mod config;
mod connection;
mod daemon;
mod destinations;
mod logging;
mod organizations;
mod output;
mod process;
mod s3_archive;
mod signals;
mod source;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::Parser;

use commands::Exit;
use process::Process;

/// More threads only add memory: the work is waiting for AWS.
const MAX_THREADS: usize = 4;

/// Runs the command that the process's arguments name.
pub fn run_command_line() -> ExitCode {
    let cli = cli::Cli::parse();
    logging::hide_panic_messages();
    match execute(cli) {
        Ok(Exit::Done) => ExitCode::SUCCESS,
        Ok(Exit::Partly) => ExitCode::from(3),
        Ok(Exit::Failed) => ExitCode::FAILURE,
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {}", output::printable_lines(&format!("{error:#}")));
            ExitCode::from(if error.is::<config::Invalid>() { 2 } else { 1 })
        }
    }
}

fn execute(cli: cli::Cli) -> anyhow::Result<Exit> {
    let threads = std::thread::available_parallelism()
        .map_or(2, usize::from)
        .clamp(2, MAX_THREADS);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .enable_all()
        .build()?;
    let process = Process::default();
    let exit = runtime.block_on(async {
        let exit = Box::pin(commands::execute(cli, &process)).await;
        process.finish_cleanup().await;
        exit
    });
    // Shutting it down would take the timers from threads that are still at work. Exiting ends them too.
    std::mem::forget(runtime);
    exit
}
