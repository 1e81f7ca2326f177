//! Single calls that show whether a permission is there, at no more cost than one request.

use aws_sdk_athena::types::WorkGroupConfiguration;
use futures::TryStreamExt;

use crate::catalog::Storage;
use crate::s3::Depth;
use crate::{Error, Facts, Operation, S3Url, Scraper};

/// Where a workgroup puts results.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WorkgroupResults {
    /// Whether Athena keeps them itself.
    pub is_managed: bool,
    /// Whether the workgroup's settings win over a query's own.
    pub overrides_ours: bool,
    /// The workgroup's own location.
    pub location: Option<String>,
}

impl Scraper {
    /// A workgroup's settings.
    pub(crate) async fn workgroup_configuration(
        &self,
        name: &str,
    ) -> Result<Option<WorkGroupConfiguration>, Error> {
        let object = format!("workgroup {name}");
        let send = || self.0.athena.get_work_group().work_group(name).send();
        let reply = self
            .0
            .caller
            .call(Operation::GetWorkGroup, &object, send)
            .await?;
        Ok(reply.work_group.and_then(|group| group.configuration))
    }

    /// Where the configured workgroup puts results.
    pub async fn workgroup_results(&self) -> Result<WorkgroupResults, Error> {
        let name = &self.settings().query.workgroup;
        let config = self.workgroup_configuration(name).await?;
        let config = config.as_ref();
        let is_managed = config
            .and_then(|config| config.managed_query_results_configuration())
            .is_some_and(|managed| managed.enabled);
        let is_enforced =
            config.and_then(|config| config.enforce_work_group_configuration) == Some(true);
        let location =
            config.and_then(|config| config.result_configuration()?.output_location.clone());
        Ok(WorkgroupResults {
            is_managed,
            overrides_ours: is_managed || is_enforced && location.is_some(),
            location,
        })
    }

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
    pub async fn probe_partitions(&self, facts: &Facts) -> Result<bool, Error> {
        let Storage::Hive(table) = &facts.storage else {
            return Ok(false);
        };
        if table.keys.is_empty() || table.projection.is_some() {
            return Ok(false);
        }
        let at = &table.address;
        let request = self
            .glue_for(at)
            .get_partitions()
            .catalog_id(&at.catalog_id);
        let request = request
            .database_name(&at.database)
            .table_name(&at.table)
            .max_results(1);
        let object = format!("{}.{}", at.database, at.table);
        self.0
            .caller
            .call(Operation::GetPartitions, &object, || request.clone().send())
            .await
            .map(|_| true)
    }
}
