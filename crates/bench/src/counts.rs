//! What it takes to get the numbers of Hive tables: shared listings, and footers.

use std::ops::Range;

use anyhow::{Result, ensure};
use athena_agent_sandbox::{AwsFault, Lake, hive_table, parquet_file};
use chrono::Utc;
use serde_json::json;

use crate::rig::{ROUND_TRIP, Rig, concurrency};
use crate::{Row, lakes};

const FOOTER_TABLES: u64 = 10;
const ROWS_PER_FILE: u64 = 7;

pub async fn neighbours() -> Result<Vec<Row>> {
    const TABLES: usize = 6000;
    let rig = Rig::counting(lakes::of_one_file(TABLES)).await?;
    // Each pass starts from a stored catalog, as every cycle but the first does.
    let pass = async || {
        rig.once("catalog").await?;
        let seconds = rig.once("metrics").await?.seconds;
        rig.ensure_records("IngestObjectMetrics", TABLES)?;
        rig.forget_state()?;
        anyhow::Ok((seconds, rig.calls_to("s3")))
    };
    let (shared, shared_calls) = pass().await?;
    rig.aws
        .on_call(|call| lakes::is_shared_listing(call).then_some(AwsFault::Denied));
    let (each, each_calls) = pass().await?;
    let ratio = each / shared;
    let figure = format!(
        "{ratio:.1}× as fast: {shared:.2} s and {shared_calls} listings, against {each:.1} s and {each_calls}"
    );
    let row = Row::new("6,000 small Hive tables, beside one listing each", figure);
    Ok(vec![row.target("at least 10×", ratio >= 10.0)])
}

pub async fn footers() -> Result<Vec<Row>> {
    const FILES: u64 = 100_000;
    const NEW_FILES: u64 = 100;
    let mut lake = Lake::empty();
    for number in 0..FOOTER_TABLES {
        let name = format!("t_{number}");
        lake.put_table(
            "logs",
            hive_table(&name, &format!("s3://lake/{name}/"), &[("id", "int")]),
        );
    }
    add_files(&mut lake, 0..FILES);
    let mut rig = Rig::new(lake).await?;
    rig.connection["metrics"] = json!({"read_footers": true});

    let mut early_mib = 0.0;
    let mut agent = rig.agent(&["--once", "--only", "metrics"])?;
    let usage = agent.watch(|peak_mib| {
        if rig.aws.count("GetObject") <= FILES / 5 {
            early_mib = peak_mib;
        }
    });
    let usage = usage.await?;
    ensure_rows(&rig, FILES)?;
    let calls: u64 = rig.aws.calls().values().sum();
    let floor = calls as f64 * ROUND_TRIP.as_secs_f64() / concurrency() as f64;
    let ratio = usage.seconds / floor;
    let time = format!(
        "{ratio:.2}× the floor: {:.0} s against {floor:.0} s for {calls} calls",
        usage.seconds
    );
    let memory = format!(
        "{early_mib:.0} MiB after 20,000, {:.0} MiB at the end",
        usage.peak_mib
    );

    add_files(&mut rig.aws.lake(), FILES..FILES + NEW_FILES);
    rig.once("metrics").await?;
    ensure_rows(&rig, FILES + NEW_FILES)?;
    let reads = rig.aws.count("GetObject");
    Ok(vec![
        Row::new("footers of 100,000 files, first pass", time).target("at most 1.3×", ratio <= 1.3),
        Row::new("the same, peak memory", memory)
            .target("within 20%", usage.peak_mib <= 1.2 * early_mib),
        Row::new("the same, after 100 new files", format!("{reads} reads"))
            .target("100 reads", reads == NEW_FILES),
    ])
}

fn add_files(lake: &mut Lake, numbers: Range<u64>) {
    let file = parquet_file(ROWS_PER_FILE);
    for number in numbers {
        let url = format!("s3://lake/t_{}/{number}.parquet", number % FOOTER_TABLES);
        lake.put_object(&url, file.clone(), Utc::now());
    }
}

fn ensure_rows(rig: &Rig, files: u64) -> Result<()> {
    let received = rig.backend.received();
    let tables = received.metrics.iter().flat_map(|batch| &batch.metrics);
    let rows: i64 = tables.filter_map(|table| table.row_count).sum();
    ensure!(
        rows.unsigned_abs() == files * ROWS_PER_FILE,
        "{rows} rows were counted in {files} files"
    );
    Ok(())
}
