# What `athena-agent iam-policy` prints for the organization without a scope.

locals {
  partition = data.aws_partition.current.partition
  account   = data.aws_caller_identity.current.account_id
  glue      = [for region in var.regions : "arn:${local.partition}:glue:${region}:${local.account}"]
  athena    = [for region in var.regions : "arn:${local.partition}:athena:${region}:${local.account}"]

  # Where Iceberg, Delta and Hudi keep the metadata that is read.
  metadata_keys = [
    "*/metadata/*.avro",
    "*.metadata.json*",
    "*/snap-*-????-????????????.avro",
    "*-????-????????????-m*.avro",
    "*_delta_log/*",
    "*.hoodie/*.replacecommit",
  ]

  statements = {
    ReadCatalog = {
      enabled = true
      actions = concat(
        ["glue:GetDatabases", "glue:GetDatabase", "glue:GetTables", "glue:GetTable", "glue:GetTableVersions", "glue:GetPartitions"],
        var.allow_sql ? ["glue:GetPartition", "glue:BatchGetPartition"] : [],
      )
      resources = flatten([for arn in local.glue : ["${arn}:catalog", "${arn}:database/*", "${arn}:table/*/*"]])
    }
    ReadRegisteredSchemas = {
      enabled   = true
      actions   = ["glue:GetSchemaVersion"]
      resources = ["*"]
    }
    ListTableFolders = {
      enabled   = true
      actions   = ["s3:ListBucket"]
      resources = var.data_bucket_arns
    }
    ReadTableMetadata = {
      enabled   = true
      actions   = ["s3:GetObject"]
      resources = [for pair in setproduct(var.data_bucket_arns, local.metadata_keys) : join("/", pair)]
    }
    ReadFooters = {
      enabled   = var.read_footers
      actions   = ["s3:GetObject"]
      resources = formatlist("%s/*", var.data_bucket_arns)
    }
    ListWorkgroups = {
      enabled   = true
      actions   = ["athena:ListWorkGroups"]
      resources = ["*"]
    }
    ReadHistory = {
      enabled   = true
      actions   = ["athena:ListQueryExecutions", "athena:BatchGetQueryExecution", "athena:GetPreparedStatement"]
      resources = formatlist("%s:workgroup/*", local.athena)
    }
    ReadWhoRanQueries = {
      enabled   = var.query_identity != "off"
      actions   = ["cloudtrail:LookupEvents"]
      resources = ["*"]
    }
    RunQueries = {
      enabled = var.allow_sql
      actions = [
        "athena:StartQueryExecution",
        "athena:GetQueryExecution",
        "athena:GetQueryResults",
        "athena:StopQueryExecution",
        "athena:GetWorkGroup",
      ]
      resources = formatlist("%s:workgroup/%s", local.athena, var.workgroup)
    }
    FindTheDefaultDatabase = {
      enabled   = var.allow_sql
      actions   = ["glue:GetDatabase"]
      resources = flatten([for arn in local.glue : ["${arn}:catalog", "${arn}:database/default"]])
    }
    QueryTableData = {
      enabled   = var.allow_sql
      actions   = ["s3:GetObject", "s3:GetBucketLocation"]
      resources = concat(var.data_bucket_arns, formatlist("%s/*", var.data_bucket_arns))
    }
    QueryGovernedTables = {
      enabled   = var.allow_sql
      actions   = ["lakeformation:GetDataAccess"]
      resources = ["*"]
    }
    WriteResults = {
      enabled   = var.allow_sql && var.results_arn != ""
      actions   = ["s3:GetBucketLocation", "s3:ListBucket", "s3:GetObject", "s3:PutObject", "s3:AbortMultipartUpload"]
      resources = [split("/", var.results_arn)[0], "${var.results_arn}*"]
    }
  }

  policy = {
    Version = "2012-10-17"
    Statement = [
      for sid, statement in local.statements :
      { Sid = sid, Effect = "Allow", Action = statement.actions, Resource = statement.resources } if statement.enabled
    ]
  }
}
