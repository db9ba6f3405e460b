apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: train
  labels:
    kueue.x-k8s.io/queue-name: lq
spec:
  tfReplicaSpecs:
    Chief:
      replicas: 1
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - name: tensorflow
              image: registry.example.com/team/mnist:1
              resources:
                requests: {cpu: 100m, memory: 256Mi}
    PS:
      replicas: 1
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - name: tensorflow
              image: registry.example.com/team/mnist:1
              resources:
                requests: {cpu: 100m, memory: 256Mi}
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - name: tensorflow
              image: registry.example.com/team/mnist:1
              resources:
                requests: {cpu: 100m, memory: 256Mi}
    Evaluator:
      replicas: 1
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - name: tensorflow
              image: registry.example.com/team/mnist:1
              resources:
                requests: {cpu: 100m, memory: 256Mi}
