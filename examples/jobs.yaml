# Three Jobs that each want all 4 GPUs of queues.yaml. The urgent one overtakes the one that waits.
# They need a node with GPUs and the label sandbox.sluice.dev/pool=gpu, as the sandbox has.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  labels:
    kueue.x-k8s.io/queue-name: experiments
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations:
        sandbox.sluice.dev/run-seconds: "8"
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "8"]
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { nvidia.com/gpu: 2 }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: finetune
  labels:
    kueue.x-k8s.io/queue-name: experiments
spec:
  parallelism: 1
  completions: 1
  template:
    metadata:
      annotations:
        sandbox.sluice.dev/run-seconds: "4"
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "4"]
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { nvidia.com/gpu: 4 }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: evaluate
  labels:
    kueue.x-k8s.io/queue-name: experiments
    kueue.x-k8s.io/priority-class: urgent
spec:
  parallelism: 1
  completions: 1
  template:
    metadata:
      annotations:
        sandbox.sluice.dev/run-seconds: "4"
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "4"]
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { nvidia.com/gpu: 4 }
