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

    fn glue_databases(&self, listed: &[GlueDatabase], account: &str) -> Vec<Database> {
        listed
            .iter()
            .map(|found| self.glue_database(found, account))
            .collect()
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
        let databases = match (scope.exact_databases(&catalog.name), &catalog.glue_id) {
            (Some(exact), _) => exact
                .iter()
                .map(|name| catalog.database(name.database()))
                .collect(),
            (None, Some(id)) => {
                let listed = self.glue_databases(&catalog.name, Some(id)).await?;
                let has_links = listed.iter().any(|found| found.target_database.is_some());
                let account = if has_links { self.account().await? } else { "" };
                catalog.glue_databases(&listed, account)
            }
            (None, None) => self.federated_databases(catalog).await?,
        };
        Ok(self.in_scope(databases))
    }

    /// As [`Self::databases`] for the account's own catalog, without waiting for STS to name the account.
    ///
    /// It is `None` where that would save no time, or where Glue's answer does not show whose catalog it is.
    pub async fn own_databases_early(&self) -> Result<Option<Vec<Database>>, Error> {
        let settings = self.settings();
        let is_listed = settings
            .catalogs
            .iter()
            .any(|name| name.matches(DEFAULT_CATALOG))
            && settings.scope.reaches_catalog(DEFAULT_CATALOG)
            && settings.scope.exact_databases(DEFAULT_CATALOG).is_none();
        // A role that cannot be assumed would be asked for twice.
        if !is_listed || self.knows_account() || settings.access.role_arn.is_some() {
            return Ok(None);
        }
        let listed = self.glue_databases(DEFAULT_CATALOG, None).await?;
        let account = self.account().await?;
        // Without the catalog's id Glue may answer with an empty success.
        if !listed
            .iter()
            .any(|found| found.catalog_id() == Some(account))
        {
            return Ok(None);
        }
        let catalog = self.catalog(DEFAULT_CATALOG).await?;
        Ok(Some(
            self.in_scope(catalog.glue_databases(&listed, account)),
        ))
    }

    fn in_scope(&self, mut databases: Vec<Database>) -> Vec<Database> {
        databases.retain(|database| self.settings().scope.reaches_database(&database.name));
        databases.sort_by(|a, b| a.name.cmp(&b.name));
        databases.dedup_by(|a, b| a.name == b.name);
        databases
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

    async fn glue_databases(
        &self,
        catalog: &str,
        id: Option<&str>,
    ) -> Result<Vec<GlueDatabase>, Error> {
        let object = &format!("catalog {catalog}");
        let fetch = |token: Option<String>| async move {
            let request = self
                .0
                .glue
                .get_databases()
                .set_catalog_id(id.map(str::to_owned))
                .max_results(PAGE_SIZE);
            let send = || request.clone().set_next_token(token.clone()).send();
            let reply = self
                .0
                .caller
                .call(Operation::GetDatabases, object, send)
                .await?;
            Ok((reply.database_list, reply.next_token))
        };
        aws::pages(object.clone(), fetch).try_concat().await
    }
}
