# SPDX-License-Identifier: MIT
# Alert rules for rdzvd. List this file under rule_files in prometheus.yml, and scrape the daemon's
# metrics-listen address as the job "rdzv". The metrics name no job: store-cli does.
groups:
  - name: rdzv
    rules:
      - alert: RdzvDown
        expr: up{job="rdzv"} == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: rdzvd on {{ $labels.instance }} does not answer
          description: >-
            No job can start, or with a pair, none can survive the other head node. Run
            `systemctl status rdzvd` there.

      # NFS keeps a lost host's lock for 90 s, so a takeover may take that long.
      - alert: RdzvNoActiveDaemon
        expr: min by (job) (rdzv_standby) == 1
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: Only a standby answers, and it has not taken over
          description: If the other head node is frozen and keeps the lock, power it off.

      # Give independent daemons or pairs a Prometheus job each, or this takes them for one pair.
      - alert: RdzvTwoActiveDaemons
        expr: count by (job) (rdzv_takeovers_total > 0 and rdzv_standby + rdzv_storage_stalled == 0) > 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Both head nodes serve, so they do not share their state folder
          description: Stop the daemon that lacks the shared storage, and mount that.

      - alert: RdzvStorageStalled
        expr: rdzv_storage_stalled == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: rdzvd on {{ $labels.instance }} cannot use its shared storage
          description: It can neither answer nor take over. Its log says why.

      - alert: RdzvTakingTurns
        expr: increase(rdzv_takeovers_total[15m]) > 3
        labels:
          severity: warning
        annotations:
          summary: rdzvd on {{ $labels.instance }} keeps taking over
          description: Its storage keeps failing, or is mounted so that locks stay on one machine.

      # Half of NCCL's timeout in PyTorch, so that the job can still be looked at.
      - alert: RdzvJobStuck
        expr: rdzv_longest_hang_seconds > 300
        labels:
          severity: warning
        annotations:
          summary: A job has been stuck for {{ $value | humanizeDuration }}
          description: >-
            `store-cli jobs` says which, and `store-cli job show NAME --stacks` names the rank.

      - alert: RdzvLaunchersLost
        expr: increase(rdzv_launchers_lost_total[1h]) > 3
        labels:
          severity: warning
        annotations:
          summary: Nodes keep dropping out of jobs
          description: "`store-cli job log --since 1h` names their hosts."

      - alert: RdzvMemoryNearLimit
        expr: rdzv_memory_bytes / rdzv_memory_limit_bytes > 0.8
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Jobs hold {{ $value | humanizePercentage }} of max-memory
          description: Writes fail at the limit. Destroy old jobs, or raise max-memory.

      - alert: RdzvJobMemoryNearLimit
        expr: rdzv_largest_job_memory_bytes / rdzv_job_memory_limit_bytes > 0.7
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A job holds {{ $value | humanizePercentage }} of max-job-memory
          description: >-
            Its ranks' reports are dropped at 75%, and its writes fail at the limit. Raise
            max-job-memory.

      - alert: RdzvDescriptorsNearLimit
        expr: rdzv_connections / process_max_fds > 0.8
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: Connections take {{ $value | humanizePercentage }} of rdzvd's descriptors
          description: New clients wait at the limit. Raise LimitNOFILE.

      - alert: RdzvSaturated
        expr: rate(process_cpu_seconds_total{job="rdzv"}[5m]) > 0.9
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: rdzvd's one thread is saturated
          description: Every job's requests are slow. Look for a job that polls keys in a loop.
