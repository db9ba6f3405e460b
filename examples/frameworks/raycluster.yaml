apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: train
  labels:
    kueue.x-k8s.io/queue-name: lq
spec:
  headGroupSpec:
    rayStartParams: {}
    template:
      spec:
        containers:
          - name: ray-head
            image: rayproject/ray:2.46.0
            resources:
              requests: {cpu: 100m, memory: 512Mi}
  workerGroupSpecs:
    - groupName: small-group
      replicas: 2
      minReplicas: 1
      maxReplicas: 5
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: ray-worker
              image: rayproject/ray:2.46.0
              resources:
                requests: {cpu: 200m, memory: 512Mi}
