# Five pods of 300m exceed the one CPU of queues.yaml, so the Job runs three at a time.
apiVersion: batch/v1
kind: Job
metadata:
  name: elastic
  labels:
    kueue.x-k8s.io/queue-name: experiments
  annotations:
    kueue.x-k8s.io/job-min-parallelism: "2"
spec:
  parallelism: 5
  completions: 5
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1 # sleep ignores SIGTERM
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "3600"]
          resources:
            requests: { cpu: 300m }
