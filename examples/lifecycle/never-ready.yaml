# For queues.yaml and config/timers.yaml. The Job is evicted, tried once more, deactivated and at last deleted.
apiVersion: batch/v1
kind: Job
metadata:
  name: never-ready
  labels:
    kueue.x-k8s.io/queue-name: experiments
spec:
  parallelism: 1
  completions: 1
  template:
    metadata:
      annotations:
        sandbox.sluice.dev/ready-seconds: never # the sandbox runs no probes
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1 # sleep ignores SIGTERM
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "3600"]
          readinessProbe:
            exec: { command: ["false"] }
          resources:
            requests: { cpu: 100m }
