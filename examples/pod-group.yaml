# A gang of three pods. None starts until all three have a node.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: training
spec:
  minMember: 3
  scheduleTimeoutSeconds: 120
---
apiVersion: batch/v1
kind: Job
metadata:
  name: training
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      labels:
        scheduling.x-k8s.io/pod-group: training
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1 # sleep ignores SIGTERM
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "3600"]
          resources:
            requests:
              cpu: 300m
