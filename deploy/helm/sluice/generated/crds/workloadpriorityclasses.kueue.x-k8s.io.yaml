# Generated from the models by `python -m sluice.api.crds crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workloadpriorityclasses.kueue.x-k8s.io
  labels:
    app.kubernetes.io/name: sluice
spec:
  group: kueue.x-k8s.io
  scope: Cluster
  names:
    kind: WorkloadPriorityClass
    listKind: WorkloadPriorityClassList
    plural: workloadpriorityclasses
    singular: workloadpriorityclass
    shortNames:
    - wpc
  versions:
  - name: v1beta2
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Value
      type: integer
      jsonPath: .value
    schema:
      openAPIV3Schema:
        description: A priority for queueing and preemption that leaves the pods' own priority alone.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          value:
            description: Higher goes first. A change reaches the workloads that use this class.
            type: integer
            format: int32
          description:
            description: When to use this class.
            type: string
            maxLength: 2048
        required:
        - value
  - name: v1beta1
    served: true
    storage: false
    additionalPrinterColumns:
    - name: Value
      type: integer
      jsonPath: .value
    deprecated: true
    deprecationWarning: v1beta1 WorkloadPriorityClass is deprecated; use kueue.x-k8s.io/v1beta2
    schema:
      openAPIV3Schema:
        description: A priority for queueing and preemption that leaves the pods' own priority alone.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          value:
            description: Higher goes first. A change reaches the workloads that use this class.
            type: integer
            format: int32
          description:
            description: When to use this class.
            type: string
            maxLength: 2048
        required:
        - value
