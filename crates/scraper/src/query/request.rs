//! Builds the request that starts a query.

use std::time::Duration;

use aws_sdk_athena::operation::start_query_execution::builders::StartQueryExecutionFluentBuilder;
use aws_sdk_athena::types::{
    EncryptionConfiguration, EncryptionOption, QueryExecutionContext, ResultConfiguration,
    ResultReuseByAgeConfiguration, ResultReuseConfiguration,
};

use super::{Encryption, QuerySettings, Statement};
use crate::{Error, Execution, Scraper};

impl Scraper {
    /// Every query starts from this request, so none can pass by the check of the workgroup.
    pub(super) async fn start_request(
        &self,
        statement: &Statement,
    ) -> Result<StartQueryExecutionFluentBuilder, Error> {
        let settings = &self.settings().query;
        let workgroup = self.check_workgroup().await?;
        // With managed results, naming a location is an error.
        let workgroup_decides = workgroup.is_some_and(|results| results.overrides_ours);
        let context = QueryExecutionContext::builder()
            .catalog(statement.database.catalog())
            .database(statement.database.database());
        let parameters = Some(statement.parameters.clone()).filter(|given| !given.is_empty());
        let reuse_max_age = settings.reuse_max_age.filter(|_| statement.may_reuse);
        let request = self.0.athena.start_query_execution();
        Ok(request
            // Every retry of this request carries the same token, so Athena starts it once.
            .client_request_token(uuid::Uuid::new_v4().to_string())
            .query_string(format!("{}{}", Execution::OWN_QUERY_MARK, statement.sql))
            .work_group(&settings.workgroup)
            .query_execution_context(context.build())
            .set_execution_parameters(parameters)
            .set_result_reuse_configuration(reuse_max_age.map(reuse_configuration))
            .set_result_configuration(
                result_configuration(settings).filter(|_| !workgroup_decides),
            ))
    }
}

fn reuse_configuration(max_age: Duration) -> ResultReuseConfiguration {
    let minutes = i32::try_from(max_age.as_secs() / 60).unwrap_or(i32::MAX);
    let by_age = ResultReuseByAgeConfiguration::builder()
        .enabled(true)
        .max_age_in_minutes(minutes);
    ResultReuseConfiguration::builder()
        .result_reuse_by_age_configuration(by_age.build())
        .build()
}

fn result_configuration(settings: &QuerySettings) -> Option<ResultConfiguration> {
    let is_configured = settings.output_location.is_some() || settings.encryption.is_some();
    let encryption = settings
        .encryption
        .as_ref()
        .and_then(encryption_configuration);
    let results = ResultConfiguration::builder()
        .set_output_location(settings.output_location.clone())
        .set_encryption_configuration(encryption);
    is_configured.then(|| results.build())
}

fn encryption_configuration(encryption: &Encryption) -> Option<EncryptionConfiguration> {
    let builder = EncryptionConfiguration::builder();
    let builder = match encryption {
        Encryption::SseS3 => builder.encryption_option(EncryptionOption::SseS3),
        Encryption::SseKms(key) => builder
            .encryption_option(EncryptionOption::SseKms)
            .kms_key(key),
        Encryption::CseKms(key) => builder
            .encryption_option(EncryptionOption::CseKms)
            .kms_key(key),
    };
    builder.build().ok()
}
