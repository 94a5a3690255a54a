# SPDX-License-Identifier: MIT
# For `promtool test rules`. ALERTS is Prometheus's own series of the alerts that are active.
rule_files: [../../systemd/alerts.yml]
evaluation_interval: 1m
tests:
  - name: a busy daemon whose job waits four minutes for a checkpoint raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="rdzv"}', values: 1x10 0 1x10}
      - {series: 'rdzv_longest_hang_seconds{job="rdzv"}', values: 0x16 60+60x3}
      - {series: 'rdzv_launchers_lost_total{job="rdzv"}', values: 0x10 1x10}
      - {series: 'rdzv_memory_bytes{job="rdzv"}', values: 50x20}
      - {series: 'rdzv_memory_limit_bytes{job="rdzv"}', values: 100x20}
      - {series: 'rdzv_largest_job_memory_bytes{job="rdzv"}', values: 5x20}
      - {series: 'rdzv_job_memory_limit_bytes{job="rdzv"}', values: 10x20}
      - {series: 'rdzv_connections{job="rdzv"}', values: 500x20}
      - {series: 'process_max_fds{job="rdzv"}', values: 1000x20}
      - {series: 'process_cpu_seconds_total{job="rdzv"}', values: 0+30x20}
      - {series: 'rdzv_standby{job="rdzv",instance="a"}', values: 0x10 stale}
      - {series: 'rdzv_standby{job="rdzv",instance="b"}', values: 1x12 0x7}
      - {series: 'rdzv_storage_stalled{job="rdzv"}', values: 0x10 1 0x9}
      - {series: 'rdzv_takeovers_total{job="rdzv"}', values: 0x12 1x7}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="rdzv"}', values: 0x20}
      - {series: 'rdzv_longest_hang_seconds{job="rdzv"}', values: 0+60x20}
      - {series: 'rdzv_launchers_lost_total{job="rdzv"}', values: 0+1x20}
      - {series: 'rdzv_memory_bytes{job="rdzv"}', values: 90x20}
      - {series: 'rdzv_memory_limit_bytes{job="rdzv"}', values: 100x20}
      - {series: 'rdzv_largest_job_memory_bytes{job="rdzv"}', values: 8x20}
      - {series: 'rdzv_job_memory_limit_bytes{job="rdzv"}', values: 10x20}
      - {series: 'rdzv_connections{job="rdzv"}', values: 900x20}
      - {series: 'process_max_fds{job="rdzv"}', values: 1000x20}
      - {series: 'process_cpu_seconds_total{job="rdzv"}', values: 0+60x20}
      - {series: 'rdzv_standby{job="rdzv"}', values: 1x20}
      - {series: 'rdzv_storage_stalled{job="rdzv"}', values: 1x20}
      - {series: 'rdzv_standby{job="split",instance="a"}', values: 0x20}
      - {series: 'rdzv_storage_stalled{job="split",instance="a"}', values: 0x20}
      - {series: 'rdzv_takeovers_total{job="split",instance="a"}', values: 1x20}
      - {series: 'rdzv_standby{job="split",instance="b"}', values: 0x20}
      - {series: 'rdzv_storage_stalled{job="split",instance="b"}', values: 0x20}
      - {series: 'rdzv_takeovers_total{job="split",instance="b"}', values: 1x20}
      - {series: 'rdzv_takeovers_total{job="rdzv"}', values: 0+1x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="RdzvDown"}', value: 1}
          - {labels: '{alertname="RdzvTwoActiveDaemons"}', value: 1}
          - {labels: '{alertname="RdzvNoActiveDaemon"}', value: 1}
          - {labels: '{alertname="RdzvStorageStalled"}', value: 1}
          - {labels: '{alertname="RdzvTakingTurns"}', value: 1}
          - {labels: '{alertname="RdzvJobStuck"}', value: 1}
          - {labels: '{alertname="RdzvLaunchersLost"}', value: 1}
          - {labels: '{alertname="RdzvMemoryNearLimit"}', value: 1}
          - {labels: '{alertname="RdzvJobMemoryNearLimit"}', value: 1}
          - {labels: '{alertname="RdzvDescriptorsNearLimit"}', value: 1}
          - {labels: '{alertname="RdzvSaturated"}', value: 1}
    alert_rule_test:
      - alertname: RdzvJobStuck
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: rdzv, severity: warning}
            exp_annotations:
              summary: A job has been stuck for 6m 0s
              description: >-
                `store-cli jobs` says which, and `store-cli job show NAME --stacks` names the rank.
