# Queries for prometheus-sql-exporter; see ../monitoring.md. Set the two lists of connections.
#
# Each query becomes the metric sql_NAME, with a series for each of its values under the label "col".
jobs:
  - name: streams_apply
    interval: 15s
    # Each database that has an apply.
    connections:
      - postgres://monitor@destination.example/shop
    startup_sql:
      - SET statement_timeout = '10s'
    queries:
      - name: streams_apply_alert
        help: A series for each thing that is wrong with an apply
        labels: [apply_name, alert]
        values: [firing]
        allow_zero_rows: true
        query: |
          SELECT apply_name, alert, 1 AS firing
          FROM streams_apply.dba_apply_progress, LATERAL (VALUES
              ('Aborted', state = 'ABORTED'),
              ('Disabled', state = 'DISABLED'),
              ('Blocked', state = 'BLOCKED'),
              ('Failing', state NOT IN ('ABORTED', 'DISABLED') AND error_number IS NOT NULL),
              ('Behind', lag > '1 min' OR lag_bytes > 1e9),
              ('LagUnknown', state NOT IN ('ABORTED', 'DISABLED') AND (lag IS NULL OR lag_bytes IS NULL)),
              ('Queued', queued_transactions > 0),
              ('TableIncomplete', apply_name IN (
                  SELECT apply_name FROM streams_apply.dba_apply_tables WHERE state IN ('FAILED', 'NOT COPIED')))
          ) AS alerts (alert, holds)
          WHERE holds;

      # The exporter repeats a query's last result while it cannot run it. This one shows that.
      - name: streams_apply_clock
        help: When the destination last answered, in seconds since 1970
        values: [seconds]
        query: SELECT extract(epoch FROM now())::float8 AS seconds

      - name: streams_apply_state
        help: The state of each apply, and the SQLSTATE of its error
        labels: [apply_name, state, error_number]
        values: [present]
        allow_zero_rows: true
        query: |
          SELECT apply_name, state, coalesce(error_number, '') AS error_number, 1 AS present
          FROM streams_apply.dba_apply_progress

      - name: streams_apply_lag
        help: How far each apply is behind; NaN where it cannot know
        labels: [apply_name]
        values: [seconds, bytes]
        allow_zero_rows: true
        query: |
          SELECT apply_name, coalesce(extract(epoch FROM lag)::text, 'NaN') AS seconds,
                 coalesce(lag_bytes::text, 'NaN') AS bytes
          FROM streams_apply.dba_apply_progress

      - name: streams_apply_queue
        help: The transactions in each error queue, those of them that are held, and the age of the oldest
        labels: [apply_name]
        values: [queued, held, oldest_seconds]
        allow_zero_rows: true
        query: |
          SELECT apply_name, queued_transactions AS queued, held_transactions AS held,
                 coalesce(extract(epoch FROM now() - oldest_queued_time), 0)::float8 AS oldest_seconds
          FROM streams_apply.dba_apply_progress

      # An apply has its series from the start, so that its first discard shows as an increase.
      - name: streams_apply_changes
        help: Committed changes since each apply was created, by what became of them
        labels: [apply_name, outcome]
        values: [total]
        allow_zero_rows: true
        query: |
          SELECT apply_name, outcome, coalesce(sum(number), 0)::float8 AS total
          FROM streams_apply.dba_apply LEFT JOIN streams_apply.dba_apply_stats USING (apply_name), LATERAL (VALUES
              ('inserts', inserts), ('updates', updates), ('deletes', deletes), ('truncates', truncates),
              ('collisions', collisions), ('conflicts', conflicts), ('errors_handled', errors_handled),
              ('ignored', ignored), ('discards', discards), ('exceptions', exceptions)
          ) AS outcomes (outcome, number)
          GROUP BY apply_name, outcome

      - name: streams_apply_tables
        help: Published tables by state, with their copied rows and the source's estimate of all their rows
        labels: [apply_name, state]
        values: [tables, copied_rows, estimated_rows]
        allow_zero_rows: true
        query: |
          SELECT apply_name, state, count(*) AS tables, coalesce(sum(copy_rows), 0)::float8 AS copied_rows,
                 coalesce(sum(estimated_rows), 0)::float8 AS estimated_rows
          FROM streams_apply.dba_apply_tables GROUP BY apply_name, state

  - name: streams_apply_source
    interval: 15s
    # One database of each source cluster. It needs no extension.
    connections:
      - postgres://monitor@source.example/shop
    startup_sql:
      - SET statement_timeout = '10s'
    queries:
      - name: streams_apply_slot_alert
        help: A series for each thing that is wrong with a pgoutput slot
        labels: [slot_name, alert]
        values: [firing]
        allow_zero_rows: true
        query: |
          SELECT slot_name, alert, 1 AS firing
          FROM pg_replication_slots s, LATERAL (VALUES
              ('SlotUnread', NOT active AND NOT pg_is_in_recovery() AND NOT EXISTS (
                  SELECT FROM pg_replication_slots WHERE slot_name ^@ 'streams_apply_backlog_' AND datoid = s.datoid)),
              ('SlotAtRisk', wal_status IN ('unreserved', 'lost') OR 1e10 <
                  CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END - restart_lsn)
          ) AS alerts (alert, holds)
          WHERE plugin = 'pgoutput' AND holds;

      - name: streams_apply_source_clock
        help: When the source last answered, in seconds since 1970
        values: [seconds]
        query: SELECT extract(epoch FROM now())::float8 AS seconds

      - name: streams_apply_slot
        help: The WAL that each pgoutput slot retains
        labels: [slot_name]
        values: [retained_bytes]
        allow_zero_rows: true
        query: |
          SELECT slot_name, (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END
                             - restart_lsn)::float8 AS retained_bytes
          FROM pg_replication_slots WHERE plugin = 'pgoutput' AND restart_lsn IS NOT NULL
