mock_provider "aws" {}

run "refuses_values_that_would_widen_or_empty_the_role" {
  command = plan
  variables {
    agent_role_arn   = "arn:aws:iam::999999999999:root"
    external_id      = ""
    regions          = ["*"]
    data_bucket_arns = []
    query_identity   = "false"
    workgroup        = "*"
    results_arn      = "arn:aws:s3:::results"
  }
  expect_failures = [
    var.agent_role_arn,
    var.external_id,
    var.regions,
    var.data_bucket_arns,
    var.query_identity,
    var.workgroup,
    var.results_arn,
  ]
}
