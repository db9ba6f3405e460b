apiVersion: kubeflow.org/v1
kind: JAXJob
metadata:
  name: train
  labels:
    kueue.x-k8s.io/queue-name: lq
spec:
  jaxReplicaSpecs:
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - name: jax
              image: registry.example.com/team/mnist:1
              resources:
                requests: {cpu: 100m, memory: 256Mi}
