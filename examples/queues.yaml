# What an administrator sets up once: kinds of hardware, a team's quota of them, and a queue to submit to.
# The amounts are small so that the other examples run on a laptop.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: standard
---
# Pods that are given this flavor get its node selector and tolerations.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: gpu
spec:
  nodeLabels:
    sandbox.sluice.dev/pool: gpu
  tolerations:
    - key: nvidia.com/gpu
      operator: Exists
      effect: NoSchedule
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: research
spec:
  namespaceSelector: {} # every namespace
  resourceGroups:
    - coveredResources: [cpu, memory]
      flavors:
        - name: standard
          resources:
            - { name: cpu, nominalQuota: 1 }
            - { name: memory, nominalQuota: 2Gi }
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - name: gpu
          resources:
            - { name: nvidia.com/gpu, nominalQuota: 4 }
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: experiments
spec:
  clusterQueue: research
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: urgent
value: 1000
description: Goes ahead of ordinary work that is still waiting.
