//! What each command does.

mod check;
#[cfg(feature = "demo")]
mod demo;
mod files_ddl;
mod health;
mod iam_policy;
mod query;
mod report;
mod run;
mod show;
mod target;

use std::io::{Write, stdout};

use anyhow::{Result, bail};
use athena_agent_engine::Counts;
use clap::CommandFactory;

use crate::cli::{Cli, Command};
use crate::config::{self, Sources};
use crate::process::Process;
use crate::signals::Stop;

/// How a command ended, if not in an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Done,
    /// Something in scope could not be read, or a record was refused.
    Partly,
    /// The command has already said why.
    Failed,
}

impl From<Counts> for Exit {
    fn from(counts: Counts) -> Self {
        if counts.unreadable + counts.rejected > 0 {
            Self::Partly
        } else {
            Self::Done
        }
    }
}

pub async fn execute(cli: Cli, process: &Process) -> Result<Exit> {
    let sources = Sources::of_process(cli.config);
    let mut stop = Stop::listen()?;
    match cli.command {
        Command::Run(flags) => run::run(flags, sources, process, &mut stop).await,
        #[cfg(feature = "demo")]
        Command::Demo { serve } => demo::demo(serve, &mut stop).await,
        Command::Show(flags) => {
            interruptible(&mut stop, show::show(flags, &sources, process)).await
        }
        Command::Report(flags) => {
            interruptible(&mut stop, report::report(flags, &sources, process)).await
        }
        Command::Query(flags) => {
            interruptible(&mut stop, query::query(*flags, &sources, process)).await
        }
        Command::Check(flags) => {
            interruptible(&mut stop, check::check(flags, &sources, process)).await
        }
        Command::Health => interruptible(&mut stop, health::health(&sources)).await,
        Command::IamPolicy(flags) => print(format!(
            "{:#}\n",
            iam_policy::policy(flags, &sources).await?
        )),
        Command::FilesDdl(flags) => print(files_ddl::statements(&flags, &sources)?),
        Command::ConfigSchema { markdown: false } => print(format!("{:#}\n", config::schema())),
        Command::ConfigSchema { markdown: true } => print(config::reference()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "athena-agent", &mut script);
            print(script)
        }
        Command::Man => print(manual_page()?),
    }
}

/// Dropping the command is what stops its Athena query.
async fn interruptible(
    stop: &mut Stop,
    command: impl Future<Output = Result<Exit>>,
) -> Result<Exit> {
    tokio::select! {
        exit = Box::pin(command) => exit,
        () = stop.requested() => bail!("interrupted"),
    }
}

fn print(text: impl AsRef<[u8]>) -> Result<Exit> {
    stdout().write_all(text.as_ref())?;
    Ok(Exit::Done)
}

/// One page, with each command's options after the general ones.
fn manual_page() -> Result<Vec<u8>> {
    let cli = Cli::command().disable_help_subcommand(true);
    let mut page = Vec::new();
    let general = clap_mangen::Man::new(cli.clone());
    general.render_title(&mut page)?;
    general.render_name_section(&mut page)?;
    general.render_synopsis_section(&mut page)?;
    general.render_options_section(&mut page)?;
    for command in cli.get_subcommands() {
        let help = command
            .clone()
            .bin_name(format!("athena-agent {}", command.get_name()))
            .term_width(72)
            .render_help()
            .to_string();
        let lines = help.replace('\\', r"\e").replace('\n', "\n\\&");
        writeln!(
            page,
            ".SH {}\n.nf\n{lines}\n.fi",
            command.get_name().to_uppercase()
        )?;
    }
    general.render_extra_section(&mut page)?;
    Ok(page)
}
