apiVersion: kubeflow.org/v1
kind: PaddleJob
metadata:
  name: train
  labels:
    kueue.x-k8s.io/queue-name: lq
spec:
  paddleReplicaSpecs:
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - name: paddle
              image: registry.example.com/team/resnet:1
              resources:
                requests: {cpu: 100m, memory: 256Mi}
