//! `demo`: this very binary, run against a simulated account, backend and OpenLineage consumer.

mod sandbox;
mod tour;

use std::io::{Write, stdout};

use anyhow::Result;
use itertools::Itertools;

use super::{Exit, interruptible};
use crate::signals::Stop;
use sandbox::Sandbox;

pub async fn demo(serve: bool, stop: &mut Stop) -> Result<Exit> {
    let sandbox = Sandbox::start().await?;
    if !serve {
        return interruptible(stop, tour::tour(&sandbox)).await;
    }
    interruptible(stop, prepare_for_questions(&sandbox)).await?;
    stop.requested().await;
    Ok(Exit::Done)
}

/// A change is seen only between two passes, so the agent makes one on each side of the dropped column.
async fn prepare_for_questions(sandbox: &Sandbox) -> Result<Exit> {
    let collect = ["run", "--once", "--collect-only"];
    sandbox.run_quietly(&collect).await?;
    sandbox.aws.lake().drop_payments_country();
    sandbox.run_quietly(&collect).await?;

    let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let variables = sandbox.variables().into_iter();
    let variables = variables.map(|(name, value)| format!("  {name}={} \\\n", quoted(&value)));
    let binary = quoted(&std::env::current_exe()?.display().to_string());
    say(format_args!(
        "# The sandbox is up until Ctrl-C. Paste this into another terminal:\n\
         agent() {{ env -i \\\n{}  {binary} \"$@\"; }}\n\n\
         # Then try these, or follow docs/guide.md:\n\
         #   agent check\n\
         #   agent show metrics\n\
         #   agent show findings\n\
         #   agent show lineage --format mermaid\n\
         #   agent run --dry-run --only query-logs\n\
         #   agent report --output report.html",
        variables.format("")
    ))?;
    Ok(Exit::Done)
}

fn say(text: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(stdout(), "{text}")?)
}
