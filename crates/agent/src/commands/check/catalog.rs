//! Tries Glue and S3 on a sample of the tables.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use athena_agent_scraper::{Description, Error, S3Url};
use futures::{StreamExt, TryStreamExt, stream};

use super::Checker;
use super::verdicts::Verdicts;

/// Tables are sampled, as a check must be quick on any lake.
const SAMPLED_DATABASES: usize = 20;
const SAMPLED_TABLES: usize = 20;

impl Checker<'_> {
    pub(super) async fn sample(&self, sample: &mut Vec<Description>) -> Result<String> {
        let scraper = self.scraper();
        let catalogs = scraper.catalogs().await?;
        let mut failures: Vec<_> = catalogs
            .failed
            .into_iter()
            .map(|(_, error)| error)
            .collect();
        let mut databases = Vec::new();
        for catalog in &catalogs.found {
            match scraper.databases(catalog).await {
                Ok(found) => databases.extend(found),
                Err(error) => failures.push(error),
            }
        }
        ensure!(
            !databases.is_empty() || !failures.is_empty(),
            "no database is visible: check the region, the scope and Lake Formation's DESCRIBE grants"
        );
        let first_pages = stream::iter(databases.iter().take(SAMPLED_DATABASES))
            .map(async |database| scraper.tables(database).try_next().await)
            .buffered(SAMPLED_DATABASES);
        for page in first_pages.collect::<Vec<_>>().await {
            match page {
                Ok(page) => {
                    let described = stream::iter(page.into_iter().flatten().take(SAMPLED_TABLES))
                        .map(|entry| scraper.describe(entry, None))
                        .buffered(SAMPLED_TABLES);
                    sample.extend(described.collect::<Vec<_>>().await);
                }
                Err(error) => failures.push(error),
            }
        }
        let denials =
            problems(sample).filter(|error| error.is_permission_error() && !is_of_s3(error));
        match failures.iter().chain(denials).next() {
            Some(error) => Err(error.clone().into()),
            None => Ok(format!(
                "{} databases in scope; {} tables sampled",
                databases.len(),
                sample.len()
            )),
        }
    }

    pub(super) async fn partitions(&self, sample: &[Description]) -> Result<String> {
        for table in sample {
            if self.scraper().probe_partitions(&table.facts).await? {
                return Ok(format!("those of {} can be read", table.table.name));
            }
        }
        Ok("no sampled table has any".to_owned())
    }

    pub(super) async fn check_buckets(
        &self,
        verdicts: &mut Verdicts,
        sample: &[Description],
    ) -> Result<()> {
        let label = self.label("s3");
        if !self.connection.config.metrics.read_s3 {
            return verdicts.print("skip", &label, "`metrics.read_s3` is false");
        }
        let mut buckets: BTreeMap<_, _> = sample
            .iter()
            .flat_map(|table| &table.table.object.tags)
            .filter(|tag| tag.name == "location")
            .filter_map(|tag| S3Url::parse(&tag.value).map(S3Url::into_folder))
            .map(|folder| (format!("s3://{}", folder.bucket), Ok(folder)))
            .collect();
        let denials = problems(sample).filter(|error| is_of_s3(error));
        buckets.extend(denials.map(|error| (error.object().to_owned(), Err(error.clone()))));
        for (bucket, folder) in buckets {
            let list = async {
                self.scraper().probe_listing(&folder?).await?;
                Ok(format!("{bucket} can be read"))
            };
            verdicts.probe(&label, list).await?;
        }
        Ok(())
    }
}

fn problems(sample: &[Description]) -> impl Iterator<Item = &Error> {
    sample.iter().flat_map(|table| &table.problems)
}

fn is_of_s3(error: &Error) -> bool {
    error.object().starts_with("s3://")
}
