# This Job fits in the vision team's own quota.
apiVersion: batch/v1
kind: Job
metadata:
  name: baseline
  labels:
    kueue.x-k8s.io/queue-name: vision
    kueue.x-k8s.io/max-exec-time-seconds: "3600"
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "3600"]
          resources:
            limits: { nvidia.com/gpu: 3 }
