# For queues.yaml. Quota for both replicas is reserved before the first one starts.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
  labels:
    kueue.x-k8s.io/queue-name: experiments
spec:
  replicas: 2
  selector:
    matchLabels: { app: db }
  template:
    metadata:
      labels: { app: db }
    spec:
      terminationGracePeriodSeconds: 1 # sleep ignores SIGTERM
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "3600"]
          resources:
            requests: { cpu: 300m }
