rule_files: [../../examples/monitoring/alerts.yml]
tests:
  - name: an alarm fires and clears, while the exporter keeps reading
    interval: 1m
    input_series:
      - series: sql_freshness_alarm_timestamp_seconds{col="since"}
        values: 0+60x30
      - series: sql_freshness_alarm_timestamp_seconds{alarm="silence",severity="critical",subject="offer",owner="source",advice="Ask."}
        values: 0x10 stale
    alert_rule_test:
      - eval_time: 5m
        alertname: FreshnessAlarm
        exp_alerts:
          - exp_labels: {alarm: silence, severity: critical, subject: offer, owner: source, advice: Ask.}
            exp_annotations: {summary: "silence: offer", description: "Since 1970-01-01 00:00:00 +0000 UTC. Ask."}
      - {eval_time: 15m, alertname: FreshnessAlarm, exp_alerts: []}
      - {eval_time: 30m, alertname: FreshnessUnwatched, exp_alerts: []}

  - name: the exporter serves old values
    interval: 1m
    input_series:
      - {series: sql_freshness_alarm_timestamp_seconds, values: 0x30}
    alert_rule_test: &unwatched
      - eval_time: 15m
        alertname: FreshnessUnwatched
        exp_alerts:
          - exp_labels: {severity: critical, owner: database}
            exp_annotations:
              summary: freshness.alarms is not being read
              description: No alarm can fire. Check the exporter, its connection and its grant.

  - name: the exporter is gone
    interval: 1m
    input_series: []
    alert_rule_test: *unwatched
