//! The closed set of AWS calls that the agent can make.

use athena_agent_model::Prices;

macro_rules! operations {
    ($($name:ident => $action:literal,)*) => {
        /// An AWS call. These are all that the library makes, apart from fetching credentials.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Operation {
            $(#[doc = concat!("Needs `", $action, "`.")] $name,)*
        }

        impl Operation {
            /// Every operation.
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            /// Its name in the API.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                }
            }

            /// The IAM action that allows it.
            pub fn action(self) -> &'static str {
                match self {
                    $(Self::$name => $action,)*
                }
            }
        }
    };
}

operations! {
    GetCallerIdentity => "sts:GetCallerIdentity",
    GetCatalogs => "glue:GetCatalogs",
    GetDatabases => "glue:GetDatabases",
    GetDatabase => "glue:GetDatabase",
    GetTables => "glue:GetTables",
    GetTable => "glue:GetTable",
    GetTableVersions => "glue:GetTableVersions",
    GetPartitions => "glue:GetPartitions",
    GetSchemaVersion => "glue:GetSchemaVersion",
    GetResourceLFTags => "lakeformation:GetResourceLFTags",
    ListObjectsV2 => "s3:ListBucket",
    GetObject => "s3:GetObject",
    PutObject => "s3:PutObject",
    DeleteObject => "s3:DeleteObject",
    ListDataCatalogs => "athena:ListDataCatalogs",
    GetDataCatalog => "athena:GetDataCatalog",
    ListDatabases => "athena:ListDatabases",
    ListTableMetadata => "athena:ListTableMetadata",
    GetTableMetadata => "athena:GetTableMetadata",
    ListWorkGroups => "athena:ListWorkGroups",
    GetWorkGroup => "athena:GetWorkGroup",
    ListQueryExecutions => "athena:ListQueryExecutions",
    BatchGetQueryExecution => "athena:BatchGetQueryExecution",
    GetPreparedStatement => "athena:GetPreparedStatement",
    StartQueryExecution => "athena:StartQueryExecution",
    GetQueryExecution => "athena:GetQueryExecution",
    GetQueryResults => "athena:GetQueryResults",
    StopQueryExecution => "athena:StopQueryExecution",
    LookupEvents => "cloudtrail:LookupEvents",
    ListAccounts => "organizations:ListAccounts",
}

impl Operation {
    /// The service's prefix in IAM, such as `glue`.
    pub fn service(self) -> &'static str {
        self.action()
            .split_once(':')
            .map_or("", |(service, _)| service)
    }

    /// What one request costs, in US dollars.
    pub fn price(self, prices: &Prices) -> f64 {
        let per_million = match self {
            Self::GetObject => prices.s3_get_usd_per_million,
            Self::ListObjectsV2 | Self::PutObject => prices.s3_list_usd_per_million,
            _ if self.service() == "glue" => prices.glue_usd_per_million,
            _ => 0.0,
        };
        per_million / 1e6
    }

    /// Whether its error messages can quote SQL or data.
    pub(crate) fn has_private_errors(self) -> bool {
        matches!(
            self,
            Self::StartQueryExecution
                | Self::GetQueryResults
                | Self::GetPartitions
                | Self::GetPreparedStatement
        )
    }
}
