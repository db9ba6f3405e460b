# Tekton copies a run's labels to its pod. The run's timeout includes the time in the queue.
apiVersion: tekton.dev/v1
kind: TaskRun
metadata:
  generateName: train-
  labels:
    kueue.x-k8s.io/queue-name: lq
spec:
  timeout: 24h
  retries: 10 # a preempted pod may fail the run
  taskSpec:
    steps:
      - name: train
        image: busybox:1.37
        script: sleep 60
        computeResources:
          requests: {cpu: 100m}
