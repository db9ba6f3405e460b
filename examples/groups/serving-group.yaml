# For queues.yaml. One pod reserves quota for three like it, and the group never finishes.
apiVersion: v1
kind: Pod
metadata:
  name: server-0
  labels:
    kueue.x-k8s.io/queue-name: experiments
    kueue.x-k8s.io/pod-group-name: servers
  annotations:
    kueue.x-k8s.io/pod-group-total-count: "3"
    kueue.x-k8s.io/pod-group-fast-admission: "true"
    kueue.x-k8s.io/pod-group-serving: "true"
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 1 # sleep ignores SIGTERM
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "3600"]
      resources:
        requests: { cpu: 200m }
