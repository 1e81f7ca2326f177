//! Pages through a catalog's databases and a database's tables, leaving out what is out of scope.

use athena_agent_model::{DEFAULT_CATALOG, DatabaseName, TableName};
use aws_sdk_glue::config::Region;
use aws_sdk_glue::types::Table as GlueTable;
use futures::stream::{BoxStream, StreamExt, TryStreamExt};

use super::{Address, Catalog, Entry};
use crate::{Error, Operation, Scraper, aws};

const PAGE_SIZE: i32 = 100;

/// A database in scope.
#[derive(Debug, Clone)]
pub struct Database {
    /// Its name.
    pub name: DatabaseName,
    pub(super) catalog: Catalog,
    /// A federated source may care about case.
    pub(super) spelling: String,
}

impl Catalog {
    fn database(&self, spelling: &str) -> Database {
        Database {
            name: DatabaseName::new(&self.name, spelling),
            catalog: self.clone(),
            spelling: spelling.to_owned(),
        }
    }
}

impl Scraper {
    /// The catalog's databases in scope. Where the scope names them exactly, AWS is not asked.
    pub async fn databases(&self, catalog: &Catalog) -> Result<Vec<Database>, Error> {
        let scope = &self.settings().scope;
        let names = match (scope.exact_databases(&catalog.name), &catalog.glue_id) {
            (Some(exact), _) => exact
                .iter()
                .map(|name| name.database().to_owned())
                .collect(),
            (None, Some(id)) => self.glue_databases(catalog, id).await?,
            (None, None) => self.federated_databases(catalog).await?,
        };
        let mut databases: Vec<_> = names.iter().map(|name| catalog.database(name)).collect();
        databases.retain(|database| scope.reaches_database(&database.name));
        databases.sort_by(|a, b| a.name.cmp(&b.name));
        databases.dedup_by(|a, b| a.name == b.name);
        Ok(databases)
    }

    /// The database's tables and views in scope, a page at a time.
    pub fn tables<'a>(
        &'a self,
        database: &'a Database,
    ) -> BoxStream<'a, Result<Vec<Entry>, Error>> {
        let fetch = move |token: Option<String>| async move {
            let (tables, next, reservation) = match &database.catalog.glue_id {
                Some(id) => self.glue_tables(database, id, token).await?,
                None => self.federated_tables(database, token).await?,
            };
            let account = self.account().await?;
            let entries = tables
                .into_iter()
                .filter_map(|table| self.admit(database, table, account));
            Ok(((entries.collect(), reservation), next))
        };
        let pages = aws::pages(format!("database {}", database.name), fetch);
        aws::reserved_while_read(pages).boxed()
    }

    /// One table of a Glue catalog. `None` if it is out of scope, or the catalog is federated.
    pub async fn table(&self, catalog: &Catalog, name: &TableName) -> Result<Option<Entry>, Error> {
        let Some(catalog_id) = catalog
            .glue_id
            .clone()
            .filter(|_| self.settings().scope.contains(name))
        else {
            return Ok(None);
        };
        let address = Address {
            catalog_id,
            region: None,
            database: name.database().to_owned(),
            table: name.table().to_owned(),
        };
        let (found, account) = (
            self.glue_table(name, &address).await?,
            self.account().await?,
        );
        Ok(found.and_then(|table| self.admit(&catalog.database(name.database()), table, account)))
    }

    pub(super) async fn glue_table(
        &self,
        name: &TableName,
        at: &Address,
    ) -> Result<Option<GlueTable>, Error> {
        let request = self.glue_for(at).get_table().catalog_id(&at.catalog_id);
        let request = request.database_name(&at.database).name(&at.table);
        let send = || request.clone().send();
        Ok(self
            .0
            .caller
            .call(Operation::GetTable, name, send)
            .await?
            .table)
    }

    pub(crate) fn glue_for(&self, address: &Address) -> aws_sdk_glue::Client {
        let Some(region) = address.region.clone() else {
            return self.0.glue.clone();
        };
        let config = self
            .0
            .glue
            .config()
            .to_builder()
            .region(Region::new(region));
        aws_sdk_glue::Client::from_conf(config.build())
    }

    fn admit(&self, database: &Database, table: GlueTable, account: &str) -> Option<Entry> {
        // Under a database link a table carries its owner's names, so ours come from the request.
        let name = database.name.table(&table.name);
        let owner = match table.target_table() {
            Some(target) => {
                let catalog_id = target.catalog_id().or(database.catalog.glue_id.as_deref());
                (catalog_id, target.database_name(), target.name())
            }
            None => (
                table.catalog_id(),
                table.database_name(),
                Some(table.name()),
            ),
        };
        let scope = &self.settings().scope;
        let links_to_excluded = matches!(owner, (Some(id), Some(database), Some(table))
            if id == account && scope.excludes(&TableName::new(DEFAULT_CATALOG, database, table)));
        if !scope.contains(&name) || links_to_excluded {
            self.0.excluded_locations.note(&table);
            return None;
        }
        let address = database.catalog.glue_id.clone().map(|catalog_id| Address {
            catalog_id,
            region: None,
            database: database.spelling.clone(),
            table: table.name.clone(),
        });
        Some(Entry {
            name,
            address,
            glue: Box::new(table),
        })
    }

    async fn glue_databases(&self, catalog: &Catalog, id: &str) -> Result<Vec<String>, Error> {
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
            let names = reply
                .database_list
                .into_iter()
                .map(|database| database.name);
            Ok((names.collect::<Vec<_>>(), reply.next_token))
        };
        aws::pages(object.clone(), fetch).try_concat().await
    }

    async fn glue_tables(
        &self,
        database: &Database,
        catalog_id: &str,
        token: Option<String>,
    ) -> Result<(Vec<GlueTable>, Option<String>, aws::PageReservation), Error> {
        // Without the catalog's id Glue may answer with an empty success.
        let request = self
            .0
            .glue
            .get_tables()
            .catalog_id(catalog_id)
            .database_name(&database.spelling);
        let request = request.max_results(PAGE_SIZE).set_next_token(token);
        let object = format!("database {}", database.name);
        let (reply, reservation) = self
            .0
            .caller
            .call_for_page(Operation::GetTables, &object, || request.clone().send())
            .await?;
        Ok((
            reply.table_list.unwrap_or_default(),
            reply.next_token,
            reservation,
        ))
    }
}
