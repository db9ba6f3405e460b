# For `sluice run --config`. It requeues work whose pods do not become ready, and cleans up after an hour.
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
waitForPodsReady:
  timeout: 10m
  recoveryTimeout: 5m
  blockAdmission: true
  requeuingStrategy:
    backoffBaseSeconds: 600
    backoffLimitCount: 1
objectRetentionPolicies:
  workloads:
    afterFinished: 1h
    afterDeactivatedByKueue: 1h
