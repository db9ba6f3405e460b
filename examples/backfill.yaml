# A queue of 16 CPUs that backfills. Try it with no cluster, beside the same queue without backfill:
#   sluice simulate --jobs examples/simulation/jobs.csv \
#     --queues examples/simulation/fifo.yaml --queues examples/backfill.yaml
# On a cluster, label work with `kueue.x-k8s.io/queue-name: backfill`, then ask `sluice explain job/NAME`.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: backfill
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: backfill
  annotations:
    sluice.dev/backfill: "true"
    sluice.dev/default-run-time: 4h
    sluice.dev/max-run-time: 1d
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [cpu, memory]
      flavors:
        - name: backfill
          resources:
            - {name: cpu, nominalQuota: 16}
            - {name: memory, nominalQuota: 64Gi}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: backfill
spec:
  clusterQueue: backfill
