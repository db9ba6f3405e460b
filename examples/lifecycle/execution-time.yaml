# For queues.yaml. After ten minutes of being admitted, the Job is suspended and its Workload deactivated.
apiVersion: batch/v1
kind: Job
metadata:
  name: limited
  labels:
    kueue.x-k8s.io/queue-name: experiments
    kueue.x-k8s.io/max-exec-time-seconds: "600"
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
            requests: { cpu: 100m }
