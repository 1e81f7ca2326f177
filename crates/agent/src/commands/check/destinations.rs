//! Tries each destination, without sending a record.

use anyhow::Result;
use athena_agent_destinations::synq::Synq;

use super::verdicts::{Verdicts, skew};
use crate::destinations::Destinations;

pub async fn check(verdicts: &mut Verdicts, destinations: &Destinations) -> Result<()> {
    if let Some(synq) = &destinations.synq {
        check_synq(verdicts, synq).await?;
    }
    let others = destinations
        .all
        .iter()
        .filter(|destination| destination.info().kind != "synq");
    for destination in others {
        let name = format!("destination {}", destination.info().name);
        verdicts
            .probe(&name, async { Ok(destination.check().await?) })
            .await?;
    }
    Ok(())
}

async fn check_synq(verdicts: &mut Verdicts, synq: &Synq) -> Result<()> {
    let mut backend_time = None;
    let sign_in = async {
        backend_time = synq.check_sign_in().await?;
        Ok("the client's credentials are accepted".to_owned())
    };
    if verdicts.probe("sign-in", sign_in).await? {
        let token = async {
            synq.check_backend().await?;
            Ok("it takes the token".to_owned())
        };
        verdicts.probe("backend", token).await?;
    }
    if let Some(time) = backend_time {
        verdicts
            .probe("clock", async { skew(time, "the backend") })
            .await?;
    }
    Ok(())
}
