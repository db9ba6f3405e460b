# Two pods of 600m, for the one CPU of queues.yaml: the second waits until the first has ended.
apiVersion: v1
kind: Pod
metadata:
  name: prepare-images
  labels:
    kueue.x-k8s.io/queue-name: experiments
  annotations:
    sandbox.sluice.dev/run-seconds: "8" # the sandbox runs no containers, and ends the pod by this
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "8"]
      resources:
        requests: { cpu: 600m, memory: 128Mi }
---
apiVersion: v1
kind: Pod
metadata:
  name: prepare-text
  labels:
    kueue.x-k8s.io/queue-name: experiments
  annotations:
    sandbox.sluice.dev/run-seconds: "4" # the sandbox runs no containers, and ends the pod by this
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "4"]
      resources:
        requests: { cpu: 600m, memory: 128Mi }
