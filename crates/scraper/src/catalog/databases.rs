//! Lists a catalog's databases, or asks for one by name.

use athena_agent_model::{DEFAULT_CATALOG, DatabaseName};
use aws_sdk_glue::types::Database as GlueDatabase;
use futures::TryStreamExt;

use super::Catalog;
use crate::{Error, ErrorKind, Operation, Scraper, aws};

const PAGE_SIZE: i32 = 100;

/// A database in scope.
#[derive(Debug, Clone)]
pub struct Database {
    /// Its name.
    pub name: DatabaseName,
    /// What it stands for, if it is known to be a resource link to one of this account's databases.
    pub link_target: Option<DatabaseName>,
    pub(super) catalog: Catalog,
    /// A federated source may care about case.
    pub(super) spelling: String,
}

impl Catalog {
    /// One of its databases, whether or not it exists.
    pub fn database(&self, spelling: &str) -> Database {
        Database {
            name: DatabaseName::new(&self.name, spelling),
            link_target: None,
            catalog: self.clone(),
            spelling: spelling.to_owned(),
        }
    }

    fn glue_database(&self, found: &GlueDatabase, account: &str) -> Database {
        let link_target = found
            .target_database()
            .filter(|target| target.catalog_id().or(self.glue_id.as_deref()) == Some(account))
            .and_then(|target| Some(DatabaseName::new(DEFAULT_CATALOG, target.database_name()?)));
        Database {
            link_target,
            ..self.database(&found.name)
        }
    }
}

impl Scraper {
    /// The catalog's databases in scope. Where the scope names them exactly, AWS is not asked.
    pub async fn databases(&self, catalog: &Catalog) -> Result<Vec<Database>, Error> {
        let scope = &self.settings().scope;
        let mut databases = match (scope.exact_databases(&catalog.name), &catalog.glue_id) {
            (Some(exact), _) => exact
                .iter()
                .map(|name| catalog.database(name.database()))
                .collect(),
            (None, Some(id)) => self.glue_databases(catalog, id).await?,
            (None, None) => self.federated_databases(catalog).await?,
        };
        databases.retain(|database| scope.reaches_database(&database.name));
        databases.sort_by(|a, b| a.name.cmp(&b.name));
        databases.dedup_by(|a, b| a.name == b.name);
        Ok(databases)
    }

    /// Asks for one database by name. The error is `NotFound` if there is none.
    pub async fn find_database(&self, catalog: &Catalog, name: &str) -> Result<Database, Error> {
        let wanted = catalog.database(name);
        let object = format!("database {}", wanted.name);
        let found = if let Some(id) = &catalog.glue_id {
            let send = || self.0.glue.get_database().catalog_id(id).name(name).send();
            let reply = self
                .0
                .caller
                .call(Operation::GetDatabase, &object, send)
                .await?;
            let account = self.account().await?;
            reply
                .database
                .map(|found| catalog.glue_database(&found, account))
        } else {
            // Nothing filters a federated source's list in silence, so the list is the answer.
            let all = self.federated_databases(catalog).await?;
            all.into_iter().find(|found| found.name == wanted.name)
        };
        found.ok_or_else(|| Error::new(ErrorKind::NotFound, object, "it does not exist"))
    }

    async fn glue_databases(&self, catalog: &Catalog, id: &str) -> Result<Vec<Database>, Error> {
        let object = &format!("catalog {}", catalog.name);
        let fetch = |token: Option<String>| async move {
            let request = self
                .0
                .glue
                .get_databases()
                .catalog_id(id)
                .max_results(PAGE_SIZE);
            let send = || request.clone().set_next_token(token.clone()).send();
            let reply = self
                .0
                .caller
                .call(Operation::GetDatabases, object, send)
                .await?;
            let has_links = reply
                .database_list
                .iter()
                .any(|found| found.target_database.is_some());
            let account = if has_links { self.account().await? } else { "" };
            let databases = reply
                .database_list
                .iter()
                .map(|found| catalog.glue_database(found, account));
            Ok((databases.collect::<Vec<_>>(), reply.next_token))
        };
        aws::pages(object.clone(), fetch).try_concat().await
    }
}
