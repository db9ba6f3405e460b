# A Job that starts only once all its nodes exist.
#
#   sluice sandbox --gpu-nodes 0 --autoscale 4
#   kubectl apply -f examples/capacity.yaml
#   kubectl get pods --watch
#
# Three placeholder pods find no node, the autoscaler adds three, and the Job's pods take their place.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ProvisioningRequestConfig
metadata:
  name: scale-up
spec:
  provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io
  managedResources: [nvidia.com/gpu]
  parameters:
    ValidUntilSeconds: "600"
  retryStrategy:
    backoffLimitCount: 2
    backoffBaseSeconds: 30
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata:
  name: capacity
spec:
  controllerName: kueue.x-k8s.io/provisioning-request
  parameters:
    apiGroup: kueue.x-k8s.io
    kind: ProvisioningRequestConfig
    name: scale-up
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: gpu-on-demand
spec:
  nodeLabels:
    sandbox.sluice.dev/pool: gpu
  tolerations:
    - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: on-demand
spec:
  namespaceSelector: {}
  admissionChecksStrategy:
    admissionChecks:
      - name: capacity
  resourceGroups:
    - coveredResources: [cpu, nvidia.com/gpu]
      flavors:
        - name: gpu-on-demand
          resources:
            - { name: cpu, nominalQuota: 128 }
            - { name: nvidia.com/gpu, nominalQuota: 16 }
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: on-demand
spec:
  clusterQueue: on-demand
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
  labels:
    kueue.x-k8s.io/queue-name: on-demand
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      annotations:
        sandbox.sluice.dev/run-seconds: "20"
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1 # sleep ignores SIGTERM
      containers:
        - name: train
          image: busybox:1.37
          command: [sleep, "20"]
          resources:
            limits:
              cpu: 300m
              nvidia.com/gpu: 4
