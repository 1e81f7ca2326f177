AWSTemplateFormatVersion: "2010-09-09"
Description: athena-agent on ECS Fargate, reading this account and region, or a whole organization

Metadata:
  cfn-lint:
    config:
      # These take the empty default of DataBucketArns for an ARN. The rule OneAccount keeps it from being used as one.
      ignore_checks: [W1030, W1033]

Parameters:
  Image:
    Type: String
    Description: The image that you built and pushed, with its tag or digest.
    MinLength: 1
  Architecture:
    Type: String
    Description: What the image was built for.
    AllowedValues: [X86_64, ARM64]
    Default: X86_64
  SecretArn:
    Type: String
    Description: The full ARN of a Secrets Manager secret, JSON with the keys client_id and client_secret.
    AllowedPattern: arn:[a-z-]+:secretsmanager:.+
  Endpoint:
    Type: String
    Description: The backend. The US region is api.us.synq.io:443.
    AllowedPattern: .+:443
    Default: developer.synq.io:443
  ConnectionId:
    Type: String
    Description: >-
      The id that the backend knows this account by, in lower case. Each stack needs its own.
      An organization's connections are named ID-ACCOUNT-REGION.
    AllowedPattern: "[a-z0-9]+([-_][a-z0-9]+)*"
    Default: lake
  Scope:
    Type: String
    Description: 'What to read, such as {include: [{schema: "shop*"}]}. Empty means everything.'
    Default: ""
  DataBucketArns:
    Type: CommaDelimitedList
    Description: The buckets that hold tables, such as arn:aws:s3:::lake,arn:aws:s3:::raw. Not for an organization.
    AllowedPattern: (arn:[a-z-]+:s3:::[a-z0-9.*-]+)?
    Default: ""
  AllowSql:
    Type: String
    Description: Run the backend's read-only SQL monitors. The role can then query, and read every file in the data buckets.
    AllowedValues: ["true", "false"]
    Default: "false"
  ReadFooters:
    Type: String
    Description: >-
      Count rows from Parquet and ORC footers: true, false, or tables such as mart.*,raw.events.
      Unless it is false, the role can read every file in the data buckets.
    AllowedPattern: true|false|.*[.*].*
    Default: "false"
  QueryIdentity:
    Type: String
    Description: >-
      Send who ran each query: the IAM role, or the user too.
      Unless it is off, the role can read this region's CloudTrail event history, of every service.
    AllowedValues: ["off", role, user]
    Default: "off"
  OrganizationRegions:
    Type: String
    Description: >-
      To read each account of the organization through the member role: the regions, such as eu-west-1,us-east-1.
      The stack must then be in the management account or a delegated administrator.
    AllowedPattern: "([a-z]+(-[a-z]+)+-[0-9]+(, ?)?)*"
    Default: ""
  Accounts:
    Type: String
    Description: 'Which accounts of the organization to read, by id or name, such as {exclude: ["sandbox-*"]}.'
    AllowedPattern: \{.*\}
    Default: "{}"
  ExternalId:
    Type: String
    Description: What the member role's trust policy asks for.
    AllowedPattern: '([\w+=,.@:/-]{2,})?'
    Default: ""
  MemberRoleName:
    Type: String
    Description: The role to assume in each account of the organization.
    AllowedPattern: '[\w+=,.@-]{1,64}'
    Default: athena-agent
  MemberWorkgroup:
    Type: String
    Description: Where SQL runs in each account of the organization. It needs managed results, or a result location.
    AllowedPattern: "[a-zA-Z0-9._-]{1,128}"
    Default: primary
  Vpc:
    Type: AWS::EC2::VPC::Id
  Subnets:
    Type: List<AWS::EC2::Subnet::Id>
    Description: They must reach AWS and the backend on port 443.
  AssignPublicIp:
    Type: String
    Description: ENABLED for public subnets without a NAT gateway.
    AllowedValues: [DISABLED, ENABLED]
    Default: DISABLED
  PrometheusSecurityGroup:
    Type: String
    Description: A security group that may reach the admin endpoints. Empty means none.
    Default: ""
  AlarmTopicArn:
    Type: String
    Description: An SNS topic for the alarms. Empty means that they notify nobody.
    Default: ""

