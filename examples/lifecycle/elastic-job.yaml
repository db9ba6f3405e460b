# Two pods of 300m start. Then resize it as it runs:
#   kubectl patch job resizable -p '{"spec": {"parallelism": 5}}'
# A third pod fits in the one CPU of queues.yaml, and the other two wait for room.
apiVersion: batch/v1
kind: Job
metadata:
  name: resizable
  labels:
    kueue.x-k8s.io/queue-name: experiments
  annotations:
    kueue.x-k8s.io/elastic-job: "true"
    kueue.x-k8s.io/job-min-parallelism: "1"
spec:
  parallelism: 2
  completions: 100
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
