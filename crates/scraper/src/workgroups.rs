//! Athena's calls about workgroups, which both history and queries need.

use aws_sdk_athena::types::{WorkGroupConfiguration, WorkGroupSummary};
use futures::TryStreamExt;

use crate::{Error, Operation, Scraper, aws};

impl Scraper {
    pub(crate) async fn list_workgroups(&self) -> Result<Vec<WorkGroupSummary>, Error> {
        let object = "the list of workgroups";
        let fetch = |token: Option<String>| async move {
            let request = self.0.athena.list_work_groups().set_next_token(token);
            let send = || request.clone().send();
            let reply = self
                .0
                .caller
                .call(Operation::ListWorkGroups, &object, send)
                .await?;
            Ok((reply.work_groups.unwrap_or_default(), reply.next_token))
        };
        aws::pages(object.to_owned(), fetch).try_concat().await
    }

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
}
