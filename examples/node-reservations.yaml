# Change the times first. `kubectl get nodereservations` then shows whether each is accepted and clear.
#
# Sixteen nodes for one day. Work of the queue joins with the label `sluice.dev/node-reservation: deadline`.
apiVersion: sluice.dev/v1alpha1
kind: NodeReservation
metadata:
  name: deadline
spec:
  start: "2030-01-08T09:00:00+01:00"
  end: "2030-01-09T09:00:00+01:00"
  nodeSelector: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
  nodeCount: 16
  clusterQueues: [research]
---
# A maintenance window for one rack. For three days before it, the rack takes only work that ends in time.
apiVersion: sluice.dev/v1alpha1
kind: NodeReservation
metadata:
  name: rack-7
spec:
  start: "2030-01-12T06:00:00Z"
  end: "2030-01-12T10:00:00Z"
  nodeSelector: {example.com/rack: r7}
  leadTime: 3d
  evict: true
