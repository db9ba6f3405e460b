# For the queue that `sluice init` prints. Each Job wants all 8 GPUs of the sandbox, so one of them waits.
# The time limit is what lets Sluice say when.
apiVersion: batch/v1
kind: Job
metadata:
  name: first
  labels:
    kueue.x-k8s.io/queue-name: main
    kueue.x-k8s.io/max-exec-time-seconds: "900"
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations:
        sandbox.sluice.dev/run-seconds: "600"
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1 # sleep ignores SIGTERM
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "600"]
          resources:
            requests: { cpu: 400m, memory: 128Mi }
            limits: { nvidia.com/gpu: 4 }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: second
  labels:
    kueue.x-k8s.io/queue-name: main
    kueue.x-k8s.io/max-exec-time-seconds: "900"
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations:
        sandbox.sluice.dev/run-seconds: "600"
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1 # sleep ignores SIGTERM
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "600"]
          resources:
            requests: { cpu: 400m, memory: 128Mi }
            limits: { nvidia.com/gpu: 4 }
