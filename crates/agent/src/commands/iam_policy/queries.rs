//! What it takes to run SQL. Athena acts with the caller's permissions, so this goes beyond the agent's own calls.

use athena_agent_scraper::{Encryption, Operation, QuerySettings, S3Url};

use super::arns::{Arns, escaped};
use super::{Policy, actions, any_resource};

const RESULT_WRITES: [&str; 5] = [
    "s3:GetBucketLocation",
    "s3:ListBucket",
    "s3:GetObject",
    "s3:PutObject",
    "s3:AbortMultipartUpload",
];

impl Policy {
    pub(super) fn allow_queries(&mut self, arns: &Arns, query: &QuerySettings, reads_data: bool) {
        self.allow(
            "RunQueries",
            actions([
                Operation::StartQueryExecution,
                Operation::GetQueryExecution,
                Operation::GetQueryResults,
                Operation::StopQueryExecution,
                Operation::GetWorkGroup,
            ]),
            [arns.athena("workgroup", &query.workgroup)],
        );
        // Athena looks up `default` and the query's own database, whichever tables the query reads.
        let database = format!("database/{}", escaped(&query.database.to_lowercase()));
        self.allow(
            "FindTheDefaultDatabase",
            ["glue:GetDatabase"],
            ["catalog", "database/default", &database].map(|resource| arns.glue(resource)),
        );
        if reads_data {
            self.allow(
                "QueryTableData",
                ["s3:GetObject", "s3:GetBucketLocation"],
                [arns.data_buckets(), arns.data_objects(&["*"])].concat(),
            );
            self.allow(
                "QueryGovernedTables",
                ["lakeformation:GetDataAccess"],
                any_resource(),
            );
        }
        self.allow_results(arns, query);
    }

    fn allow_results(&mut self, arns: &Arns, query: &QuerySettings) {
        if let Some(location) = query.output_location.as_deref().and_then(S3Url::parse) {
            let folder = location.into_folder();
            let delete = (!query.keep_results).then_some(Operation::DeleteObject.action());
            self.allow(
                "WriteResults",
                RESULT_WRITES.into_iter().chain(delete),
                [arns.s3(&folder.bucket), arns.s3_object(&folder) + "*"],
            );
        } else {
            self.warnings.insert(
                "unless the workgroup has managed results, set `query.output_location` to its location, so that the policy covers it".to_owned()
            );
        }
        if let Some(Encryption::SseKms(key) | Encryption::CseKms(key)) = &query.encryption {
            let key = if key.starts_with("arn:") {
                key.clone()
            } else {
                arns.regional("kms", &format!("key/{key}"))
            };
            self.allow(
                "EncryptResults",
                ["kms:GenerateDataKey", "kms:Encrypt", "kms:Decrypt"],
                [key],
            );
        }
    }
}
