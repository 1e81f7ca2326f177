//! A first catalog pass beside DataHub's Glue source.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::process::Command;

use crate::process::{Process, Usage};
use crate::rig::Rig;
use crate::{Row, catalog, lakes};

const VERSION: &str = "1.7.0.19";
const TABLES: usize = 2000;
/// What `datahub ingest` does, less its look for a newer release.
const INGEST: &str = "import json, sys
from datahub.ingestion.run.pipeline import Pipeline
pipeline = Pipeline.create(json.loads(sys.argv[1]))
pipeline.run()
pipeline.raise_from_status()";

pub async fn compare() -> Result<Vec<Row>> {
    let rig = Rig::counting(lakes::plain(TABLES)).await?;
    let theirs = ingest(&rig).await?;
    let ours = catalog::typical_pass(&rig, TABLES).await?;
    let (speed, share) = (
        theirs.seconds / ours.seconds,
        theirs.peak_mib / ours.peak_mib,
    );
    let time = format!(
        "{speed:.0}× as fast: {:.2} s against {:.1} s",
        ours.seconds, theirs.seconds
    );
    let memory = format!(
        "1/{share:.1} of it: {:.0} MiB against {:.0} MiB",
        ours.peak_mib, theirs.peak_mib
    );
    Ok(vec![
        Row::new("2,000 tables, beside DataHub", time).target("at least 120×", speed >= 120.0),
        Row::new("the same, peak memory", memory).target("at most 1/6", share >= 6.0),
    ])
}

async fn ingest(rig: &Rig) -> Result<Usage> {
    let (region, output) = (rig.aws.lake().region.clone(), rig.path("datahub.json"));
    let source = json!({"aws_region": region, "aws_endpoint_url": rig.aws.url(), "extract_transforms": false});
    let recipe = json!({
        "source": {"type": "glue", "config": source},
        "sink": {"type": "file", "config": {"filename": output}},
    });
    let mut command = rig.command(&install(rig).await?);
    command.args(["-c", INGEST, &recipe.to_string()]);
    command.env("DATAHUB_TELEMETRY_ENABLED", "false");
    command.env("DATAHUB_SKIP_CONFIG", "true");
    let usage = rig.start(&mut command)?.finish().await?;
    let written = std::fs::read_to_string(output)?;
    let schemas = written.matches("\"schemaName\"").count();
    ensure!(schemas == TABLES, "DataHub wrote {schemas} schemas");
    Ok(usage)
}

/// Gives a Python that has DataHub, installing it under the user's cache folder the first time.
async fn install(rig: &Rig) -> Result<PathBuf> {
    let cache = dirs::cache_dir().context("there is no cache folder: set HOME")?;
    let venv = cache.join(format!("athena-agent/datahub-{VERSION}"));
    let (python, marker) = (venv.join("bin/python"), venv.join("installed"));
    if !marker.exists() {
        eprintln!("installing DataHub into {}", venv.display());
        let run =
            async |command: &mut Command| Process::start(command, rig.path("log"))?.finish().await;
        run(Command::new("python3").args(["-m", "venv"]).arg(&venv)).await?;
        let package = format!("acryl-datahub[glue]=={VERSION}");
        run(Command::new(&python).args(["-m", "pip", "install", &package])).await?;
        std::fs::write(marker, "")?;
    }
    Ok(python)
}
