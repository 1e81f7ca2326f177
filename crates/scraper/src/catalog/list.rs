//! Lists a database's tables, or asks for one by name, leaving out what is out of scope.

use athena_agent_model::{DEFAULT_CATALOG, TableName};
use aws_sdk_glue::config::Region;
use aws_sdk_glue::types::Table as GlueTable;
use futures::stream::{BoxStream, StreamExt, TryStreamExt};

use super::{Address, Database, Entry};
use crate::{Error, ErrorKind, Operation, Scraper, aws};

const PAGE_SIZE: i32 = 100;

/// Some of a database's tables.
#[derive(Default)]
pub struct TablePage {
    /// Those in scope.
    pub entries: Vec<Entry>,
    /// Those that stand for another table of this account, each with that table. A link to an
    /// excluded table has no entry.
    pub links: Vec<(TableName, TableName)>,
}

impl Scraper {
    /// The database's tables and views in scope, a page at a time.
    pub fn tables<'a>(
        &'a self,
        database: &'a Database,
    ) -> BoxStream<'a, Result<Vec<Entry>, Error>> {
        self.table_pages(database)
            .map_ok(|page| page.entries)
            .boxed()
    }

    /// As [`Self::tables`], with the resource links among them.
    pub fn table_pages<'a>(
        &'a self,
        database: &'a Database,
    ) -> BoxStream<'a, Result<TablePage, Error>> {
        let fetch = move |token: Option<String>| async move {
            let (tables, next, reservation) = match &database.catalog.glue_id {
                Some(id) => self.glue_tables(database, id, token).await?,
                None => self.federated_tables(database, token).await?,
            };
            Ok(((self.page_of(database, tables).await?, reservation), next))
        };
        let pages = aws::pages(format!("database {}", database.name), fetch);
        aws::reserved_while_read(pages).boxed()
    }

    /// Asks for one table by name. The error is `NotFound` if there is none, and the page is empty
    /// if it is out of scope.
    pub async fn find_table(&self, database: &Database, table: &str) -> Result<TablePage, Error> {
        let name = database.name.table(table);
        if !self.settings().scope.contains(&name) {
            return Ok(TablePage::default());
        }
        let found = match database.address_of(table) {
            Some(address) => self.glue_table(&name, &address).await?,
            None => self.federated_table(database, &name).await?,
        };
        let missing = || Error::new(ErrorKind::NotFound, &name, "it does not exist");
        self.page_of(database, vec![found.ok_or_else(missing)?])
            .await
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

    async fn page_of(
        &self,
        database: &Database,
        tables: Vec<GlueTable>,
    ) -> Result<TablePage, Error> {
        let account = self.account().await?;
        let scope = &self.settings().scope;
        let mut page = TablePage::default();
        for table in tables {
            // Under a database link a table carries its owner's names, so ours come from the request.
            let name = database.name.table(&table.name);
            let is_named_in_scope = scope.contains(&name);
            let target = owner_in(account, database, &table).filter(|owner| *owner != name);
            let links_to_excluded = target.as_ref().is_some_and(|target| scope.excludes(target));
            if let Some(target) = target.filter(|_| is_named_in_scope) {
                page.links.push((name.clone(), target));
            }
            if is_named_in_scope && !links_to_excluded {
                page.entries.push(Entry {
                    name,
                    address: database.address_of(&table.name),
                    glue: Box::new(table),
                });
            } else {
                self.0.excluded_locations.record(&table);
            }
        }
        Ok(page)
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

impl Database {
    /// `None` in a federated catalog.
    fn address_of(&self, table: &str) -> Option<Address> {
        Some(Address {
            catalog_id: self.catalog.glue_id.clone()?,
            region: None,
            database: self.spelling.clone(),
            table: table.to_owned(),
        })
    }
}

/// The name that a table has where it really lives, if that is the account's own catalog.
fn owner_in(account: &str, database: &Database, table: &GlueTable) -> Option<TableName> {
    let (catalog_id, database_name, table_name) = match table.target_table() {
        Some(target) => {
            let catalog_id = target.catalog_id().or(database.catalog.glue_id.as_deref());
            (catalog_id?, target.database_name()?, target.name()?)
        }
        None => (table.catalog_id()?, table.database_name()?, table.name()),
    };
    (catalog_id == account).then(|| TableName::new(DEFAULT_CATALOG, database_name, table_name))
}
