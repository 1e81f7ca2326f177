//! The daemon's memory when it has nothing to do, and over many cycles.

use std::time::Duration;

use anyhow::{Result, ensure};
use athena_agent_sandbox::Lake;
use serde_json::json;
use tokio::time::sleep;

use crate::process::{Process, median};
use crate::rig::Rig;
use crate::{Row, lakes};

const POLL_EVERY: Duration = Duration::from_millis(50);

pub async fn idle() -> Result<Vec<Row>> {
    Ok(vec![at_rest().await?, over_many_cycles().await?])
}

/// Waits until the daemon has finished so many cycles, of whatever kind.
pub async fn until_finished(daemon: &mut Process, cycles: usize) -> Result<()> {
    loop {
        daemon.ensure_running()?;
        let log = daemon.log();
        ensure!(!log.contains("cycle failed"), "a cycle failed:\n{log}");
        if log.matches("cycle finished").count() >= cycles {
            return Ok(());
        }
        sleep(POLL_EVERY).await;
    }
}

async fn at_rest() -> Result<Row> {
    let rig = Rig::counting(lakes::mixed()).await?;
    let mut daemon = rig.agent(&[])?;
    until_finished(&mut daemon, 3).await?;
    sleep(Duration::from_secs(20)).await;
    let code = daemon.code_mib()?;
    let data = daemon.resident_mib()? - code;
    let figure = format!("{data:.0} MiB of data, beside {code:.0} MiB of code");
    let row = Row::new("at rest after cycles over 10,000 tables", figure);
    Ok(row.target("at most 16 MiB of data", data <= 16.0))
}

async fn over_many_cycles() -> Result<Row> {
    const WARM_UP: usize = 200;
    let mut rig = Rig::counting(Lake::shop()).await?;
    let often = "250ms";
    rig.connection["schedule"] = json!({"catalog": often, "metrics": often, "query_logs": often});
    rig.connection["query_logs"]["pages_per_second"] = 10_000.into();
    let mut daemon = rig.agent(&[])?;
    let mut data_around = async |cycle: usize| {
        let mut samples = Vec::new();
        for cycle in (cycle - 50..cycle + 50).step_by(5) {
            until_finished(&mut daemon, cycle).await?;
            // Pages of code come and go with the kernel, which could hide a leak.
            samples.push(daemon.resident_mib()? - daemon.code_mib()?);
        }
        anyhow::Ok(median(samples.into_iter()))
    };
    let early = data_around(WARM_UP).await?;
    let late = data_around(WARM_UP + 1000).await?;
    let row = Row::new(
        "over 1,000 cycles",
        format!("{early:.1} MiB to {late:.1} MiB of data"),
    );
    Ok(row.target("at most 1 MiB more", late <= early + 1.0))
}
