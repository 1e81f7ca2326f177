variable "agent_role_arn" {
  description = "The agent's own role, which must exist already. No other identity can assume this one."
  type        = string
  validation {
    condition     = can(regex("^arn:[a-z-]+:iam::[0-9]{12}:role/[\\w+=,.@/-]+$", var.agent_role_arn))
    error_message = "Give the ARN of one IAM role."
  }
}

variable "external_id" {
  description = "The organization's external_id in the agent's config."
  type        = string
  validation {
    condition     = can(regex("^[\\w+=,.@:/-]{2,}$", var.external_id))
    error_message = "Give at least two letters, digits or characters of _+=,.@:/-."
  }
}

variable "role_name" {
  description = "The organization's role_name in the agent's config."
  type        = string
  default     = "athena-agent"
  nullable    = false
}

variable "regions" {
  description = "The organization's regions in the agent's config."
  type        = list(string)
  validation {
    condition     = length(var.regions) > 0 && alltrue([for region in var.regions : can(regex("^[a-z]+(-[a-z]+)+-[0-9]+$", region))])
    error_message = "Give at least one region, such as eu-west-1."
  }
}

variable "data_bucket_arns" {
  description = "The buckets that hold tables, such as arn:aws:s3:::lake or arn:aws:s3:::acme-data-*."
  type        = list(string)
  validation {
    condition     = length(var.data_bucket_arns) > 0 && alltrue([for arn in var.data_bucket_arns : can(regex("^arn:[a-z-]+:s3:::[a-z0-9.*-]+$", arn))])
    error_message = "Give at least one bucket's ARN, such as arn:aws:s3:::lake."
  }
}

variable "read_footers" {
  description = "Whether metrics.read_footers is on for any table. The role can then read every file in the data buckets."
  type        = bool
  default     = false
}

variable "query_identity" {
  description = "As query_logs.identity. Unless it is off, the role can read CloudTrail's event history, of every service."
  type        = string
  default     = "off"
  validation {
    condition     = contains(["off", "role", "user"], var.query_identity)
    error_message = "Give off, role or user."
  }
}

variable "allow_sql" {
  description = "As tasks.allow_sql. The role can then query, and read every file in the data buckets."
  type        = bool
  default     = false
}

variable "workgroup" {
  description = "With allow_sql, the workgroup that the queries run in, as athena.workgroup."
  type        = string
  default     = "primary"
  validation {
    condition     = can(regex("^[a-zA-Z0-9._-]{1,128}$", var.workgroup))
    error_message = "Give the name of one workgroup."
  }
}

variable "results_arn" {
  description = "With allow_sql, the folder that the workgroup writes results to. Empty for a workgroup with managed results."
  type        = string
  default     = ""
  validation {
    condition     = can(regex("^(arn:[a-z-]+:s3:::[a-z0-9.*-]+/([\\w.=-]+/)*)?$", var.results_arn))
    error_message = "Give an ARN that ends with a slash, such as arn:aws:s3:::acme-results-*/athena/."
  }
}

variable "tags" {
  description = "The role's tags."
  type        = map(string)
  default     = {}
}
