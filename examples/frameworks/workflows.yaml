# Workflow engines need no integration: give their pods the queue's label, and each step queues on its own.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: train-
spec:
  entrypoint: train
  podMetadata:
    labels:
      kueue.x-k8s.io/queue-name: lq
  templates:
    - name: train
      container:
        image: busybox:1.37
        command: [sleep, "60"]
        resources:
          requests: {cpu: 100m}
---
# Tekton copies a run's labels to its pod. The run's timeout includes the time in the queue.
apiVersion: tekton.dev/v1
kind: TaskRun
metadata:
  generateName: train-
  labels:
    kueue.x-k8s.io/queue-name: lq
spec:
  timeout: 24h
  taskSpec:
    steps:
      - name: train
        image: busybox:1.37
        script: sleep 60
        computeResources:
          requests: {cpu: 100m}
---
# Airflow: the pod_template_file of a KubernetesPodOperator, whose startup_timeout_seconds must allow for the queue.
apiVersion: v1
kind: Pod
metadata:
  name: train
  labels:
    kueue.x-k8s.io/queue-name: lq
spec:
  restartPolicy: Never
  containers:
    - name: base
      image: busybox:1.37
      command: [sleep, "60"]
      resources:
        requests: {cpu: 100m}
