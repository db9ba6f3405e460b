apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: serve
  labels:
    kueue.x-k8s.io/queue-name: lq
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 3
    leaderTemplate:
      spec:
        containers:
          - name: leader
            image: registry.example.com/team/server:1
            resources:
              requests: {cpu: 100m, memory: 256Mi}
    workerTemplate:
      spec:
        containers:
          - name: worker
            image: registry.example.com/team/server:1
            resources:
              requests: {cpu: 100m, memory: 256Mi}
