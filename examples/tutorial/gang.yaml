# Three pods with 2 GPUs each. None starts until all three have quota and a node.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: pretrain
  labels:
    kueue.x-k8s.io/queue-name: speech
spec:
  minMember: 3
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      labels:
        scheduling.x-k8s.io/pod-group: pretrain
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "3600"]
          resources:
            limits: { nvidia.com/gpu: 2 }
