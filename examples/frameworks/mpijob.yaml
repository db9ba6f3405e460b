apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: train
  labels:
    kueue.x-k8s.io/queue-name: lq
spec:
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - name: mpi
              image: registry.example.com/team/pi:1
              resources:
                requests: {cpu: 100m, memory: 256Mi}
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - name: mpi
              image: registry.example.com/team/pi:1
              resources:
                requests: {cpu: 100m, memory: 256Mi}
