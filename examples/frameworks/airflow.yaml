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
