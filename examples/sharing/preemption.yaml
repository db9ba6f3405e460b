# Work labelled with the class `urgent` evicts ordinary work, rather than go on to the spot flavor.
# What was evicted starts again there.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: reserved
spec:
  nodeLabels: { pool: reserved }
  tolerations:
    - { key: reserved, operator: Exists }
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: spot
spec:
  nodeLabels: { pool: spot }
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: training
spec:
  namespaceSelector: {}
  preemption:
    withinClusterQueue: LowerPriority
  flavorFungibility:
    whenCanPreempt: MayStopSearch
  resourceGroups:
    - coveredResources: [cpu]
      flavors:
        - name: reserved
          resources:
            - { name: cpu, nominalQuota: 4 }
        - name: spot
          resources:
            - { name: cpu, nominalQuota: 4 }
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: training
spec:
  clusterQueue: training
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: urgent
value: 1000
