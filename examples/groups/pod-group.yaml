# For queues.yaml. A driver and two workers, admitted together once all three exist.
apiVersion: v1
kind: Pod
metadata:
  name: driver
  labels:
    kueue.x-k8s.io/queue-name: experiments
    kueue.x-k8s.io/pod-group-name: etl
  annotations:
    kueue.x-k8s.io/pod-group-total-count: "3"
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 1 # sleep ignores SIGTERM
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "3600"]
      resources:
        requests: { cpu: 100m }
---
apiVersion: v1
kind: Pod
metadata:
  name: worker-0
  labels:
    kueue.x-k8s.io/queue-name: experiments
    kueue.x-k8s.io/pod-group-name: etl
  annotations:
    kueue.x-k8s.io/pod-group-total-count: "3"
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 1 # sleep ignores SIGTERM
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "3600"]
      resources:
        requests: { cpu: 300m }
---
apiVersion: v1
kind: Pod
metadata:
  name: worker-1
  labels:
    kueue.x-k8s.io/queue-name: experiments
    kueue.x-k8s.io/pod-group-name: etl
  annotations:
    kueue.x-k8s.io/pod-group-total-count: "3"
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 1 # sleep ignores SIGTERM
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "3600"]
      resources:
        requests: { cpu: 300m }
