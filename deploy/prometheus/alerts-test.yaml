# promtool test rules alerts-test.yaml
# In each test the trouble starts in minute 20. The alert is silent before, and fires by minute 45.
rule_files: [alerts.yaml]

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="ration",instance="a"}', values: 1x19 0x30}
    promql_expr_test:
      - {eval_time: 19m, expr: 'count(ALERTS{alertname="RationDown",alertstate="firing"})'}
      - {eval_time: 45m, expr: 'count(ALERTS{alertname="RationDown",alertstate="firing"})', exp_samples: [value: 1]}

  - interval: 1m
    input_series:
      - {series: 'ration_disk_alarm', values: 0x19 1x30}
    promql_expr_test:
      - {eval_time: 19m, expr: 'count(ALERTS{alertname="RationDiskFailing",alertstate="firing"})'}
      - {eval_time: 45m, expr: 'count(ALERTS{alertname="RationDiskFailing",alertstate="firing"})', exp_samples: [value: 1]}

  - interval: 1m
    input_series:
      - {series: 'ration_valkey_alarm', values: 0x19 1x30}
    promql_expr_test:
      - {eval_time: 19m, expr: 'count(ALERTS{alertname="RationValkeyAway",alertstate="firing"})'}
      - {eval_time: 45m, expr: 'count(ALERTS{alertname="RationValkeyAway",alertstate="firing"})', exp_samples: [value: 1]}

  - interval: 1m
    input_series:
      - {series: 'ration_degraded_decisions_total{job="ration"}', values: 0+5x19 145+50x30}
      - {series: 'ration_decisions_total{job="ration",outcome="allowed"}', values: 0+1000x50}
    promql_expr_test:
      - {eval_time: 19m, expr: 'count(ALERTS{alertname="RationOftenDegraded",alertstate="firing"})'}
      - {eval_time: 45m, expr: 'count(ALERTS{alertname="RationOftenDegraded",alertstate="firing"})', exp_samples: [value: 1]}

  - interval: 1m
    input_series:
      - {series: 'ration_policy_stale', values: 0x19 1x30}
    promql_expr_test:
      - {eval_time: 19m, expr: 'count(ALERTS{alertname="RationPolicyStale",alertstate="firing"})'}
      - {eval_time: 45m, expr: 'count(ALERTS{alertname="RationPolicyStale",alertstate="firing"})', exp_samples: [value: 1]}

  - interval: 1m
    input_series:
      - {series: 'ration_info{job="ration",instance="a",policy="old"}', values: 1x50}
      - {series: 'ration_info{job="ration",instance="b",policy="new"}', values: _x20 1x30}
      - {series: 'ration_replicas{job="ration",instance="a"}', values: 2x50}
      - {series: 'ration_replicas{job="ration",instance="b"}', values: 2x50}
    promql_expr_test:
      - {eval_time: 19m, expr: 'count(ALERTS{alertname="RationPoliciesDiffer",alertstate="firing"})'}
      - {eval_time: 45m, expr: 'count(ALERTS{alertname="RationPoliciesDiffer",alertstate="firing"})', exp_samples: [value: 1]}

  - interval: 1m
    input_series:
      - {series: 'ration_memory_used_bytes{class="holder"}', values: 430x19 440x30}
      - {series: 'ration_memory_cap_bytes', values: 1000x50}
    promql_expr_test:
      - {eval_time: 19m, expr: 'count(ALERTS{alertname="RationMemoryNearlyFull",alertstate="firing"})'}
      - {eval_time: 45m, expr: 'count(ALERTS{alertname="RationMemoryNearlyFull",alertstate="firing"})', exp_samples: [value: 1]}

  - interval: 1m
    input_series:
      - {series: 'ration_shared_budget{limit="item",owner="holder alice"}', values: _x20 1x30}
    promql_expr_test:
      - {eval_time: 19m, expr: 'count(ALERTS{alertname="RationBudgetsShared",alertstate="firing"})'}
      - {eval_time: 45m, expr: 'count(ALERTS{alertname="RationBudgetsShared",alertstate="firing"})', exp_samples: [value: 1]}

  - interval: 1m
    input_series:
      - {series: 'ration_request_duration_seconds_bucket{le="0.02"}', values: 0+995x19 19855+950x30}
      - {series: 'ration_request_duration_seconds_count', values: 0+1000x50}
    promql_expr_test:
      - {eval_time: 19m, expr: 'count(ALERTS{alertname="RationSlow",alertstate="firing"})'}
      - {eval_time: 45m, expr: 'count(ALERTS{alertname="RationSlow",alertstate="firing"})', exp_samples: [value: 1]}

  - interval: 1m
    input_series:
      - {series: 'ration_unknown_plans_total', values: 3x19 4+1x30}
      - {series: 'ration_unknown_cost_units_total', values: 0x50}
      - {series: 'ration_unmatched_settlements_total', values: 0x50}
    promql_expr_test:
      - {eval_time: 19m, expr: 'count(ALERTS{alertname="RationCallsDoNotFit",alertstate="firing"})'}
      - {eval_time: 45m, expr: 'count(ALERTS{alertname="RationCallsDoNotFit",alertstate="firing"})', exp_samples: [value: 1]}

  - interval: 1m
    input_series:
      - {series: 'ration_shed_calls_total', values: 0x19 5+5x30}
    promql_expr_test:
      - {eval_time: 19m, expr: 'count(ALERTS{alertname="RationOverloaded",alertstate="firing"})'}
      - {eval_time: 45m, expr: 'count(ALERTS{alertname="RationOverloaded",alertstate="firing"})', exp_samples: [value: 1]}

  - interval: 1m
    input_series:
      - {series: 'ration_webhook_delay_seconds', values: 0x19 60+60x30}
    promql_expr_test:
      - {eval_time: 19m, expr: 'count(ALERTS{alertname="RationWebhookBehind",alertstate="firing"})'}
      - {eval_time: 45m, expr: 'count(ALERTS{alertname="RationWebhookBehind",alertstate="firing"})', exp_samples: [value: 1]}

  - interval: 1m
    input_series:
      - {series: 'ration_unrecordable_calls_total', values: 0x19 5+5x30}
    promql_expr_test:
      - {eval_time: 19m, expr: 'count(ALERTS{alertname="RationCannotRecord",alertstate="firing"})'}
      - {eval_time: 45m, expr: 'count(ALERTS{alertname="RationCannotRecord",alertstate="firing"})', exp_samples: [value: 1]}

  - interval: 1m
    input_series:
      - {series: 'ration_dropped_spans_total', values: 0x19 5+5x30}
    promql_expr_test:
      - {eval_time: 19m, expr: 'count(ALERTS{alertname="RationSpansDropped",alertstate="firing"})'}
      - {eval_time: 45m, expr: 'count(ALERTS{alertname="RationSpansDropped",alertstate="firing"})', exp_samples: [value: 1]}
