# A Prometheus rule file. docs/runbook.md says what to do about each alert.
groups:
  - name: sluice
    rules:
      - alert: SluiceDown
        expr: absent(up{job="sluice-metrics"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica of Sluice answers, so new queued work is refused.
      - alert: SluiceNotDeciding
        expr: count(sluice_replica_info) unless count(sluice_replica_info{replica_role!="follower"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Sluice runs, but no replica leads, so nothing is admitted.
      - alert: SluiceBlockedByKueue
        expr: max(sluice_blocked_by_kueue) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A Kueue holds its Lease, so Sluice stands by.
      - alert: SluiceWatchesFailing
        expr: max(sluice_failing_watches) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Sluice cannot watch some kinds of object.
      - alert: SluiceDrift
        expr: sum by (kind) (increase(sluice_audit_drift_total[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: An audit found that Sluice had missed changes to a {{ $labels.kind }}.
      - alert: SluiceSlow
        expr: histogram_quantile(0.99, sum by (le, instance) (rate(sluice_event_loop_lag_seconds_bucket[5m]))) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Webhook calls to {{ $labels.instance }} wait for more than a second.
      - alert: SluiceUsageNotStored
        expr: min(sluice_usage_lag_seconds) > 300
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Usage is counted only in memory, so a restart would lose some.
      - alert: SluiceHistoryFailing
        expr: max(sluice_history_failing) == 1 or max(sluice_history_buffered_records) > 5000
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The history's database is down or slow, so records wait in memory.
      - alert: SluiceHistoryLost
        expr: max(increase(sluice_history_lost_records_total[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: Sluice has dropped records of Workloads.
      - alert: SluiceQueueInactive
        expr: |
          max by (cluster_queue) (kueue_cluster_queue_status{status="pending"}) == 1
          and sum by (cluster_queue) (kueue_pending_workloads) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: ClusterQueue {{ $labels.cluster_queue }} is inactive, and work waits in it.
      - alert: SluiceQueueStalled
        expr: |
          min by (cluster_queue) (kueue_pending_workloads{status="active"}) > 0
          unless sum by (cluster_queue) (increase(kueue_quota_reserved_workloads_total[15m])) > 0
          unless sum by (cluster_queue) (kueue_reserving_active_workloads) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: ClusterQueue {{ $labels.cluster_queue }} runs nothing, although work waits to be tried.
      - alert: SluiceWorkFailsToStart
        expr: |
          sum by (cluster_queue, reason) (
            increase(kueue_evicted_workloads_total{reason=~"PodsReadyTimeout|PlacementFailed"}[30m])
          ) > 5
        labels: { severity: warning }
        annotations:
          summary: Work admitted by {{ $labels.cluster_queue }} keeps being evicted ({{ $labels.reason }}).
      - alert: SluiceBudgetNearlyExhausted
        expr: |
          max by (budget, resource) (sluice_budget_used_seconds / sluice_budget_limit_seconds) >= 0.8
          unless max by (budget, resource) (sluice_budget_exhausted) == 1
        labels: { severity: warning }
        annotations:
          summary: Budget {{ $labels.budget }} has used 80% of its {{ $labels.resource }}.
      - alert: SluiceBudgetExhausted
        expr: max by (budget, resource) (sluice_budget_exhausted) == 1
        labels: { severity: warning }
        annotations:
          summary: Budget {{ $labels.budget }} has spent its {{ $labels.resource }}.
