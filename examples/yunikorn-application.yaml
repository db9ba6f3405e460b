# A driver that reserves room for its executor before it starts. Apply yunikorn-queues.yaml first.
apiVersion: v1
kind: Pod
metadata:
  name: report-driver
  labels:
    applicationId: report
    queue: root.spark
  annotations:
    yunikorn.apache.org/task-group-name: driver
    yunikorn.apache.org/schedulingPolicyParameters: placeholderTimeoutInSeconds=600 gangSchedulingStyle=Hard
    yunikorn.apache.org/task-groups: |
      [{"name": "driver", "minMember": 1, "minResource": {"cpu": "100m", "memory": "128Mi"}},
       {"name": "executor", "minMember": 1, "minResource": {"cpu": "200m", "memory": "256Mi"}}]
spec:
  schedulerName: yunikorn
  restartPolicy: Never
  terminationGracePeriodSeconds: 1 # sleep ignores SIGTERM
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "60"]
      resources:
        requests: {cpu: 100m, memory: 128Mi}
---
apiVersion: v1
kind: Pod
metadata:
  name: report-executor
  labels:
    applicationId: report
  annotations:
    yunikorn.apache.org/task-group-name: executor
spec:
  schedulerName: yunikorn
  restartPolicy: Never
  terminationGracePeriodSeconds: 1 # sleep ignores SIGTERM
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "30"]
      resources:
        requests: {cpu: 200m, memory: 256Mi}
