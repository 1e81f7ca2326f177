# Roles are global, so deploy this to one region only. A service-managed StackSet skips the management
# account: to read that one too, deploy this there as a plain stack.
AWSTemplateFormatVersion: "2010-09-09"
Description: The role through which athena-agent reads this account

Parameters:
  AgentRoleArn:
    Type: String
    Description: The agent's own role, which must exist already. No other identity can assume this one.
    AllowedPattern: arn:[a-z-]+:iam::[0-9]{12}:role/[\w+=,.@/-]+
  ExternalId:
    Type: String
    Description: The organization's external_id in the agent's config.
    AllowedPattern: '[\w+=,.@:/-]{2,}'
    MaxLength: 1224
  RoleName:
    Type: String
    Description: The organization's role_name in the agent's config.
    AllowedPattern: '[\w+=,.@-]{1,64}'
    Default: athena-agent
  Regions:
    Type: CommaDelimitedList
    Description: The organization's regions in the agent's config, such as eu-west-1,us-east-1.
    AllowedPattern: "[a-z]+(-[a-z]+)+-[0-9]+"
  DataBucketArns:
    Type: CommaDelimitedList
    Description: The buckets that hold tables, such as arn:aws:s3:::lake,arn:aws:s3:::acme-data-*.
    AllowedPattern: arn:[a-z-]+:s3:::[a-z0-9.*-]+
  ReadFooters:
    Type: String
    Description: Whether metrics.read_footers is on for any table. The role can then read every file in the data buckets.
    AllowedValues: ["true", "false"]
    Default: "false"
  QueryIdentity:
    Type: String
    Description: As query_logs.identity. Unless it is off, the role can read CloudTrail's event history, of every service.
    AllowedValues: ["off", role, user]
    Default: "off"
  AllowSql:
    Type: String
    Description: As tasks.allow_sql. The role can then query, and read every file in the data buckets.
    AllowedValues: ["true", "false"]
    Default: "false"
  Workgroup:
    Type: String
    Description: With AllowSql, the workgroup that the queries run in, as athena.workgroup.
    AllowedPattern: "[a-zA-Z0-9._-]{1,128}"
    Default: primary
  ResultsArn:
    Type: String
    Description: >-
      With AllowSql, the folder that the workgroup writes results to, such as arn:aws:s3:::acme-results-*/athena/.
      Empty for a workgroup with managed results.
    AllowedPattern: (arn:[a-z-]+:s3:::[a-z0-9.*-]+/([\w.=-]+/)*)?
    Default: ""

Conditions:
  ReadsFooters: !Equals [!Ref ReadFooters, "true"]
  ReadsIdentity: !Not [!Equals [!Ref QueryIdentity, "off"]]
  RunsSql: !Equals [!Ref AllowSql, "true"]
  WritesResults: !Not [!Equals [!Ref ResultsArn, ""]]

