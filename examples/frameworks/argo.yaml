# Argo Workflows needs no integration: give its pods the queue's label, and each step queues on its own.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: train-
spec:
  entrypoint: train
  podMetadata:
    labels:
      kueue.x-k8s.io/queue-name: lq
  retryStrategy:
    limit: "10"
    retryPolicy: Always # the default does not retry a pod that was deleted, as a preempted one is
  templates:
    - name: train
      container:
        image: busybox:1.37
        command: [sleep, "60"]
        resources:
          requests: {cpu: 100m}
