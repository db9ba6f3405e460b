# A queue on the manager whose work runs on the workers of the MultiKueueConfig `workers`.
# Each worker needs a LocalQueue of the same name in the same namespace, such as that of ../queues.yaml.
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata:
  name: dispatch
spec:
  controllerName: kueue.x-k8s.io/multikueue
  parameters: { apiGroup: kueue.x-k8s.io, kind: MultiKueueConfig, name: workers }
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: anywhere
---
# Its quota limits what is offered to the workers at once. Each worker's own quota decides what runs there.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: all-workers
spec:
  namespaceSelector: {}
  admissionChecksStrategy:
    admissionChecks:
      - name: dispatch
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu]
      flavors:
        - name: anywhere
          resources:
            - { name: cpu, nominalQuota: 8 }
            - { name: memory, nominalQuota: 16Gi }
            - { name: nvidia.com/gpu, nominalQuota: 16 }
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: experiments
spec:
  clusterQueue: all-workers
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: urgent
value: 1000
