# Generated from the models by `python -m sluice.api.crds crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.x-k8s.io
  labels:
    app.kubernetes.io/name: sluice
spec:
  group: scheduling.x-k8s.io
  scope: Namespaced
  names:
    kind: PodGroup
    listKind: PodGroupList
    plural: podgroups
    singular: podgroup
    shortNames:
    - pg
    - pgs
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: MinMember
      type: integer
      jsonPath: .spec.minMember
    - name: Running
      type: integer
      jsonPath: .status.running
    - name: Succeeded
      type: integer
      jsonPath: .status.succeeded
    - name: Failed
      type: integer
      jsonPath: .status.failed
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        description: Pods that start together or not at all. They join with the scheduling.x-k8s.io/pod-group label.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What the gang needs in order to start.
            type: object
            properties:
              minMember:
                description: No member starts until this many can start together.
                type: integer
                format: int32
                minimum: 1
              minResources:
                description: What must be free in the cluster for the gang to start.
                type: object
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  x-kubernetes-int-or-string: true
                  pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$
              scheduleTimeoutSeconds:
                description: How long the released members may take to bind. Unset or 0 uses the default.
                type: integer
                format: int32
          status:
            description: How far it has come.
            type: object
            properties:
              phase:
                description: Pending, Scheduling, Running, Finished or Failed.
                type: string
              occupiedBy:
                description: The owners of the member pods, as namespace/name.
                type: string
              running:
                description: Members that are running.
                type: integer
                format: int32
              succeeded:
                description: Members that have succeeded.
                type: integer
                format: int32
              failed:
                description: Members that have failed.
                type: integer
                format: int32
              scheduleStartTime:
                description: When scheduling of the gang began.
                type: string
                format: date-time
