//! What further destinations cost AWS, and what one that is down costs the others.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use athena_agent_sandbox::{Consumer, ConsumerFault, Lake};
use serde_json::json;

use crate::Row;
use crate::history::{QUERIES, rig_with_backlog};
use crate::rig::Rig;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// How a daemon worked off the backlog.
struct Backlog {
    /// Until SYNQ had every query.
    seconds: f64,
    early_mib: f64,
    peak_mib: f64,
}

pub async fn calls() -> Result<Vec<Row>> {
    let mut rig = Rig::counting(Lake::shop()).await?;
    let calls_of = async |rig: &Rig| {
        rig.once("catalog,metrics,query-logs").await?;
        rig.forget_state()?;
        anyhow::Ok(rig.aws.calls().values().sum::<u64>())
    };
    let with_one = calls_of(&rig).await?;
    let consumer = Consumer::start().await?;
    rig.destinations = json!({
        "lineage": {"openlineage": {"url": consumer.url()}},
        "archive": {"files": {"url": rig.path("archive")}},
    });
    let with_three = calls_of(&rig).await?;
    ensure!(
        !consumer.events().is_empty() && rig.path("archive/queries").exists(),
        "a destination got nothing"
    );
    let row = Row::new(
        "AWS calls with three destinations",
        format!("{with_three}, against {with_one} with one"),
    );
    Ok(vec![row.target("the same", with_three == with_one)])
}

pub async fn outage() -> Result<Vec<Row>> {
    let mut rig = rig_with_backlog().await?;
    rig.destinations = json!({"archive": {"files": {"url": rig.path("archive")}}});
    let without = work_off(&rig).await?;
    let consumer = Consumer::start().await?;
    consumer.on_call(|_| Some(ConsumerFault::Status(503)));
    rig.destinations["lineage"] = json!({"openlineage": {"url": consumer.url()}});
    let down = work_off(&rig).await?;

    let share = 100.0 * without.seconds / down.seconds;
    let speed = format!(
        "{share:.0}% as fast: {:.0} s against {:.0} s",
        down.seconds, without.seconds
    );
    let memory = format!(
        "{:.0} MiB after 100,000, {:.0} MiB at the end",
        down.early_mib, down.peak_mib
    );
    Ok(vec![
        Row::new("500,000 queries, one destination down", speed)
            .target("at least 80%", share >= 80.0),
        Row::new("the same, peak memory", memory)
            .target("within 20%", down.peak_mib <= 1.2 * down.early_mib),
    ])
}

async fn work_off(rig: &Rig) -> Result<Backlog> {
    rig.agent(&["--once", "--collect-only", "--only", "catalog"])?
        .finish()
        .await?;
    let started = Instant::now();
    let mut daemon = rig.agent(&["--only", "query-logs"])?;
    let mut early_mib = 0.0;
    while rig.records("IngestQueryLogs") < QUERIES {
        daemon.ensure_running()?;
        if rig.records("IngestQueryLogs") <= QUERIES / 5 {
            early_mib = daemon.peak_mib()?;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    let backlog = Backlog {
        seconds: started.elapsed().as_secs_f64(),
        early_mib,
        peak_mib: daemon.peak_mib()?,
    };
    drop(daemon);
    tokio::time::sleep(Duration::from_secs(1)).await;
    rig.forget_state()?;
    Ok(backlog)
}
