# The first Job takes the whole CPU of queues.yaml. The second starts as soon as one of its pods has succeeded.
apiVersion: batch/v1
kind: Job
metadata:
  name: shards
  labels:
    kueue.x-k8s.io/queue-name: experiments
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1 # sleep ignores SIGTERM
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "3600"]
          resources:
            requests: { cpu: 500m }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: follower
  labels:
    kueue.x-k8s.io/queue-name: experiments
spec:
  parallelism: 1
  completions: 1
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1 # sleep ignores SIGTERM
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "3600"]
          resources:
            requests: { cpu: 500m }
