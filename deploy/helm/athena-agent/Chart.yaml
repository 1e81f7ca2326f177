apiVersion: v2
name: athena-agent
description: Streams Athena and Glue metadata to SYNQ
type: application
version: 0.2.0
appVersion: 0.2.0
