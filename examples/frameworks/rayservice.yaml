# It needs KubeRay 1.7 or later. Put your Ray Serve applications in serveConfigV2.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: serve
  labels:
    kueue.x-k8s.io/queue-name: lq
spec:
  serveConfigV2: |
    applications: []
  rayClusterConfig:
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
