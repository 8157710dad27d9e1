# Prometheus rules for sql-exporter.yml. The thresholds are in the database, which has each feed's history, so one
# rule passes every alarm on. Route by the labels severity (critical, warning) and owner.
groups:
  - name: freshness
    rules:
      - alert: FreshnessAlarm
        expr: sql_freshness_alarm_timestamp_seconds{alarm!=""}
        for: 2m
        annotations:
          summary: "{{ $labels.alarm }}: {{ $labels.subject }}"
          description: "Since {{ $value | humanizeTimestamp }}. {{ $labels.advice }}"

      - alert: FreshnessUnwatched
        expr: time() - sql_freshness_alarm_timestamp_seconds{alarm=""} > 300 or absent(sql_freshness_alarm_timestamp_seconds{alarm=""})
        for: 5m
        labels:
          severity: critical
          owner: database
        annotations:
          summary: freshness.alarms is not being read
          description: No alarm can fire. Check the exporter, its connection and its grant.
