# For prometheus-sql-exporter (Debian reads /etc/prometheus-sql-exporter.yml). Edit the connection, and run:
#   create role freshness_monitor login;  select freshness.grant_duty('monitor', 'freshness_monitor');
# Each metric is named sql_<name>, and has the column's name in the label "col".
jobs:
  - name: freshness
    interval: 1m
    connections:
      - postgres://freshness_monitor@/app?host=/var/run/postgresql&sslmode=disable
    queries:
      # The exporter goes on serving its last values when a query fails. So the row with no alarm, which is always
      # there, carries the time of the query, and a rule watches that.
      - name: freshness_alarm_timestamp_seconds
        help: When each raised alarm began; with no alarm label, when the alarms were last read.
        labels: [alarm, severity, subject, owner, advice]
        values: [since]
        query: |
          select alarm, severity, subject, owner, advice, extract(epoch from since)::float8 as since
          from freshness.alarms
          union all
          select '', '', '', '', '', extract(epoch from now())::float8

      - name: freshness_feed
        help: Each feed's writes in the last day, and its mean lag.
        labels: [target, source]
        values: [writes, changes, confirmed, dropped, clamped, lag_seconds]
        allow_zero_rows: true
        query: |
          select target::text, coalesce(source, '') as source, writes, changes, confirmed, dropped, clamped,
                 coalesce(extract(epoch from lag)::float8, 'NaN') as lag_seconds
          from freshness.feed_health

      # These two are behind the alarms source_paused and requests_failing.
      - name: freshness_source
        help: Whether each source's breaker is open, and for how much longer the source has ordered a pause.
        labels: [source]
        values: [is_down, pause_seconds]
        allow_zero_rows: true
        query: |
          select source, (breaker <> 'closed')::int as is_down,
                 greatest(extract(epoch from paused_until - now()), 0)::float8 as pause_seconds
          from freshness.sources

      - name: freshness_endpoint
        help: The keys and listings that each feed's endpoints fetch, and those whose last answer was refused.
        labels: [target, source]
        values: [items, failing]
        allow_zero_rows: true
        query: |
          select target::text, source, sum(items)::float8 as items, sum(failing)::float8 as failing
          from freshness.endpoints group by 1, 2

      - name: freshness_drift_ratio
        help: The share of the last day's audited values that were wrong, inside their budget and at any age.
        labels: [target, source, field_class, stratum]
        values: [drift_rate, low, high, expected, wrong_rate]
        allow_zero_rows: true
        query: |
          select target::text, coalesce(source, '') as source, field_class, stratum, wrong_rate,
                 coalesce(drift_rate, 'NaN') as drift_rate, coalesce(low, 'NaN') as low, coalesce(high, 'NaN') as high,
                 coalesce(expected, 'NaN') as expected
          from freshness.drift_report_at(period => '1 day')
          where wrong_rate is not null

      - name: freshness_read
        help: The age of the values read in the last hour, and the share that were over budget.
        labels: [field_class, decision, source]
        values: [p50_seconds, p99_seconds, violation_rate]
        allow_zero_rows: true
        query: |
          select field_class, decision, coalesce(source, '') as source, violation_rate,
                 coalesce(extract(epoch from p50)::float8, 'NaN') as p50_seconds,
                 coalesce(extract(epoch from p99)::float8, 'NaN') as p99_seconds
          from freshness.age_report_at(period => '1 hour')
