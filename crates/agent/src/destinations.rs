//! Builds the destinations that the config names.

use std::io::Write;
use std::sync::Arc;

use athena_agent_destinations::synq::Synq;
use athena_agent_engine::delivery::Destination;

use crate::config::{Invalid, Loaded};

/// Where records go. The default is nowhere.
#[derive(Clone, Default)]
pub struct Destinations {
    /// It is among `all` too, and is kept apart for its tasks.
    pub synq: Option<Synq>,
    pub all: Vec<Arc<dyn Destination>>,
}

impl Destinations {
    /// Nothing is connected to yet.
    pub fn configured(loaded: &Loaded) -> Result<Self, Invalid> {
        Ok(Self::of_synq(loaded.synq()?))
    }

    /// Destinations that write what they would send to `out`, as JSON lines.
    pub fn dry_run(out: impl Write + Send + 'static) -> Self {
        Self::of_synq(Synq::dry_run(out))
    }

    fn of_synq(synq: Synq) -> Self {
        Self {
            all: vec![Arc::new(synq.clone())],
            synq: Some(synq),
        }
    }

    /// Waits for what must not be left half sent. Call it once the runners have stopped.
    pub async fn finish(&self) {
        if let Some(synq) = &self.synq {
            synq.finish_object_lists().await;
        }
    }
}
