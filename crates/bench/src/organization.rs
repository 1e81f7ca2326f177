//! One daemon for all the accounts of an organisation.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use athena_agent_sandbox::Lake;
use serde_json::json;
use tokio::time::sleep;

use crate::rig::Rig;
use crate::{Row, lakes};

const ACCOUNTS: usize = 200;
const TABLES: usize = 500;
const CYCLES: usize = 3;
const SAMPLE_EVERY: Duration = Duration::from_millis(20);

pub async fn many_connections() -> Result<Vec<Row>> {
    let mut rig = Rig::counting(Lake::empty()).await?;
    for number in 0..ACCOUNTS {
        let mut lake = lakes::of_one_file(TABLES);
        lake.account_id = format!("{:012}", 200_000_000_000 + number);
        rig.aws.add_member(&format!("member-{number}"), lake);
    }
    let region = rig.aws.lake().region.clone();
    rig.organizations = json!({"all": {
        "role_name": "athena-agent",
        "regions": [region],
        "accounts": {"include": ["member-*"]},
    }});

    let began = Instant::now();
    let mut daemon = rig.agent(&[])?;
    let mut descriptors = 0;
    while daemon.log().matches("cycle finished").count() < ACCOUNTS * CYCLES {
        daemon.ensure_running()?;
        ensure!(!daemon.log().contains("cycle failed"), "a cycle failed");
        descriptors = descriptors.max(daemon.open_descriptors()?);
        sleep(SAMPLE_EVERY).await;
    }
    rig.ensure_records("IngestObjectInformation", ACCOUNTS * TABLES)?;
    rig.ensure_records("IngestObjectMetrics", ACCOUNTS * TABLES)?;

    let peak_mib = daemon.peak_mib()?;
    let seconds = began.elapsed().as_secs();
    let memory = format!("{peak_mib:.0} MiB, in {seconds} s");
    Ok(vec![
        Row::new("200 connections of 500 tables", memory)
            .target("at most 256 MiB", peak_mib <= 256.0),
        Row::new("the same, open descriptors", descriptors.to_string())
            .target("at most 1,024", descriptors <= 1024),
    ])
}
