# Six pods of 300m exceed the one CPU of queues.yaml. Each starts as soon as there is room for it alone.
apiVersion: batch/v1
kind: Job
metadata:
  name: seeds
  labels:
    kueue.x-k8s.io/queue-name: experiments
  annotations:
    sluice.dev/independent-pods: "true"
spec:
  completionMode: Indexed
  parallelism: 6
  completions: 6
  backoffLimitPerIndex: 1 # an index that fails does not end the others
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1 # sleep ignores SIGTERM
      containers:
        - name: main
          image: busybox:1.37
          command: [sh, -c, 'echo "seed $JOB_COMPLETION_INDEX"; sleep 3600']
          resources:
            requests: { cpu: 300m }
