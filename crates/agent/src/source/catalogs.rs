//! Remembers how each catalog is reached, since the engine knows only its name in lower case.

use std::collections::HashMap;

use athena_agent_engine::source::Discovery;
use athena_agent_engine::{SourceError, SourceErrorKind};
use athena_agent_model::{DEFAULT_CATALOG, DatabaseName, Pattern};
use athena_agent_scraper::{Catalog, Database, Scraper};
use futures::{FutureExt, try_join};
use parking_lot::Mutex;

use super::source_error;

pub struct Catalogs {
    scraper: Scraper,
    catalogs: Mutex<HashMap<String, Catalog>>,
    /// The databases of federated catalogs, which may care about case.
    federated: Mutex<HashMap<DatabaseName, Database>>,
}

impl Catalogs {
    pub fn new(scraper: Scraper) -> Self {
        Self {
            scraper,
            catalogs: Mutex::default(),
            federated: Mutex::default(),
        }
    }

    pub async fn discover(&self) -> Result<Discovery, SourceError> {
        let early = self.scraper.own_databases_early().map(Ok);
        let (catalogs, early) = try_join!(self.scraper.catalogs(), early).map_err(source_error)?;
        let mut early = early.transpose();
        let mut discovery = Discovery::default();
        let mut failures = catalogs.failed;
        let mut federated = HashMap::new();
        for catalog in &catalogs.found {
            let listed = match early.take_if(|_| catalog.name == DEFAULT_CATALOG) {
                Some(listed) => listed,
                None => self.scraper.databases(catalog).await,
            };
            match listed {
                Ok(databases) => {
                    discovery.catalogs.push(catalog.name.to_lowercase());
                    for database in databases {
                        discovery
                            .databases
                            .insert(database.name.clone(), database.link_target.clone());
                        if catalog.glue_id.is_none() {
                            federated.insert(database.name.clone(), database);
                        }
                    }
                }
                Err(error) => failures.push((catalog.name.parse().unwrap_or_default(), error)),
            }
        }
        discovery.failures = failures
            .into_iter()
            .map(|(pattern, error)| (pattern, source_error(error)))
            .collect();
        *self.federated.lock() = federated;
        *self.catalogs.lock() = catalogs
            .found
            .into_iter()
            .map(|catalog| (catalog.name.to_lowercase(), catalog))
            .collect();
        Ok(discovery)
    }

    /// Only a configured catalog is ever called, whatever some SQL names.
    pub async fn catalog(&self, name: &str) -> Result<Catalog, SourceError> {
        if let Some(known) = self.catalogs.lock().get(name) {
            return Ok(known.clone());
        }
        let configured = &self.scraper.settings().catalogs;
        let Some(pattern) = configured.iter().find(|pattern| pattern.matches(name)) else {
            return Err(SourceError {
                kind: SourceErrorKind::Invalid,
                object: "a catalog".to_owned(),
                message: "a catalog that some SQL names is not in `athena.catalog`".to_owned(),
            });
        };
        let spelling = Pattern::exact(pattern).unwrap_or(name);
        let catalog = self.scraper.catalog(spelling).await.map_err(source_error)?;
        self.catalogs
            .lock()
            .insert(name.to_owned(), catalog.clone());
        Ok(catalog)
    }

    pub async fn database(&self, name: &DatabaseName) -> Result<Database, SourceError> {
        if let Some(known) = self.federated.lock().get(name) {
            return Ok(known.clone());
        }
        Ok(self
            .catalog(name.catalog())
            .await?
            .database(name.database()))
    }
}
