apiVersion: kubeflow.org/v1
kind: XGBoostJob
metadata:
  name: train
  labels:
    kueue.x-k8s.io/queue-name: lq
spec:
  xgbReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - name: xgboost
              image: registry.example.com/team/iris:1
              resources:
                requests: {cpu: 100m, memory: 256Mi}
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - name: xgboost
              image: registry.example.com/team/iris:1
              resources:
                requests: {cpu: 100m, memory: 256Mi}
