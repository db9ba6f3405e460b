apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: train
  labels:
    kueue.x-k8s.io/queue-name: lq
spec:
  replicatedJobs:
    - name: driver
      replicas: 1
      template:
        spec:
          parallelism: 1
          completions: 1
          completionMode: Indexed
          template:
            spec:
              restartPolicy: Never
              containers:
                - name: driver
                  image: busybox:1.37
                  command: [sleep, "3600"]
                  resources:
                    requests: {cpu: 100m, memory: 256Mi}
    - name: workers
      replicas: 2
      template:
        spec:
          parallelism: 2
          completions: 2
          completionMode: Indexed
          template:
            spec:
              restartPolicy: Never
              containers:
                - name: workers
                  image: busybox:1.37
                  command: [sleep, "3600"]
                  resources:
                    requests: {cpu: 100m, memory: 256Mi}
