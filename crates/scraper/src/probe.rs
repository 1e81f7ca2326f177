//! Single calls that show whether a permission is there, at no more cost than one request.

use futures::TryStreamExt;

use crate::catalog::Storage;
use crate::s3::Depth;
use crate::{Error, Operation, S3Url, Scraper, TableMetadata};

impl Scraper {
    /// Lists one page of a folder.
    pub async fn probe_listing(&self, folder: &S3Url) -> Result<(), Error> {
        self.0
            .s3
            .list(folder, Depth::OneLevel, None)
            .try_next()
            .await
            .map(drop)
    }

    /// Asks for one of a table's partitions. Gives `false` where it has none to ask for.
    pub async fn probe_partitions(&self, metadata: &TableMetadata) -> Result<bool, Error> {
        let Storage::Hive(table) = &metadata.storage else {
            return Ok(false);
        };
        if table.keys.is_empty() || table.projection.is_some() {
            return Ok(false);
        }
        let address = &table.address;
        let request = self
            .glue_for(address)
            .get_partitions()
            .catalog_id(&address.catalog_id);
        let request = request
            .database_name(&address.database)
            .table_name(&address.table)
            .max_results(1);
        let object = format!("{}.{}", address.database, address.table);
        self.0
            .caller
            .call(Operation::GetPartitions, &object, || request.clone().send())
            .await
            .map(|_| true)
    }
}
