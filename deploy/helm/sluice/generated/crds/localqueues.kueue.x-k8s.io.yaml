# Generated from the models by `python -m sluice.api.crds crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: localqueues.kueue.x-k8s.io
  labels:
    app.kubernetes.io/name: sluice
spec:
  group: kueue.x-k8s.io
  scope: Namespaced
  names:
    kind: LocalQueue
    listKind: LocalQueueList
    plural: localqueues
    singular: localqueue
    shortNames:
    - queue
    - queues
    - lq
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions:
      - v1
      clientConfig:
        url: null
        service:
          name: sluice-webhook
          namespace: sluice-system
          path: /convert
          port: 443
  versions:
  - name: v1beta2
    served: true
    storage: true
    additionalPrinterColumns:
    - name: ClusterQueue
      type: string
      jsonPath: .spec.clusterQueue
    - name: Pending Workloads
      type: integer
      jsonPath: .status.pendingWorkloads
    - name: Admitted Workloads
      type: integer
      jsonPath: .status.admittedWorkloads
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        description: A namespace's way into a ClusterQueue. Work names it in the kueue.x-k8s.io/queue-name label.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Where the queue leads.
            type: object
            properties:
              clusterQueue:
                description: The ClusterQueue to draw on. Immutable.
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed; delete the object and create it again
              stopPolicy:
                description: Hold admits nothing more and drops reservations that are not yet admitted. HoldAndDrain
                  also evicts what is running.
                type: string
                enum:
                - None
                - Hold
                - HoldAndDrain
                default: None
              fairSharing:
                description: This queue's standing among the LocalQueues of its ClusterQueue.
                type: object
                properties:
                  weight:
                    description: Under fair sharing, twice the weight earns twice the share. With 0 it always yields.
                    anyOf:
                    - type: integer
                    - type: string
                    x-kubernetes-int-or-string: true
                    pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$
                    x-kubernetes-validations:
                    - rule: 'type(self) in [int] ? self >= 0 : !self.startsWith(''-'')'
                      message: must not be negative
                    - rule: type(self) in [int] || !(self.endsWith('B') || self.endsWith('b') || self.endsWith('K')
                        || self.endsWith('g') || self.endsWith('gi') || self.endsWith('mi'))
                      message: 'is not a quantity: the suffixes are m, k, M, G, T, P, E, Ki, Mi, Gi, Ti, Pi and
                        Ei, as in 4Gi'
                    default: 1
          status:
            description: What waits and what is in use.
            type: object
            properties:
              conditions:
                description: Active says whether the queue can admit, and if not, why.
                type: array
                items:
                  type: object
                  properties:
                    type:
                      description: What is being reported.
                      type: string
                      minLength: 1
                      maxLength: 316
                    status:
                      description: Whether it holds.
                      type: string
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                    reason:
                      description: The cause, as one CamelCase word for programs.
                      type: string
                      maxLength: 1024
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                    message:
                      description: The cause, for people.
                      type: string
                      maxLength: 32768
                    lastTransitionTime:
                      description: When the status last changed.
                      type: string
                      format: date-time
                    observedGeneration:
                      description: The object's generation when this was written.
                      type: integer
                      format: int64
                      minimum: 0
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  x-kubernetes-map-type: atomic
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
                maxItems: 16
              pendingWorkloads:
                description: Workloads that wait for quota.
                type: integer
                format: int32
              reservingWorkloads:
                description: Unfinished workloads that hold quota, admitted or not.
                type: integer
                format: int32
              admittedWorkloads:
                description: Unfinished workloads that are admitted.
                type: integer
                format: int32
              flavorsReservation:
                description: Quota held by reserving workloads.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: The ResourceFlavor.
                      type: string
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    resources:
                      description: The use of each of its resources.
                      type: array
                      items:
                        type: object
                        properties:
                          name:
                            description: The resource.
                            type: string
                          total:
                            description: The amount in use.
                            anyOf:
                            - type: integer
                            - type: string
                            x-kubernetes-int-or-string: true
                            pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$
                        required:
                        - name
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys:
                      - name
                      maxItems: 64
                  required:
                  - name
                  - resources
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - name
                maxItems: 64
              flavorsUsage:
                description: Quota held by admitted workloads.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: The ResourceFlavor.
                      type: string
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    resources:
                      description: The use of each of its resources.
                      type: array
                      items:
                        type: object
                        properties:
                          name:
                            description: The resource.
                            type: string
                          total:
                            description: The amount in use.
                            anyOf:
                            - type: integer
                            - type: string
                            x-kubernetes-int-or-string: true
                            pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$
                        required:
                        - name
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys:
                      - name
                      maxItems: 64
                  required:
                  - name
                  - resources
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - name
                maxItems: 64
              fairSharing:
                description: Reported while admission fair sharing is on.
                type: object
                properties:
                  weightedShare:
                    description: Thousandths of the cohort's scarcest resource that are borrowed, over the weight.
                    type: integer
                    format: int64
                  admissionFairSharingStatus:
                    description: The history that orders this queue against its neighbours.
                    type: object
                    properties:
                      consumedResources:
                        description: Past use, fading with the configured half-life.
                        type: object
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          x-kubernetes-int-or-string: true
                          pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$
                      lastUpdate:
                        description: When that was last sampled.
                        type: string
                        format: date-time
                    required:
                    - consumedResources
                    - lastUpdate
                required:
                - weightedShare
  - name: v1beta1
    served: true
    storage: false
    additionalPrinterColumns:
    - name: ClusterQueue
      type: string
      jsonPath: .spec.clusterQueue
    - name: Pending Workloads
      type: integer
      jsonPath: .status.pendingWorkloads
    - name: Admitted Workloads
      type: integer
      jsonPath: .status.admittedWorkloads
    subresources:
      status: {}
    deprecated: true
    deprecationWarning: v1beta1 LocalQueue is deprecated; use kueue.x-k8s.io/v1beta2
    schema:
      openAPIV3Schema:
        description: A namespace's way into a ClusterQueue. Work names it in the kueue.x-k8s.io/queue-name label.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Where the queue leads.
            type: object
            properties:
              clusterQueue:
                description: The ClusterQueue to draw on. Immutable.
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed; delete the object and create it again
              stopPolicy:
                description: Hold admits nothing more and drops reservations that are not yet admitted. HoldAndDrain
                  also evicts what is running.
                type: string
                enum:
                - None
                - Hold
                - HoldAndDrain
                default: None
              fairSharing:
                description: This queue's standing among the LocalQueues of its ClusterQueue.
                type: object
                properties:
                  weight:
                    description: Under fair sharing, twice the weight earns twice the share. With 0 it always yields.
                    anyOf:
                    - type: integer
                    - type: string
                    x-kubernetes-int-or-string: true
                    pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$
                    x-kubernetes-validations:
                    - rule: 'type(self) in [int] ? self >= 0 : !self.startsWith(''-'')'
                      message: must not be negative
                    - rule: type(self) in [int] || !(self.endsWith('B') || self.endsWith('b') || self.endsWith('K')
                        || self.endsWith('g') || self.endsWith('gi') || self.endsWith('mi'))
                      message: 'is not a quantity: the suffixes are m, k, M, G, T, P, E, Ki, Mi, Gi, Ti, Pi and
                        Ei, as in 4Gi'
                    default: 1
          status:
            description: What waits and what is in use.
            type: object
            properties:
              conditions:
                description: Active says whether the queue can admit, and if not, why.
                type: array
                items:
                  type: object
                  properties:
                    type:
                      description: What is being reported.
                      type: string
                      minLength: 1
                      maxLength: 316
                    status:
                      description: Whether it holds.
                      type: string
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                    reason:
                      description: The cause, as one CamelCase word for programs.
                      type: string
                      maxLength: 1024
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                    message:
                      description: The cause, for people.
                      type: string
                      maxLength: 32768
                    lastTransitionTime:
                      description: When the status last changed.
                      type: string
                      format: date-time
                    observedGeneration:
                      description: The object's generation when this was written.
                      type: integer
                      format: int64
                      minimum: 0
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  x-kubernetes-map-type: atomic
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
                maxItems: 16
              pendingWorkloads:
                description: Workloads that wait for quota.
                type: integer
                format: int32
              reservingWorkloads:
                description: Unfinished workloads that hold quota, admitted or not.
                type: integer
                format: int32
              admittedWorkloads:
                description: Unfinished workloads that are admitted.
                type: integer
                format: int32
              flavorsReservation:
                description: Quota held by reserving workloads.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: The ResourceFlavor.
                      type: string
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    resources:
                      description: The use of each of its resources.
                      type: array
                      items:
                        type: object
                        properties:
                          name:
                            description: The resource.
                            type: string
                          total:
                            description: The amount in use.
                            anyOf:
                            - type: integer
                            - type: string
                            x-kubernetes-int-or-string: true
                            pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$
                        required:
                        - name
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys:
                      - name
                      maxItems: 64
                  required:
                  - name
                  - resources
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - name
                maxItems: 64
              fairSharing:
                description: Reported while admission fair sharing is on.
                type: object
                properties:
                  weightedShare:
                    description: Thousandths of the cohort's scarcest resource that are borrowed, over the weight.
                    type: integer
                    format: int64
                  admissionFairSharingStatus:
                    description: The history that orders this queue against its neighbours.
                    type: object
                    properties:
                      consumedResources:
                        description: Past use, fading with the configured half-life.
                        type: object
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          x-kubernetes-int-or-string: true
                          pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$
                      lastUpdate:
                        description: When that was last sampled.
                        type: string
                        format: date-time
                    required:
                    - consumedResources
                    - lastUpdate
                required:
                - weightedShare
              flavorUsage:
                description: Quota held by admitted workloads.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: The ResourceFlavor.
                      type: string
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    resources:
                      description: The use of each of its resources.
                      type: array
                      items:
                        type: object
                        properties:
                          name:
                            description: The resource.
                            type: string
                          total:
                            description: The amount in use.
                            anyOf:
                            - type: integer
                            - type: string
                            x-kubernetes-int-or-string: true
                            pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$
                        required:
                        - name
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys:
                      - name
                      maxItems: 64
                  required:
                  - name
                  - resources
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - name
                maxItems: 64
              flavors:
                description: No longer filled in.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: The ResourceFlavor.
                      type: string
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    resources:
                      description: The resources that it provides.
                      type: array
                      items:
                        type: string
                      x-kubernetes-list-type: set
                    nodeLabels:
                      description: Its node labels.
                      type: object
                      additionalProperties:
                        type: string
                    nodeTaints:
                      description: Its node taints.
                      type: array
                      items:
                        type: object
                        properties:
                          key:
                            description: The taint's key.
                            type: string
                            maxLength: 317
                            pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          value:
                            description: The taint's value.
                            type: string
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                          effect:
                            description: Only NoSchedule and NoExecute keep a workload off the flavor.
                            type: string
                            enum:
                            - NoSchedule
                            - PreferNoSchedule
                            - NoExecute
                          timeAdded:
                            description: When the taint was put on.
                            type: string
                            format: date-time
                        required:
                        - key
                        - effect
                      x-kubernetes-list-type: atomic
                    topology:
                      description: Its topology.
                      type: object
                      properties:
                        name:
                          description: The Topology.
                          type: string
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        levels:
                          description: Its node labels.
                          type: array
                          items:
                            type: string
                            maxLength: 317
                          x-kubernetes-list-type: atomic
                          minItems: 1
                          maxItems: 16
                      required:
                      - name
                      - levels
                  required:
                  - name
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - name
                maxItems: 64