Resources:
  Role:
    Type: AWS::IAM::Role
    Properties:
      RoleName: !Ref RoleName
      Description: Lets athena-agent read Athena and Glue metadata
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {AWS: !Ref AgentRoleArn}
            Action: sts:AssumeRole
            Condition:
              StringEquals: {sts:ExternalId: !Ref ExternalId}
      # Together these grant what `athena-agent iam-policy` prints for the organization without a scope.
      # A StackSet's template cannot loop, so a condition names the regions in place of an ARN for each.
      Policies:
        - PolicyName: read-metadata
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: ReadCatalog
                Effect: Allow
                Action:
                  - glue:GetDatabases
                  - glue:GetDatabase
                  - glue:GetTables
                  - glue:GetTable
                  - glue:GetTableVersions
                  - glue:GetPartitions
                  - !If [RunsSql, glue:GetPartition, !Ref AWS::NoValue]
                  - !If [RunsSql, glue:BatchGetPartition, !Ref AWS::NoValue]
                Resource:
                  - !Sub arn:${AWS::Partition}:glue:*:${AWS::AccountId}:catalog
                  - !Sub arn:${AWS::Partition}:glue:*:${AWS::AccountId}:database/*
                  - !Sub arn:${AWS::Partition}:glue:*:${AWS::AccountId}:table/*/*
                Condition:
                  StringEquals: {aws:RequestedRegion: !Ref Regions}
              - Sid: ReadRegisteredSchemas
                Effect: Allow
                Action: glue:GetSchemaVersion
                Resource: "*"
              - Sid: ListTableFolders
                Effect: Allow
                Action: s3:ListBucket
                Resource: !Ref DataBucketArns
              # Joining and splitting again puts each suffix after each bucket.
              - Sid: ReadTableMetadata
                Effect: Allow
                Action: s3:GetObject
                Resource: !Split
                  - ","
                  - !Sub
                    - "${Folder}/*/metadata/*.avro,${File}/*.metadata.json*,\
                      ${List}/*/snap-*-????-????????????.avro,${Manifest}/*-????-????????????-m*.avro,\
                      ${Log}/*_delta_log/*,${Timeline}/*.hoodie/*.replacecommit"
                    - Folder: !Join ["/*/metadata/*.avro,", !Ref DataBucketArns]
                      File: !Join ["/*.metadata.json*,", !Ref DataBucketArns]
                      List: !Join ["/*/snap-*-????-????????????.avro,", !Ref DataBucketArns]
                      Manifest: !Join ["/*-????-????????????-m*.avro,", !Ref DataBucketArns]
                      Log: !Join ["/*_delta_log/*,", !Ref DataBucketArns]
                      Timeline: !Join ["/*.hoodie/*.replacecommit,", !Ref DataBucketArns]
              - !If
                - ReadsFooters
                - Sid: ReadFooters
                  Effect: Allow
                  Action: s3:GetObject
                  Resource: !Split
                    - ","
                    - !Sub
                      - ${Objects}/*
                      - Objects: !Join ["/*,", !Ref DataBucketArns]
                - !Ref AWS::NoValue
              - Sid: ListWorkgroups
                Effect: Allow
                Action: athena:ListWorkGroups
                Resource: "*"
              - Sid: ReadHistory
                Effect: Allow
                Action: [athena:ListQueryExecutions, athena:BatchGetQueryExecution, athena:GetPreparedStatement]
                Resource: !Sub arn:${AWS::Partition}:athena:*:${AWS::AccountId}:workgroup/*
                Condition:
                  StringEquals: {aws:RequestedRegion: !Ref Regions}
              - !If
                - ReadsIdentity
                - Sid: ReadWhoRanQueries
                  Effect: Allow
                  Action: cloudtrail:LookupEvents
                  Resource: "*"
                - !Ref AWS::NoValue
        - !If
          - RunsSql
          - PolicyName: run-sql
            PolicyDocument:
              Version: "2012-10-17"
              Statement:
                - Sid: RunQueries
                  Effect: Allow
                  Action:
                    - athena:StartQueryExecution
                    - athena:GetQueryExecution
                    - athena:GetQueryResults
                    - athena:StopQueryExecution
                    - athena:GetWorkGroup
                  Resource: !Sub arn:${AWS::Partition}:athena:*:${AWS::AccountId}:workgroup/${Workgroup}
                  Condition:
                    StringEquals: {aws:RequestedRegion: !Ref Regions}
                - Sid: FindTheDefaultDatabase
                  Effect: Allow
                  Action: glue:GetDatabase
                  Resource:
                    - !Sub arn:${AWS::Partition}:glue:*:${AWS::AccountId}:catalog
                    - !Sub arn:${AWS::Partition}:glue:*:${AWS::AccountId}:database/default
                  Condition:
                    StringEquals: {aws:RequestedRegion: !Ref Regions}
                - Sid: QueryTableData
                  Effect: Allow
                  Action: [s3:GetObject, s3:GetBucketLocation]
                  Resource: !Split
                    - ","
                    - !Sub
                      - ${Buckets},${Objects}/*
                      - Buckets: !Join [",", !Ref DataBucketArns]
                        Objects: !Join ["/*,", !Ref DataBucketArns]
                - Sid: QueryGovernedTables
                  Effect: Allow
                  Action: lakeformation:GetDataAccess
                  Resource: "*"
                - !If
                  - WritesResults
                  - Sid: WriteResults
                    Effect: Allow
                    Action: [s3:GetBucketLocation, s3:ListBucket, s3:GetObject, s3:PutObject, s3:AbortMultipartUpload]
                    Resource:
                      - !Select [0, !Split [/, !Ref ResultsArn]]
                      - !Sub ${ResultsArn}*
                  - !Ref AWS::NoValue
          - !Ref AWS::NoValue

Outputs:
  RoleArn:
    Description: What Lake Formation grants, key policies and other accounts' bucket policies must name.
    Value: !GetAtt Role.Arn
