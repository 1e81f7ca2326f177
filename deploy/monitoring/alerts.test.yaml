# promtool test rules deploy/monitoring/alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 5m
tests:
  - name: a healthy agent fires nothing, even with runs longer than their interval
    interval: 5m
    input_series:
      - {series: 'up{job="athena-agent"}', values: 1 0 1x60}
      - {series: athena_agent_connection_ready, values: 0 0 1x60}
      - {series: athena_agent_organization_discovery_failing, values: 0 1 1 0x60}
      - {series: 'athena_agent_delivery_failing{cycle="metrics"}', values: 0 1 1 0x60}
      - {series: 'athena_agent_delivery_given_up_records_total{cycle="metrics"}', values: 0x60}
      - {series: athena_agent_table_last_change_timestamp_seconds, values: 0x60}
      - {series: athena_agent_table_rows, values: 100x20 90x40}
      - {series: 'athena_agent_cycle_interval_seconds{cycle="metrics"}', values: 300x60}
      - {series: 'athena_agent_cycle_duration_seconds{cycle="metrics"}', values: 3600x60}
      - {series: 'athena_agent_checkpoint_lag_seconds{cycle="metrics"}', values: 7200x60}
      - {series: 'athena_agent_cycle_last_success_timestamp_seconds{cycle="metrics"}', values: 1x60}
      - {series: 'athena_agent_cycle_unreadable_objects{cycle="metrics"}', values: 1x12 0x48}
      - {series: 'athena_agent_cycle_rejected_records{cycle="metrics"}', values: 0x60}
      # This cycle's schedule is off, so it has no interval.
      - {series: 'athena_agent_checkpoint_lag_seconds{cycle="catalog"}', values: 999999x60}
      - {series: athena_agent_aws_calls_total, values: 0+100x60}
      - {series: athena_agent_aws_throttles_total, values: 0+5x60}
      - {series: athena_agent_estimated_aws_spend_usd_total, values: 0+0.01x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[5h])', eval_time: 5h, exp_samples: []}

  - name: an agent that is gone is down, like one that does not answer
    interval: 5m
    input_series:
      - {series: 'up{job="athena-agent", instance="a"}', values: 0x3 stale}
    alert_rule_test:
      - alertname: AthenaAgentDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: athena-agent, instance: a}
            exp_annotations: &down {summary: The agent cannot be scraped. Read its log.}
      - alertname: AthenaAgentDown
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: critical, job: athena-agent}
            exp_annotations: *down

  - name: lag is judged by each cycle's own interval, also before a restarted agent has run
    interval: 5m
    input_series:
      - {series: 'athena_agent_cycle_interval_seconds{connection="lake", cycle="query-logs"}', values: 300x12}
      - {series: 'athena_agent_checkpoint_lag_seconds{connection="lake", cycle="query-logs"}', values: 0+300x12}
      - {series: 'athena_agent_cycle_interval_seconds{connection="lake", cycle="catalog"}', values: 3600x12}
      - {series: 'athena_agent_checkpoint_lag_seconds{connection="lake", cycle="catalog"}', values: 0+300x12}
    alert_rule_test:
      - {alertname: AthenaAgentBehind, eval_time: 40m, exp_alerts: []}
      - alertname: AthenaAgentBehind
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: critical, connection: lake, cycle: query-logs}
            exp_annotations: {summary: lake query-logs is 45m 0s behind AWS.}

  - name: each lasting fault fires its alert
    interval: 5m
    input_series:
      - {series: 'athena_agent_connection_ready{connection="lake"}', values: 0x60}
      - {series: 'athena_agent_organization_discovery_failing{organization="acme"}', values: 1x60}
      - {series: 'athena_agent_delivery_failing{connection="lake", cycle="metrics", destination="synq"}', values: 1x60}
      - {series: 'athena_agent_delivery_given_up_records_total{connection="lake", destination="synq"}', values: 0 1x60}
      - {series: 'athena_agent_cycle_interval_seconds{connection="lake", cycle="metrics"}', values: 3600x60}
      - {series: 'athena_agent_cycle_unreadable_objects{connection="lake", cycle="metrics"}', values: 2x60}
      - {series: 'athena_agent_cycle_rejected_records{connection="lake", cycle="query-logs"}', values: 3 0x60}
      - {series: 'athena_agent_aws_calls_total{operation="GetTables"}', values: 0+100x60}
      - {series: 'athena_agent_aws_throttles_total{operation="GetTables"}', values: 0+50x60}
      - {series: athena_agent_estimated_aws_spend_usd_total, values: 0+0.1x60}
    alert_rule_test:
      - alertname: AthenaAgentNotReady
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, connection: lake}
            exp_annotations: {summary: "A cycle of lake keeps failing, or none has finished. /status says why."}
      - alertname: AthenaAgentDiscoveryFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, organization: acme}
            exp_annotations: {summary: "The accounts of acme cannot be listed, so no new one is read. /status says why."}
      - alertname: AthenaAgentDestinationFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, connection: lake, destination: synq}
            exp_annotations: {summary: synq takes no records of lake. They wait in the store.}
      - alertname: AthenaAgentRecordsGivenUp
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, connection: lake, destination: synq}
            exp_annotations: {summary: synq refused records of lake for 7 days. The log names them.}
      - alertname: AthenaAgentNeverSucceeded
        eval_time: 4h
        exp_alerts:
          - exp_labels: {severity: critical, connection: lake, cycle: metrics}
            exp_annotations: {summary: lake metrics has never ended well. Run `athena-agent check`.}
      - alertname: AthenaAgentCannotReadObjects
        eval_time: 3h
        exp_alerts:
          - exp_labels: {severity: warning, connection: lake, cycle: metrics}
            exp_annotations: {summary: lake metrics cannot read 2 things in scope. The log names them.}
      - alertname: AthenaAgentRecordsRejected
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, connection: lake, cycle: query-logs}
            exp_annotations: {summary: A destination refused 3 records of lake query-logs.}
      - alertname: AthenaAgentThrottled
        eval_time: 3h
        exp_alerts:
          - exp_labels: {severity: warning, operation: GetTables}
            exp_annotations: {summary: AWS throttles 50% of GetTables calls.}
      - alertname: AthenaAgentSpendHigh
        eval_time: 5h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The agent's AWS requests and queries cost over $5 in a day.}

  - name: a stale table, rows that fell and a jump in spend fire, and their steady neighbours do not
    interval: 5m
    input_series:
      - {series: 'athena_agent_table_last_change_timestamp_seconds{database="mart", table="stale"}', values: 0x400}
      - {series: 'athena_agent_table_last_change_timestamp_seconds{database="mart", table="fresh"}', values: 0+300x400}
      - {series: 'athena_agent_table_rows{database="mart", table="cut"}', values: 1000x12 500x24}
      - {series: 'athena_agent_table_rows{database="mart", table="growing"}', values: 1000+10x36}
      - {series: 'athena_agent_athena_cost_usd_total{connection="lake", workgroup="bi"}', values: 0+0.1x2016 202+1x288}
      - {series: 'athena_agent_athena_cost_usd_total{connection="lake", workgroup="etl"}', values: 0+1x2305}
      - {series: 'athena_agent_athena_cost_usd_total{connection="lake", workgroup="new"}', values: _x2100 0+1x205}
      - {series: 'athena_agent_athena_cost_usd_total{connection="new", workgroup="etl"}', values: _x2100 0+1x205}
    alert_rule_test:
      - alertname: AthenaTableStale
        eval_time: 28h
        exp_alerts:
          - exp_labels: {severity: warning, database: mart, table: stale}
            exp_annotations: {summary: mart.stale has had no new data for over 26 hours.}
      - alertname: AthenaTableRowsFell
        eval_time: 150m
        exp_alerts:
          - exp_labels: {severity: warning, database: mart, table: cut}
            exp_annotations: {summary: mart.cut has lost over a fifth of its rows within a day.}
      - alertname: AthenaSpendJumped
        eval_time: 8d
        exp_alerts:
          - exp_labels: {severity: warning, connection: lake, workgroup: bi}
            exp_annotations: {summary: Workgroup bi of lake spent over twice as much as on this day last week.}
          - exp_labels: {severity: warning, connection: lake, workgroup: new}
            exp_annotations: {summary: Workgroup new of lake spent over twice as much as on this day last week.}
