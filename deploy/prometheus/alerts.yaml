# Alerts for a scrape job named ration. docs/deploy.md has the job.
groups:
  - name: ration
    rules:
      - alert: RationDown
        expr: up{job="ration"} == 0 or absent(up{job="ration"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A ration server does not answer, or none is being scraped.

      - alert: RationDiskFailing
        expr: ration_disk_alarm == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The disk is full, failing or stalled. Admin writes are refused, and a crash may lose charges.

      - alert: RationValkeyAway
        expr: ration_valkey_alarm == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Valkey is slow, away, full or set up wrongly, so limits are not exact. `ration status` has the cause.

      - alert: RationOverloaded
        expr: increase(ration_shed_calls_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: A replica refuses calls that it cannot get through in time. Add replicas, or Valkey shards.

      - alert: RationOftenDegraded
        expr: >
          sum by (job) (rate(ration_degraded_decisions_total[5m]))
          / sum by (job) (rate(ration_decisions_total[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of calls are decided without Valkey. It is too far, too busy, or the timeout too short.

      - alert: RationPolicyStale
        expr: ration_policy_stale == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The policy file is not in force. `ration status` has its errors.

      - alert: RationPoliciesDiffer
        expr: count by (job) (count by (job, policy) (ration_info and on (job, instance) ration_replicas)) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The replicas do not all have the same policy.

      - alert: RationMemoryNearlyFull
        # Holders' counters stop at seven eighths of their five eighths of the cap.
        expr: >
          ration_memory_used_bytes{class="holder"} / ignoring (class) ration_memory_cap_bytes > 0.8 * 35 / 64
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Holders' counters have used four fifths of their memory. Raise --max-memory.

      - alert: RationBudgetsShared
        expr: ration_shared_budget > 0
        labels: {severity: warning}
        annotations:
          summary: "Memory is short, so the limit {{ $labels.limit }} has one shared budget for {{ $labels.owner }}."

      - alert: RationSlow
        expr: >
          1 - sum by (job, instance) (rate(ration_request_duration_seconds_bucket{le="0.02"}[5m]))
          / sum by (job, instance) (rate(ration_request_duration_seconds_count[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of requests take longer than the 20 ms that Envoy waits by default.

      - alert: RationCallsDoNotFit
        expr: >
          rate(ration_unknown_plans_total[10m]) + rate(ration_unknown_cost_units_total[10m])
          + rate(ration_unmatched_settlements_total[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Calls keep naming a plan or unit that the policy lacks, or settle nothing. The log names them.

      - alert: RationWebhookBehind
        expr: ration_webhook_delay_seconds > 300
        labels: {severity: warning}
        annotations:
          summary: Events have waited over five minutes for the webhook's receiver. `ration status` says why.

      - alert: RationCannotRecord
        expr: increase(ration_unrecordable_calls_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Calls are refused because there is no memory to record them. Raise --max-memory.

      - alert: RationSpansDropped
        expr: rate(ration_dropped_spans_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The trace collector is away or too slow, so spans are dropped.