Rules:
  OneAccount:
    RuleCondition: !Equals [!Ref OrganizationRegions, ""]
    Assertions:
      - Assert: !Not [Fn::Contains: [!Ref DataBucketArns, ""]]
        AssertDescription: Give DataBucketArns, or OrganizationRegions to read an organization.
  Organization:
    RuleCondition: !Not [!Equals [!Ref OrganizationRegions, ""]]
    Assertions:
      - Assert: !Not [!Equals [!Ref ExternalId, ""]]
        AssertDescription: An organization needs the ExternalId of its member role.

Conditions:
  ReadsOneAccount: !Equals [!Ref OrganizationRegions, ""]
  RunsSql: !And [!Condition ReadsOneAccount, !Equals [!Ref AllowSql, "true"]]
  ReadsFooters: !Not [!Equals [!Ref ReadFooters, "false"]]
  ReadsIdentity: !Not [!Equals [!Ref QueryIdentity, "off"]]
  IsScraped: !Not [!Equals [!Ref PrometheusSecurityGroup, ""]]
  Notifies: !Not [!Equals [!Ref AlarmTopicArn, ""]]

Resources:
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      LifecycleConfiguration:
        Rules:
          - Status: Enabled
            Prefix: results/
            ExpirationInDays: 1
            AbortIncompleteMultipartUpload: {DaysAfterInitiation: 1}

  BucketPolicy:
    Type: AWS::S3::BucketPolicy
    Properties:
      Bucket: !Ref Bucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
            Condition:
              Bool: {aws:SecureTransport: "false"}

  # A workgroup of its own keeps the agent's results and cost apart from everyone else's.
  Workgroup:
    Type: AWS::Athena::WorkGroup
    Condition: ReadsOneAccount
    Properties:
      Name: !Ref AWS::StackName
      RecursiveDeleteOption: true
      WorkGroupConfiguration:
        EnforceWorkGroupConfiguration: true
        ResultConfiguration:
          OutputLocation: !Sub s3://${Bucket}/results/

  TaskRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: ecs-tasks.amazonaws.com}
            Action: sts:AssumeRole
            Condition:
              StringEquals: {aws:SourceAccount: !Ref AWS::AccountId}
      # Together these grant what `athena-agent iam-policy --own` prints for the task's config without Scope and Accounts.
      Policies:
        - PolicyName: keep-checkpoints
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: KeepTheCheckpoint
                Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource: !If
                  - ReadsOneAccount
                  - !Sub ${Bucket.Arn}/checkpoints/${ConnectionId}/checkpoint.json*
                  - !Sub ${Bucket.Arn}/checkpoints/${ConnectionId}-*/checkpoint.json*
              - Sid: MissTheCheckpoint
                Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
        - !If
          - ReadsOneAccount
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
                    - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:catalog
                    - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/*
                    - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/*/*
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
                  Resource: !Sub arn:${AWS::Partition}:athena:${AWS::Region}:${AWS::AccountId}:workgroup/*
                - !If
                  - ReadsIdentity
                  - Sid: ReadWhoRanQueries
                    Effect: Allow
                    Action: cloudtrail:LookupEvents
                    Resource: "*"
                  - !Ref AWS::NoValue
          - PolicyName: reach-members
            PolicyDocument:
              Version: "2012-10-17"
              Statement:
                - Sid: ListAccounts
                  Effect: Allow
                  Action: organizations:ListAccounts
                  Resource: "*"
                - Sid: AssumeTheReader
                  Effect: Allow
                  Action: sts:AssumeRole
                  Resource: !Sub arn:${AWS::Partition}:iam::*:role/${MemberRoleName}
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
                  Resource: !Sub arn:${AWS::Partition}:athena:${AWS::Region}:${AWS::AccountId}:workgroup/${Workgroup}
                - Sid: FindTheDefaultDatabase
                  Effect: Allow
                  Action: glue:GetDatabase
                  Resource:
                    - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:catalog
                    - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/default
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
                - Sid: WriteResults
                  Effect: Allow
                  Action: [s3:GetBucketLocation, s3:ListBucket, s3:GetObject, s3:PutObject, s3:AbortMultipartUpload]
                  Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/results/*"]
          - !Ref AWS::NoValue

  ExecutionRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: ecs-tasks.amazonaws.com}
            Action: sts:AssumeRole
      ManagedPolicyArns:
        - !Sub arn:${AWS::Partition}:iam::aws:policy/service-role/AmazonECSTaskExecutionRolePolicy
      Policies:
        - PolicyName: read-secret
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource: !Ref SecretArn

  Logs:
    Type: AWS::Logs::LogGroup
    # Kept so that a stack that rolled back still says why.
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      RetentionInDays: 30

  Task:
    Type: AWS::ECS::TaskDefinition
    Properties:
      RequiresCompatibilities: [FARGATE]
      NetworkMode: awsvpc
      Cpu: "256"
      Memory: "512"
      RuntimePlatform: {OperatingSystemFamily: LINUX, CpuArchitecture: !Ref Architecture}
      TaskRoleArn: !GetAtt TaskRole.Arn
      ExecutionRoleArn: !GetAtt ExecutionRole.Arn
      # The store ends with the task, and is filled again from AWS. The checkpoint is in the bucket.
      Volumes:
        - Name: state
      ContainerDefinitions:
        - Name: athena-agent
          Image: !Ref Image
          ReadonlyRootFilesystem: true
          LinuxParameters:
            Capabilities: {Drop: [ALL]}
          MountPoints:
            - {SourceVolume: state, ContainerPath: /var/lib/athena-agent}
          PortMappings:
            - ContainerPort: 9464
          Environment:
            - {Name: ATHENA_AGENT_AGENT__NAME, Value: !Ref AWS::StackName}
            - {Name: ATHENA_AGENT_AGENT__ADMIN_ADDR, Value: "0.0.0.0:9464"}
            - {Name: ATHENA_AGENT_AGENT__LOG_JSON, Value: "true"}
            - {Name: ATHENA_AGENT_SYNQ__ENDPOINT, Value: !Ref Endpoint}
            - {Name: ATHENA_AGENT_STATE__CHECKPOINT_URL, Value: !Sub "s3://${Bucket}/checkpoints"}
            - {Name: ATHENA_AGENT_TASKS__ALLOW_SQL, Value: !Ref AllowSql}
            - {Name: ATHENA_AGENT_CONNECTION_DEFAULTS__ATHENA__SCOPE, Value: !Ref Scope}
            - {Name: ATHENA_AGENT_CONNECTION_DEFAULTS__METRICS__READ_FOOTERS, Value: !Ref ReadFooters}
            - {Name: ATHENA_AGENT_CONNECTION_DEFAULTS__QUERY_LOGS__IDENTITY, Value: !Ref QueryIdentity}
            - Name: ATHENA_AGENT_CONNECTION_DEFAULTS__ATHENA__WORKGROUP
              Value: !If [ReadsOneAccount, !Ref Workgroup, !Ref MemberWorkgroup]
            - !If
              - ReadsOneAccount
              - Name: !Sub ATHENA_AGENT_CONNECTIONS__${ConnectionId}
                Value: !Sub "{athena: {region: ${AWS::Region}}, query: {output_location: 's3://${Bucket}/results/'}}"
              - Name: !Sub ATHENA_AGENT_ORGANIZATIONS__${ConnectionId}
                Value: !Sub >-
                  {role_name: '${MemberRoleName}', external_id: '${ExternalId}',
                  regions: [${OrganizationRegions}], accounts: ${Accounts}}
          Secrets:
            - {Name: SYNQ_CLIENT_ID, ValueFrom: !Sub "${SecretArn}:client_id::"}
            - {Name: SYNQ_CLIENT_SECRET, ValueFrom: !Sub "${SecretArn}:client_secret::"}
          HealthCheck:
            Command: [CMD, athena-agent, health]
            Timeout: 10
            StartPeriod: 10
          LogConfiguration:
            LogDriver: awslogs
            Options:
              awslogs-group: !Ref Logs
              awslogs-region: !Ref AWS::Region
              awslogs-stream-prefix: agent

  SecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: athena-agent
      VpcId: !Ref Vpc
      SecurityGroupEgress:
        - {IpProtocol: tcp, FromPort: 443, ToPort: 443, CidrIp: 0.0.0.0/0}
      SecurityGroupIngress: !If
        - IsScraped
        - [{IpProtocol: tcp, FromPort: 9464, ToPort: 9464, SourceSecurityGroupId: !Ref PrometheusSecurityGroup}]
        - !Ref AWS::NoValue

  Cluster:
    Type: AWS::ECS::Cluster
    Properties:
      ClusterName: !Ref AWS::StackName

  Service:
    Type: AWS::ECS::Service
    Properties:
      ServiceName: athena-agent
      Cluster: !Ref Cluster
      TaskDefinition: !Ref Task
      LaunchType: FARGATE
      DesiredCount: 1
      # The old task runs until the new one is healthy. They share the checkpoint safely.
      DeploymentConfiguration:
        MinimumHealthyPercent: 100
        MaximumPercent: 200
        DeploymentCircuitBreaker: {Enable: true, Rollback: true}
      NetworkConfiguration:
        AwsvpcConfiguration:
          Subnets: !Ref Subnets
          SecurityGroups: [!GetAtt SecurityGroup.GroupId]
          AssignPublicIp: !Ref AssignPublicIp

  FinishedCycles:
    Type: AWS::Logs::MetricFilter
    Properties:
      LogGroupName: !Ref Logs
      FilterPattern: '"cycle finished"'
      MetricTransformations:
        - {MetricNamespace: !Sub "athena-agent/${AWS::StackName}", MetricName: FinishedCycles, MetricValue: "1"}

  FailedCycles:
    Type: AWS::Logs::MetricFilter
    Properties:
      LogGroupName: !Ref Logs
      FilterPattern: '"cycle failed"'
      MetricTransformations:
        - {MetricNamespace: !Sub "athena-agent/${AWS::StackName}", MetricName: FailedCycles, MetricValue: "1"}

  # The last known accounts are still read, so no cycle shows this.
  FailedDiscoveries:
    Type: AWS::Logs::MetricFilter
    Properties:
      LogGroupName: !Ref Logs
      FilterPattern: '"account discovery failed"'
      MetricTransformations:
        - {MetricNamespace: !Sub "athena-agent/${AWS::StackName}", MetricName: FailedCycles, MetricValue: "1"}

  IncompleteCycles:
    Type: AWS::Logs::MetricFilter
    Properties:
      LogGroupName: !Ref Logs
      FilterPattern: "{ $.unreadable > 0 }"
      MetricTransformations:
        - {MetricNamespace: !Sub "athena-agent/${AWS::StackName}", MetricName: IncompleteCycles, MetricValue: "1"}

  SilentAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: No cycle of athena-agent has ended well for an hour. Read its log.
      Namespace: !Sub athena-agent/${AWS::StackName}
      MetricName: FinishedCycles
      Statistic: Sum
      Period: 900
      EvaluationPeriods: 4
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: !If [Notifies, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [Notifies, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  FailingAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Cycles of athena-agent, or its listings of accounts, have failed in each of two hours. Its log says why.
      Namespace: !Sub athena-agent/${AWS::StackName}
      MetricName: FailedCycles
      Statistic: Sum
      Period: 3600
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [Notifies, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [Notifies, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  UnreadableAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: >-
        athena-agent could not read something in scope in three of the last four hours.
        The warnings in its log name it. Grant access, or take it out of scope.
      Namespace: !Sub athena-agent/${AWS::StackName}
      MetricName: IncompleteCycles
      Statistic: Sum
      Period: 3600
      # An hourly cycle whose length varies can leave one hour without a report.
      EvaluationPeriods: 4
      DatapointsToAlarm: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [Notifies, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [Notifies, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

Outputs:
  LogGroup:
    Value: !Ref Logs
  TaskRoleArn:
    Description: What the member role, Lake Formation grants, key policies and other accounts' bucket policies must name.
    Value: !GetAtt TaskRole.Arn
  Bucket:
    Description: Checkpoints, and query results for a day.
    Value: !Ref Bucket
