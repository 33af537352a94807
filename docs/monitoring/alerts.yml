# Prometheus alert rules over the metrics of sql_exporter.yml, whose queries hold the conditions and
# their thresholds. See ../monitoring.md.
groups:
  - name: streams_apply
    rules:
      - alert: StreamsApplyAborted
        expr: sql_streams_apply_alert{alert="Aborted"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: An error has stopped the apply.

      - alert: StreamsApplyDisabled
        expr: sql_streams_apply_alert{alert="Disabled"}
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The apply is not started, and its slot retains WAL.

      - alert: StreamsApplyBlocked
        expr: sql_streams_apply_alert{alert="Blocked"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The worker waits for a lock that another session holds.

      - alert: StreamsApplyFailing
        expr: sql_streams_apply_alert{alert="Failing"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A fault does not clear, or the copy of a table has failed.

      - alert: StreamsApplyBehind
        expr: sql_streams_apply_alert{alert="Behind"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Changes wait for longer, or in greater bulk, than the query allows.

      - alert: StreamsApplyLagUnknown
        expr: sql_streams_apply_alert{alert="LagUnknown"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The worker cannot tell how far behind it is.

      - alert: StreamsApplyQueued
        expr: sql_streams_apply_alert{alert="Queued"}
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Transactions in the error queue wait for a person.

      - alert: StreamsApplyTableIncomplete
        expr: sql_streams_apply_alert{alert="TableIncomplete"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A published table is FAILED or NOT COPIED.

      - alert: StreamsApplyRowsLeftOut
        expr: sum without (outcome) (increase(sql_streams_apply_changes{outcome=~"ignored|discards|exceptions"}[15m])) > 0
        for: 0m
        labels: {severity: info}
        annotations:
          summary: Changes were ignored, discarded or sent to an exceptions table in the last 15 minutes.

      - alert: StreamsApplySlotUnread
        expr: sql_streams_apply_slot_alert{alert="SlotUnread"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A slot at the source has no reader.

      - alert: StreamsApplySlotAtRisk
        expr: sql_streams_apply_slot_alert{alert="SlotAtRisk"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A slot retains much WAL, or is losing what it needs.

      - alert: StreamsApplyNotMonitored
        expr: >-
          absent(sql_streams_apply_clock)
          or time() - sql_streams_apply_clock > 120
          or time() - sql_streams_apply_source_clock > 120
          or sql_exporter_last_scrape_failed{sql_job=~"streams_apply.*"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The exporter is down, or cannot query a server.
