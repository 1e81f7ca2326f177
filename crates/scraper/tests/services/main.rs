//! CloudTrail, Organizations, prepared statements and registered schemas, read through the real SDKs.

mod cloudtrail;
mod organizations;
mod prepared;
mod registry;

use athena_agent_sandbox::Aws;
use athena_agent_scraper::{Scraper, Settings, Shared, StaticKeys};

fn settings(aws: &Aws) -> Settings {
    let mut settings = Settings::new("eu-west-1");
    settings.access.endpoint_url = Some(aws.url());
    settings.access.keys = Some(StaticKeys {
        access_key_id: "dummy".into(),
        secret_access_key: "dummy".into(),
        session_token: None,
    });
    settings
}

async fn scraper(aws: &Aws) -> Scraper {
    Scraper::new(settings(aws), Shared::default()).await
}
