//! Catalog passes of growing size.

use anyhow::{Result, ensure};

use crate::process::Usage;
use crate::rig::{Rig, built, concurrency};
use crate::{Row, lakes};

/// Short runs are repeated, and the median counts.
const REPEATS: usize = 5;

pub async fn beside_bare_listing() -> Result<Vec<Row>> {
    const TABLES: usize = 10_000;
    let rig = Rig::counting(lakes::plain(TABLES)).await?;
    let mut listing = rig.command(&built("bare-listing")?);
    listing.args([rig.aws.url(), concurrency().to_string()]);
    let (mut first, mut unchanged, mut bare) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..REPEATS {
        first.push(pass(&rig, TABLES).await?);
        unchanged.push(pass(&rig, TABLES).await?);
        rig.forget_state()?;
        let mut process = rig.start(&mut listing)?;
        bare.push(process.finish().await?);
        let listed: usize = process.log().trim().parse()?;
        ensure!(listed == TABLES, "the bare loop listed {listed} tables");
    }
    let bare = Usage::median(&bare);
    let compare = |work, ours: Usage| {
        let ratio = ours.seconds / bare.seconds;
        let figure = format!(
            "{ratio:.2}× its time: {:.2} s against {:.2} s (CPU {:.2} s against {:.2} s)",
            ours.seconds, bare.seconds, ours.cpu_seconds, bare.cpu_seconds
        );
        (Row::new(work, figure), ratio)
    };
    let first = Usage::median(&first);
    let unchanged = Usage::median(&unchanged);
    let (first_row, first_ratio) = compare("10,000 tables, beside a bare SDK loop", first);
    let (second_row, second_ratio) = compare("the same pass with nothing changed", unchanged);
    let written = format!(
        "{:.2} MiB, against {:.1} MiB in the first",
        unchanged.written_mib, first.written_mib
    );
    let writes_little = unchanged.written_mib <= first.written_mib / 50.0;
    Ok(vec![
        first_row.target("at most 2×", first_ratio <= 2.0),
        second_row.target("at most 1.5×", second_ratio <= 1.5),
        Row::new("the same, written to disk", written).target("at most 1/50", writes_little),
    ])
}

pub async fn scale() -> Result<Vec<Row>> {
    let measure =
        async |tables| typical_pass(&Rig::counting(lakes::plain(tables)).await?, tables).await;
    let small = measure(10_000).await?;
    let large = measure(100_000).await?;
    let ratio = large.seconds / small.seconds;
    let time = format!(
        "{ratio:.1}× the time: {:.2} s to {:.1} s",
        small.seconds, large.seconds
    );
    let memory = format!("{:.0} MiB to {:.0} MiB", small.peak_mib, large.peak_mib);
    Ok(vec![
        Row::new("10,000 to 100,000 tables", time).target("at most 12×", ratio <= 12.0),
        Row::new("the same, peak memory", memory)
            .target("at most 100 MiB", large.peak_mib <= 100.0),
    ])
}

pub async fn million() -> Result<Vec<Row>> {
    const TABLES: usize = 1_000_000;
    let rig = Rig::counting(lakes::plain(TABLES)).await?;
    let usage = pass(&rig, TABLES).await?;
    let memory = format!("{:.0} MiB, in {:.0} s", usage.peak_mib, usage.seconds);
    let bytes = rig.store_bytes()? / TABLES as u64;
    Ok(vec![
        Row::new("1,000,000 tables", memory).target("at most 128 MiB", usage.peak_mib <= 128.0),
        Row::new("the same, the store", format!("{bytes} bytes a table"))
            .target("at most 1,000", bytes <= 1000),
    ])
}

/// The median of several first passes.
pub async fn typical_pass(rig: &Rig, tables: usize) -> Result<Usage> {
    let mut runs = Vec::new();
    for _ in 0..REPEATS {
        runs.push(pass(rig, tables).await?);
        rig.forget_state()?;
    }
    Ok(Usage::median(&runs))
}

/// A catalog pass in which the backend got every table.
async fn pass(rig: &Rig, tables: usize) -> Result<Usage> {
    let usage = rig.once("catalog").await?;
    rig.ensure_records("IngestSchemas", tables)?;
    rig.ensure_records("IngestSqlDefinitions", tables)?;
    rig.ensure_records("IngestObjectInformation", tables)?;
    Ok(usage)
}
