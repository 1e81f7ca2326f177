//! Finds the data catalogs that the settings name, and how each is read.

use athena_agent_model::{DEFAULT_CATALOG, Pattern};
use aws_sdk_athena::types::DataCatalogType;
use futures::TryStreamExt;

use crate::{Error, ErrorKind, Operation, Scraper, aws};

const S3_TABLES: &str = "s3tablescatalog";

/// A data catalog.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Catalog {
    /// Its name in Athena.
    pub name: String,
    /// Its id in Glue. Without one it is federated, and read through Athena's metadata API.
    pub glue_id: Option<String>,
}

/// The catalogs in scope.
#[derive(Debug, Default)]
pub struct Discovery {
    /// Those that can be read.
    pub found: Vec<Catalog>,
    /// Names or patterns that could not be looked up. More catalogs may lie behind them.
    pub failed: Vec<(Pattern, Error)>,
}

impl Scraper {
    /// Resolves the configured catalogs. The account's own and S3 Tables' take no call.
    pub async fn catalogs(&self) -> Result<Discovery, Error> {
        let account = self.account().await?;
        let mut discovery = Discovery::default();
        let mut names = Vec::new();
        for pattern in &self.settings().catalogs {
            if let Some(name) = pattern.exact() {
                names.push(name.to_owned());
                continue;
            }
            names.extend(
                pattern
                    .matches(DEFAULT_CATALOG)
                    .then(|| DEFAULT_CATALOG.to_owned()),
            );
            for listed in [
                self.registered(pattern).await,
                self.table_buckets(pattern, account).await,
            ] {
                match listed {
                    Ok(listed) => {
                        names.extend(listed.into_iter().filter(|name| pattern.matches(name)))
                    }
                    Err(error) => discovery.failed.push((pattern.clone(), error)),
                }
            }
        }
        names.sort_by_key(|name| name.to_lowercase());
        names.dedup_by(|a, b| a.eq_ignore_ascii_case(b));
        for name in names
            .iter()
            .filter(|name| self.settings().scope.reaches_catalog(name))
        {
            match self.catalog(name).await {
                Ok(catalog) => discovery.found.push(catalog),
                Err(error) => discovery
                    .failed
                    .push((name.parse().unwrap_or_default(), error)),
            }
        }
        Ok(discovery)
    }

    /// Looks one catalog up by name.
    pub async fn catalog(&self, name: &str) -> Result<Catalog, Error> {
        let account = self.account().await?;
        let lower = name.to_lowercase();
        let (name, glue_id) = if name.eq_ignore_ascii_case(DEFAULT_CATALOG) {
            (DEFAULT_CATALOG, Some(account.to_owned()))
        } else if lower.starts_with(&format!("{S3_TABLES}/")) {
            (name, Some(format!("{account}:{lower}")))
        } else {
            let object = format!("catalog {name}");
            let send = || self.0.athena.get_data_catalog().name(name).send();
            let reply = self
                .0
                .caller
                .call(Operation::GetDataCatalog, &object, send)
                .await?;
            let in_glue = reply
                .data_catalog
                .filter(|found| found.r#type == DataCatalogType::Glue);
            (
                name,
                in_glue.and_then(|found| found.parameters?.remove("catalog-id")),
            )
        };
        Ok(Catalog {
            name: name.to_owned(),
            glue_id,
        })
    }

    async fn registered(&self, pattern: &Pattern) -> Result<Vec<String>, Error> {
        if !Catalog::may_be_registered(pattern) {
            return Ok(Vec::new());
        }
        let object = "the list of data catalogs";
        let fetch = |token: Option<String>| async move {
            let send = || {
                self.0
                    .athena
                    .list_data_catalogs()
                    .set_next_token(token.clone())
                    .send()
            };
            let reply = self
                .0
                .caller
                .call(Operation::ListDataCatalogs, &object, send)
                .await?;
            let catalogs = reply.data_catalogs_summary.into_iter().flatten();
            let names: Vec<_> = catalogs
                .filter_map(|catalog| catalog.catalog_name)
                .collect();
            Ok((names, reply.next_token))
        };
        aws::pages(object.to_owned(), fetch).try_concat().await
    }

    async fn table_buckets(&self, pattern: &Pattern, account: &str) -> Result<Vec<String>, Error> {
        if !Catalog::may_be_table_bucket(pattern) {
            return Ok(Vec::new());
        }
        let object = "the list of S3 table buckets";
        let fetch = |token: Option<String>| async move {
            let request = self
                .0
                .glue
                .get_catalogs()
                .parent_catalog_id(format!("{account}:{S3_TABLES}"));
            let send = || request.clone().set_next_token(token.clone()).send();
            let reply = self
                .0
                .caller
                .call(Operation::GetCatalogs, &object, send)
                .await?;
            let names = reply
                .catalog_list
                .iter()
                .map(|bucket| format!("{S3_TABLES}/{}", bucket.name));
            Ok((names.collect::<Vec<_>>(), reply.next_token))
        };
        match aws::pages(object.to_owned(), fetch).try_concat().await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            listed => listed,
        }
    }
}

impl Catalog {
    /// Whether the pattern can match an S3 table bucket.
    pub fn may_be_table_bucket(pattern: &Pattern) -> bool {
        let text = pattern.as_str().to_lowercase();
        let family = format!("{S3_TABLES}/");
        text.starts_with(&family)
            || text
                .split_once('*')
                .is_some_and(|(start, _)| family.starts_with(start))
    }

    /// Whether the pattern can match a catalog that was registered in Athena.
    pub fn may_be_registered(pattern: &Pattern) -> bool {
        let text = pattern.as_str();
        !text.contains('/') && !text.eq_ignore_ascii_case(DEFAULT_CATALOG)
    }
}
