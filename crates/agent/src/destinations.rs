//! Builds the destinations that the config names.

use std::io::Write;
use std::sync::Arc;

use athena_agent_destinations::files::{Files, Folder};
use athena_agent_destinations::openlineage::OpenLineage;
use athena_agent_destinations::synq::Synq;
use athena_agent_engine::delivery::Destination;

use crate::config::{ArchiveLocation, DestinationSettings, Invalid, Loaded};
use crate::process::Process;
use crate::s3_archive::S3Archive;

/// Where records go. The default is nowhere.
#[derive(Clone, Default)]
pub struct Destinations {
    /// It is among `all` too, and is kept apart for its tasks.
    pub synq: Option<Synq>,
    pub all: Vec<Arc<dyn Destination>>,
}

impl Destinations {
    /// Nothing is connected to yet.
    pub async fn configured(loaded: &Loaded, process: &Process) -> Result<Self, Invalid> {
        let synq = loaded.sends_to_synq().then(|| loaded.synq()).transpose()?;
        let mut destinations = Self::of_synq(synq);
        for (name, settings) in loaded.destination_settings()? {
            destinations.all.push(match settings {
                DestinationSettings::OpenLineage(settings) => {
                    let invalid =
                        |cause| loaded.invalid(&format!("destinations.{name}.openlineage"), cause);
                    Arc::new(OpenLineage::new(&name, &settings).map_err(invalid)?)
                }
                DestinationSettings::Files(ArchiveLocation::Folder(path)) => {
                    Arc::new(Files::new(&name, Folder::new(&path)))
                }
                DestinationSettings::Files(ArchiveLocation::S3(folder)) => Arc::new(Files::new(
                    &name,
                    S3Archive::new(loaded, process, folder).await?,
                )),
            });
        }
        Ok(destinations)
    }

    /// Destinations that write what they would send to `out`, as JSON lines.
    pub fn dry_run(
        loaded: &Loaded,
        out: impl Write + Clone + Send + 'static,
    ) -> Result<Self, Invalid> {
        let synq = loaded.sends_to_synq().then(|| Synq::dry_run(out.clone()));
        let mut destinations = Self::of_synq(synq);
        for (name, settings) in loaded.for_dry_run().destination_settings()? {
            destinations.all.push(match settings {
                DestinationSettings::OpenLineage(settings) => {
                    Arc::new(OpenLineage::dry_run(&name, &settings, out.clone()))
                }
                DestinationSettings::Files(location) => {
                    Arc::new(Files::dry_run(&name, &location.address(), out.clone()))
                }
            });
        }
        Ok(destinations)
    }

    fn of_synq(synq: Option<Synq>) -> Self {
        Self {
            all: synq
                .iter()
                .map(|synq| Arc::new(synq.clone()) as _)
                .collect(),
            synq,
        }
    }

    /// Waits for what must not be left half sent. Call it once the runners have stopped.
    pub async fn finish(&self) {
        if let Some(synq) = &self.synq {
            synq.finish_object_lists().await;
        }
    }
}
