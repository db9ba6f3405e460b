# A queue whose work may be moved, so that a job which needs a whole node can start. `sluice defragment` shows the moves.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: packed
  annotations:
    sluice.dev/defragment: "true"
    sluice.dev/max-moves-per-hour: "10"
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: movable
  annotations:
    sluice.dev/movable: "true" # a job can still refuse, with "false"
    sluice.dev/min-run-time: 5m
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu]
      flavors:
        - name: packed
          resources:
            - {name: cpu, nominalQuota: 192}
            - {name: memory, nominalQuota: 768Gi}
            - {name: nvidia.com/gpu, nominalQuota: 16}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: movable
spec:
  clusterQueue: movable
