# Each replica is admitted on its own. Two of these three fit the one CPU of queues.yaml.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  labels:
    kueue.x-k8s.io/queue-name: experiments
spec:
  replicas: 3
  selector:
    matchLabels: { app: web }
  template:
    metadata:
      labels: { app: web }
    spec:
      terminationGracePeriodSeconds: 1 # sleep ignores SIGTERM
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "3600"]
          resources:
            requests: { cpu: 400m }
