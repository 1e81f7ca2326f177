//! Lambda and Hive catalogs, which only Athena's metadata API can read.

use athena_agent_model::TableName;
use aws_sdk_athena::types::{Column, TableMetadata};
use aws_sdk_glue::types as glue;
use futures::TryStreamExt;

use super::{Catalog, Database};
use crate::{Error, Operation, Scraper, aws};

impl Scraper {
    pub(super) async fn federated_databases(
        &self,
        catalog: &Catalog,
    ) -> Result<Vec<Database>, Error> {
        let object = &format!("catalog {}", catalog.name);
        let fetch = |token: Option<String>| async move {
            let request = self.0.athena.list_databases().catalog_name(&catalog.name);
            let send = || request.clone().set_next_token(token.clone()).send();
            let reply = self
                .0
                .caller
                .call(Operation::ListDatabases, object, send)
                .await?;
            let databases = reply
                .database_list
                .into_iter()
                .flatten()
                .map(|found| catalog.database(&found.name));
            Ok((databases.collect::<Vec<_>>(), reply.next_token))
        };
        aws::pages(object.clone(), fetch).try_concat().await
    }

    pub(super) async fn federated_tables(
        &self,
        database: &Database,
        token: Option<String>,
    ) -> Result<(Vec<glue::Table>, Option<String>, aws::PageReservation), Error> {
        let request = self
            .0
            .athena
            .list_table_metadata()
            .catalog_name(&database.catalog.name);
        let request = request
            .database_name(&database.spelling)
            .set_next_token(token);
        let object = format!("database {}", database.name);
        let send = || request.clone().send();
        let (reply, reservation) = self
            .0
            .caller
            .call_for_page(Operation::ListTableMetadata, &object, send)
            .await?;
        let tables = reply
            .table_metadata_list
            .into_iter()
            .flatten()
            .filter_map(as_glue);
        Ok((tables.collect(), reply.next_token, reservation))
    }

    pub(super) async fn federated_table(
        &self,
        database: &Database,
        name: &TableName,
    ) -> Result<Option<glue::Table>, Error> {
        let send = || {
            self.0
                .athena
                .get_table_metadata()
                .catalog_name(&database.catalog.name)
                .database_name(&database.spelling)
                .table_name(name.table())
                .send()
        };
        let reply = self
            .0
            .caller
            .call(Operation::GetTableMetadata, name, send)
            .await?;
        Ok(reply.table_metadata.and_then(as_glue))
    }
}

/// Athena folds the storage descriptor into the parameters; this unfolds it.
fn as_glue(table: TableMetadata) -> Option<glue::Table> {
    let mut parameters = table.parameters.unwrap_or_default();
    let library = parameters.remove("serde.serialization.lib");
    let storage = glue::StorageDescriptor::builder()
        .set_columns(Some(columns(table.columns)))
        .set_location(parameters.remove("location"))
        .set_input_format(parameters.remove("inputformat"))
        .set_output_format(parameters.remove("outputformat"))
        .serde_info(
            glue::SerDeInfo::builder()
                .set_serialization_library(library)
                .build(),
        );
    glue::Table::builder()
        .name(table.name)
        .set_table_type(table.table_type)
        .storage_descriptor(storage.build())
        .set_partition_keys(Some(columns(table.partition_keys)))
        .set_parameters(Some(parameters))
        .build()
        .ok()
}

fn columns(columns: Option<Vec<Column>>) -> Vec<glue::Column> {
    let convert = |column: Column| {
        let named = glue::Column::builder().name(column.name);
        named
            .set_type(column.r#type)
            .set_comment(column.comment)
            .build()
            .ok()
    };
    columns.into_iter().flatten().filter_map(convert).collect()
}
