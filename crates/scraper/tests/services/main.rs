//! Listings, CloudTrail, Organizations, prepared statements and registered schemas, read through the real SDKs.

mod cloudtrail;
mod listing;
mod organizations;
mod prepared;
mod registry;

use athena_agent_sandbox::Aws;
use athena_agent_scraper::{Scraper, Settings, Shared};

fn settings(aws: &Aws) -> Settings {
    Settings::for_simulator(aws.url())
}

async fn scraper(aws: &Aws) -> Scraper {
    Scraper::new(settings(aws), Shared::default()).await
}
