groups:
  - name: athena-agent
    rules:
      - alert: AthenaAgentDown
        expr: up{job="athena-agent"} == 0 or absent(up{job="athena-agent"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The agent cannot be scraped. Read its log.

      # A healthy lag peaks at one interval plus one run, or at two runs where they overrun.
      - alert: AthenaAgentBehind
        expr: |
          athena_agent_checkpoint_lag_seconds > 900 + 2 * (
            athena_agent_cycle_interval_seconds + athena_agent_cycle_duration_seconds
            or athena_agent_cycle_interval_seconds
          )
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.connection }} {{ $labels.cycle }} is {{ $value | humanizeDuration }} behind AWS."

      # Such a cycle has no lag. A first run may take until its deadline, 3 hours by default.
      - alert: AthenaAgentNeverSucceeded
        expr: athena_agent_cycle_interval_seconds unless athena_agent_cycle_last_success_timestamp_seconds
        for: 4h
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.connection }} {{ $labels.cycle }} has never ended well. Run `athena-agent check`."

      - alert: AthenaAgentNotReady
        expr: athena_agent_connection_ready == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A cycle of {{ $labels.connection }} keeps failing, or none has finished. /status says why."

      - alert: AthenaAgentDiscoveryFailing
        expr: athena_agent_organization_discovery_failing == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The accounts of {{ $labels.organization }} cannot be listed, so no new one is read. /status says why."

      - alert: AthenaAgentDestinationFailing
        expr: max without (cycle) (athena_agent_delivery_failing) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.destination }} takes no records of {{ $labels.connection }}. They wait in the store."

      - alert: AthenaAgentCannotReadObjects
        expr: athena_agent_cycle_unreadable_objects > 0
        for: 3h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.connection }} {{ $labels.cycle }} cannot read {{ $value }} things in scope. The log names them."

      - alert: AthenaAgentRecordsRejected
        expr: max_over_time(athena_agent_cycle_rejected_records[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A destination refused {{ $value }} records of {{ $labels.connection }} {{ $labels.cycle }}."

      - alert: AthenaAgentRecordsGivenUp
        expr: increase(athena_agent_delivery_given_up_records_total[1d]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.destination }} refused records of {{ $labels.connection }} for 7 days. The log names them."

      - alert: AthenaAgentThrottled
        expr: rate(athena_agent_aws_throttles_total[1h]) / rate(athena_agent_aws_calls_total[1h]) > 0.2
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "AWS throttles {{ $value | humanizePercentage }} of {{ $labels.operation }} calls."

      - alert: AthenaAgentSpendHigh
        expr: increase(athena_agent_estimated_aws_spend_usd_total[1d]) > 5
        labels: {severity: warning}
        annotations:
          summary: The agent's AWS requests and queries cost over $5 in a day.

  # Examples: set their thresholds to suit your tables and your bill.
  - name: athena-lake
    rules:
      - alert: AthenaTableStale
        expr: time() - athena_agent_table_last_change_timestamp_seconds > 26 * 3600
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.database }}.{{ $labels.table }} has had no new data for over 26 hours."

      - alert: AthenaTableRowsFell
        expr: athena_agent_table_rows < 0.8 * max_over_time(athena_agent_table_rows[1d])
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.database }}.{{ $labels.table }} has lost over a fifth of its rows within a day."

      # The same day of the week is compared, and small sums are passed over. A workgroup that is
      # newer than that counts as having spent nothing, once its connection is old enough to tell.
      - alert: AthenaSpendJumped
        expr: |
          sum by (connection, workgroup) (increase(athena_agent_athena_cost_usd_total[1d]))
            > 10 + 2 * (
              sum by (connection, workgroup) (increase(athena_agent_athena_cost_usd_total[1d] offset 7d))
                or 0 * sum by (connection, workgroup) (athena_agent_athena_cost_usd_total)
                  and on (connection) athena_agent_athena_cost_usd_total offset 8d
            )
        labels: {severity: warning}
        annotations:
          summary: "Workgroup {{ $labels.workgroup }} of {{ $labels.connection }} spent over twice as much as on this day last week."
