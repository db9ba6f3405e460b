# For queues.yaml. See how much of each is used with `kubectl get budgets`, and by whom with `sluice usage --by user`.
# The queue gets 1,000 GPU-hours a month. After that, new work that asks for GPUs waits.
apiVersion: sluice.dev/v1alpha1
kind: Budget
metadata:
  name: research
spec:
  clusterQueue: research
  period: Monthly
  limits:
    nvidia.com/gpu: 1000h
---
# Once Ann has used this much in a week, in any queue, her work goes after everybody else's.
apiVersion: sluice.dev/v1alpha1
kind: Budget
metadata:
  name: ann
spec:
  user: ann@example.com
  period: Weekly
  limits:
    nvidia.com/gpu: 100h
    cpu: 2000h
  whenExhausted: Deprioritize
