apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata:
  name: torch-small
spec:
  mlPolicy: {numNodes: 1, torch: {}}
  template:
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels:
                trainer.kubeflow.org/trainjob-ancestor-step: trainer
            spec:
              template:
                spec:
                  containers:
                    - name: node
                      image: registry.example.com/team/mnist:1
                      resources:
                        requests: {cpu: 100m, memory: 256Mi}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: train
  labels:
    kueue.x-k8s.io/queue-name: lq
spec:
  runtimeRef: {name: torch-small}
  trainer:
    numNodes: 2
    resourcesPerNode:
      requests: {cpu: 200m}
