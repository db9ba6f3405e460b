# This Job needs all of the speech team's quota, including any that is lent out.
apiVersion: batch/v1
kind: Job
metadata:
  name: transcribe
  labels:
    kueue.x-k8s.io/queue-name: speech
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
            limits: { nvidia.com/gpu: 4 }
