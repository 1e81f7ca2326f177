# The role through which athena-agent reads the provider's account. Call the module once for each account.

terraform {
  required_version = ">= 1.3"
  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = ">= 5.0"
    }
  }
}

data "aws_caller_identity" "current" {}

data "aws_partition" "current" {}

resource "aws_iam_role" "this" {
  name        = var.role_name
  description = "Lets athena-agent read Athena and Glue metadata"
  tags        = var.tags
  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Principal = { AWS = var.agent_role_arn }
      Action    = "sts:AssumeRole"
      Condition = { StringEquals = { "sts:ExternalId" = var.external_id } }
    }]
  })
}

resource "aws_iam_role_policy" "this" {
  name   = "athena-agent"
  role   = aws_iam_role.this.name
  policy = jsonencode(local.policy)
}

output "role_arn" {
  description = "What Lake Formation grants, key policies and other accounts' bucket policies must name."
  value       = aws_iam_role.this.arn
}
