# For `sluice run --config`. It turns on both kinds of fair sharing.
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
fairSharing:
  preemptionStrategies: [LessThanOrEqualToFinalShare, LessThanInitialShare]
admissionFairSharing:
  usageHalfLifeTime: 1h
  usageSamplingInterval: 5m
metrics:
  enableClusterQueueResources: true
