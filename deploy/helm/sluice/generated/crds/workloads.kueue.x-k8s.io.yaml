# Generated from the models by `python -m sluice.api.crds crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workloads.kueue.x-k8s.io
  labels:
    app.kubernetes.io/name: sluice
spec:
  group: kueue.x-k8s.io
  scope: Namespaced
  names:
    kind: Workload
    listKind: WorkloadList
    plural: workloads
    singular: workload
    shortNames:
    - kwl
    - kueueworkload
    - kueueworkloads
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
    - name: Queue
      type: string
      jsonPath: .spec.queueName
    - name: Reserved in
      type: string
      jsonPath: .status.admission.clusterQueue
    - name: Admitted
      type: string
      jsonPath: .status.conditions[?(@.type=='Admitted')].status
    - name: Finished
      type: string
      jsonPath: .status.conditions[?(@.type=='Finished')].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    selectableFields:
    - jsonPath: .status.admission.clusterQueue
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        description: 'Work that asks for quota as a whole: a pod, a Job or a gang. Sluice makes one for each.'
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What the work needs, and where it waits.
            type: object
            properties:
              podSets:
                description: Groups of identical pods, admitted all together. Frozen while quota is reserved.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: Unique within the workload.
                      type: string
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      default: main
                    template:
                      description: A pod template. Its requests, node selector, affinity and tolerations decide
                        the admission.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-map-type: atomic
                    count:
                      description: How many such pods there are.
                      type: integer
                      format: int32
                      minimum: 0
                      default: 1
                    minCount:
                      description: The fewest pods worth starting. One pod set at most may have it.
                      type: integer
                      format: int32
                      minimum: 1
                    topologyRequest:
                      description: How close the pods must be.
                      type: object
                      properties:
                        required:
                          description: The level within one domain of which all pods must fit.
                          type: string
                          maxLength: 317
                        preferred:
                          description: The level to try first, before wider ones.
                          type: string
                          maxLength: 317
                        unconstrained:
                          description: Place the pods wherever there is room.
                          type: boolean
                        podIndexLabel:
                          description: The pod label that holds a pod's rank.
                          type: string
                          maxLength: 317
                        subGroupIndexLabel:
                          description: The pod label that holds its subgroup's rank.
                          type: string
                          maxLength: 317
                        subGroupCount:
                          description: How many subgroups there are.
                          type: integer
                          format: int32
                          minimum: 0
                        podSetGroupName:
                          description: Pod sets with the same group name share a flavor and a domain.
                          type: string
                          maxLength: 256
                        podSetSliceRequiredTopology:
                          description: The level within one domain of which each slice must fit.
                          type: string
                          maxLength: 317
                        podSetSliceSize:
                          description: Pods in a slice.
                          type: integer
                          format: int32
                          minimum: 1
                        podsetSliceRequiredTopologyConstraints:
                          description: Slices within slices, widest first, in place of podSetSliceRequiredTopology.
                          type: array
                          items:
                            type: object
                            properties:
                              topology:
                                description: The level within one domain of which each slice must fit.
                                type: string
                                maxLength: 317
                              size:
                                description: Pods in a slice.
                                type: integer
                                format: int32
                                minimum: 1
                            required:
                            - topology
                            - size
                          x-kubernetes-list-type: atomic
                          maxItems: 3
                  required:
                  - template
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - name
                maxItems: 18
                minItems: 1
              queueName:
                description: The LocalQueue to wait in. Frozen while quota is reserved.
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
              priority:
                description: Higher goes first, and may preempt lower. Unset means 0.
                type: integer
                format: int32
              priorityClassRef:
                description: Where the priority came from.
                type: object
                properties:
                  group:
                    description: The class's API group.
                    type: string
                    enum:
                    - kueue.x-k8s.io
                    - scheduling.k8s.io
                  kind:
                    description: The class's kind.
                    type: string
                    enum:
                    - WorkloadPriorityClass
                    - PriorityClass
                  name:
                    description: The class's name.
                    type: string
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                required:
                - group
                - kind
                - name
              active:
                description: False evicts the workload and keeps it out of the queue.
                type: boolean
                default: true
              maximumExecutionTimeSeconds:
                description: The workload is deactivated once it has been admitted this long in all.
                type: integer
                format: int32
                minimum: 1
              preemptionGates:
                description: Kept for compatibility with MultiKueue; Sluice does not act on it.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: The gate's name.
                      type: string
                      minLength: 1
                      maxLength: 63
                  required:
                  - name
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - name
                maxItems: 8
          status:
            description: What it was given, or why it waits.
            type: object
            properties:
              conditions:
                description: QuotaReserved says what a waiting workload lacks. Admitted, Evicted and Finished follow
                  its life.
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
              admission:
                description: The reserved quota. Set or cleared, never edited.
                type: object
                properties:
                  clusterQueue:
                    description: The ClusterQueue whose quota is held.
                    type: string
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                  podSetAssignments:
                    description: What each pod set got.
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          description: The pod set.
                          type: string
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          default: main
                        flavors:
                          description: The flavor that each resource comes from.
                          type: object
                          additionalProperties:
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        resourceUsage:
                          description: The quota that the whole pod set was given.
                          type: object
                          additionalProperties:
                            anyOf:
                            - type: integer
                            - type: string
                            x-kubernetes-int-or-string: true
                            pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$
                        count:
                          description: How many pods were admitted. Unset means all.
                          type: integer
                          format: int32
                          minimum: 0
                        topologyAssignment:
                          description: Where the pods are to run.
                          type: object
                          properties:
                            levels:
                              description: The node labels that identify a domain, widest first.
                              type: array
                              items:
                                type: string
                                maxLength: 317
                              x-kubernetes-list-type: atomic
                              minItems: 1
                              maxItems: 16
                            slices:
                              description: The domains in rank order, in runs.
                              type: array
                              items:
                                type: object
                                properties:
                                  domainCount:
                                    description: How many domains this slice holds.
                                    type: integer
                                    format: int32
                                    minimum: 1
                                  valuesPerLevel:
                                    description: The domains' label values, one entry for each level.
                                    type: array
                                    items:
                                      type: object
                                      properties:
                                        universal:
                                          description: The value, if all the domains share it.
                                          type: string
                                          maxLength: 63
                                        individual:
                                          description: Each domain's value, if they differ.
                                          type: object
                                          properties:
                                            prefix:
                                              description: What every value starts with.
                                              type: string
                                              maxLength: 63
                                            suffix:
                                              description: What every value ends with.
                                              type: string
                                              maxLength: 63
                                            roots:
                                              description: The rest of each domain's value.
                                              type: array
                                              items:
                                                type: string
                                                maxLength: 63
                                              x-kubernetes-list-type: atomic
                                              minItems: 1
                                              maxItems: 100000
                                          required:
                                          - roots
                                    x-kubernetes-list-type: atomic
                                    minItems: 1
                                    maxItems: 16
                                  podCounts:
                                    description: How many pods go to each domain.
                                    type: object
                                    properties:
                                      universal:
                                        description: The count, if all the domains share it.
                                        type: integer
                                        format: int32
                                        minimum: 1
                                      individual:
                                        description: Each domain's count, if they differ.
                                        type: array
                                        items:
                                          type: integer
                                          format: int32
                                          minimum: 1
                                        x-kubernetes-list-type: atomic
                                        minItems: 1
                                        maxItems: 100000
                                required:
                                - domainCount
                                - valuesPerLevel
                                - podCounts
                              x-kubernetes-list-type: atomic
                              maxItems: 1000
                          required:
                          - levels
                          - slices
                        delayedTopologyRequest:
                          description: Pending while placement waits for nodes that are being provisioned.
                          type: string
                          enum:
                          - Pending
                          - Ready
                    x-kubernetes-list-type: map
                    x-kubernetes-list-map-keys:
                    - name
                    maxItems: 18
                x-kubernetes-map-type: atomic
              admissionChecks:
                description: The state of each check that must pass, written by the check's controller.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: The AdmissionCheck.
                      type: string
                      minLength: 1
                      maxLength: 316
                    state:
                      description: Ready lets the workload start, Retry requeues it, and Rejected deactivates it.
                      type: string
                      enum:
                      - Pending
                      - Ready
                      - Retry
                      - Rejected
                    lastTransitionTime:
                      description: When the state last changed.
                      type: string
                      format: date-time
                    message:
                      description: Why, for people.
                      type: string
                      maxLength: 32768
                    requeueAfterSeconds:
                      description: With Retry, how long after lastTransitionTime to queue again.
                      type: integer
                      format: int32
                      minimum: 0
                    retryCount:
                      description: How often this check has asked for a retry.
                      type: integer
                      format: int32
                      minimum: 0
                    podSetUpdates:
                      description: Changes to make to the pods as they start. Frozen while the check is Ready.
                      type: array
                      items:
                        type: object
                        properties:
                          name:
                            description: The pod set.
                            type: string
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          labels:
                            description: Labels to add to its pods.
                            type: object
                            additionalProperties:
                              type: string
                          annotations:
                            description: Annotations to add to its pods.
                            type: object
                            additionalProperties:
                              type: string
                          nodeSelector:
                            description: Entries to add to its pods' node selector.
                            type: object
                            additionalProperties:
                              type: string
                          tolerations:
                            description: Tolerations to add to its pods.
                            type: array
                            items:
                              type: object
                              properties:
                                key:
                                  description: The taint key to tolerate. Without one, Exists tolerates every taint.
                                  type: string
                                  maxLength: 317
                                  pattern: ^(([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                                operator:
                                  description: Equal, the default, compares the value. Exists takes any.
                                  type: string
                                  enum:
                                  - Equal
                                  - Exists
                                value:
                                  description: The taint value that Equal asks for.
                                  type: string
                                effect:
                                  description: The effect to tolerate. Without one, all of them.
                                  type: string
                                  enum:
                                  - NoSchedule
                                  - PreferNoSchedule
                                  - NoExecute
                                tolerationSeconds:
                                  description: How long a pod may outstay a NoExecute taint.
                                  type: integer
                                  format: int64
                            x-kubernetes-list-type: atomic
                            maxItems: 8
                        required:
                        - name
                      x-kubernetes-list-type: atomic
                      maxItems: 18
                  required:
                  - name
                  - state
                  - lastTransitionTime
                  - message
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - name
                maxItems: 8
              requeueState:
                description: The backoff after an eviction.
                type: object
                properties:
                  count:
                    description: How often the workload has been sent back with a delay.
                    type: integer
                    format: int32
                    minimum: 0
                  requeueAt:
                    description: When it joins the queue again.
                    type: string
                    format: date-time
              reclaimablePods:
                description: Pods whose quota has been given back early. Counts cannot fall while quota is reserved.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: The pod set.
                      type: string
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    count:
                      description: How many of its pods no longer need quota.
                      type: integer
                      format: int32
                      minimum: 0
                  required:
                  - name
                  - count
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - name
                maxItems: 18
              resourceRequests:
                description: What a waiting workload asks for.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: The pod set.
                      type: string
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    resources:
                      description: What all its pods need, after exclusions and transformations.
                      type: object
                      additionalProperties:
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
                maxItems: 18
              accumulatedPastExecutionTimeSeconds:
                description: Time spent admitted before the present admission.
                type: integer
                format: int32
              schedulingStats:
                description: The workload's history.
                type: object
                properties:
                  evictions:
                    description: Evictions, counted by cause.
                    type: array
                    items:
                      type: object
                      properties:
                        reason:
                          description: The Evicted condition's reason.
                          type: string
                          maxLength: 316
                        underlyingCause:
                          description: What lay behind it. May be empty.
                          type: string
                          maxLength: 316
                        count:
                          description: How often it happened.
                          type: integer
                          format: int32
                          minimum: 0
                      required:
                      - reason
                      - underlyingCause
                      - count
                    x-kubernetes-list-type: map
                    x-kubernetes-list-map-keys:
                    - reason
                    - underlyingCause
                    maxItems: 256
              unhealthyNodes:
                description: Assigned nodes that have failed and await a replacement.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: The node.
                      type: string
                      maxLength: 253
                  required:
                  - name
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - name
                maxItems: 8
              preemptionGates:
                description: Kept for compatibility with MultiKueue.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: The gate's name.
                      type: string
                      minLength: 1
                      maxLength: 63
                    position:
                      description: Whether the gate lets preemption through.
                      type: string
                      enum:
                      - Closed
                      - Open
                    lastTransitionTime:
                      description: When the position last changed.
                      type: string
                      format: date-time
                  required:
                  - name
                  - position
                  - lastTransitionTime
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - name
                maxItems: 8
              clusterName:
                description: The worker that was chosen to run it.
                type: string
                maxLength: 256
              nominatedClusterNames:
                description: The workers that it is offered to, until one is chosen. A dispatcher sets them.
                type: array
                items:
                  type: string
                  maxLength: 256
                x-kubernetes-list-type: atomic
                maxItems: 20
  - name: v1beta1
    served: true
    storage: false
    additionalPrinterColumns:
    - name: Queue
      type: string
      jsonPath: .spec.queueName
    - name: Reserved in
      type: string
      jsonPath: .status.admission.clusterQueue
    - name: Admitted
      type: string
      jsonPath: .status.conditions[?(@.type=='Admitted')].status
    - name: Finished
      type: string
      jsonPath: .status.conditions[?(@.type=='Finished')].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
    deprecated: true
    deprecationWarning: v1beta1 Workload is deprecated; use kueue.x-k8s.io/v1beta2
    schema:
      openAPIV3Schema:
        description: 'Work that asks for quota as a whole: a pod, a Job or a gang. Sluice makes one for each.'
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What the work needs, and where it waits.
            type: object
            properties:
              podSets:
                description: Groups of identical pods, admitted all together. Frozen while quota is reserved.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: Unique within the workload.
                      type: string
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      default: main
                    template:
                      description: A pod template. Its requests, node selector, affinity and tolerations decide
                        the admission.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-map-type: atomic
                    count:
                      description: How many such pods there are.
                      type: integer
                      format: int32
                      minimum: 0
                      default: 1
                    minCount:
                      description: The fewest pods worth starting. One pod set at most may have it.
                      type: integer
                      format: int32
                      minimum: 1
                    topologyRequest:
                      description: How close the pods must be.
                      type: object
                      properties:
                        required:
                          description: The level within one domain of which all pods must fit.
                          type: string
                          maxLength: 317
                        preferred:
                          description: The level to try first, before wider ones.
                          type: string
                          maxLength: 317
                        unconstrained:
                          description: Place the pods wherever there is room.
                          type: boolean
                        podIndexLabel:
                          description: The pod label that holds a pod's rank.
                          type: string
                          maxLength: 317
                        subGroupIndexLabel:
                          description: The pod label that holds its subgroup's rank.
                          type: string
                          maxLength: 317
                        subGroupCount:
                          description: How many subgroups there are.
                          type: integer
                          format: int32
                          minimum: 0
                        podSetGroupName:
                          description: Pod sets with the same group name share a flavor and a domain.
                          type: string
                          maxLength: 256
                        podSetSliceRequiredTopology:
                          description: The level within one domain of which each slice must fit.
                          type: string
                          maxLength: 317
                        podSetSliceSize:
                          description: Pods in a slice.
                          type: integer
                          format: int32
                          minimum: 1
                  required:
                  - template
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - name
                maxItems: 18
                minItems: 1
              queueName:
                description: The LocalQueue to wait in. Frozen while quota is reserved.
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
              priority:
                description: Higher goes first, and may preempt lower. Unset means 0.
                type: integer
                format: int32
              active:
                description: False evicts the workload and keeps it out of the queue.
                type: boolean
                default: true
              maximumExecutionTimeSeconds:
                description: The workload is deactivated once it has been admitted this long in all.
                type: integer
                format: int32
                minimum: 1
              priorityClassName:
                description: The class that the priority came from.
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
              priorityClassSource:
                description: That class's kind. Without it, the name is ignored.
                type: string
                enum:
                - kueue.x-k8s.io/workloadpriorityclass
                - scheduling.k8s.io/priorityclass
                - ''
                default: ''
          status:
            description: What it was given, or why it waits.
            type: object
            properties:
              conditions:
                description: QuotaReserved says what a waiting workload lacks. Admitted, Evicted and Finished follow
                  its life.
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
              admission:
                description: The reserved quota. Set or cleared, never edited.
                type: object
                properties:
                  clusterQueue:
                    description: The ClusterQueue whose quota is held.
                    type: string
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                  podSetAssignments:
                    description: What each pod set got.
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          description: The pod set.
                          type: string
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          default: main
                        flavors:
                          description: The flavor that each resource comes from.
                          type: object
                          additionalProperties:
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        resourceUsage:
                          description: The quota that the whole pod set was given.
                          type: object
                          additionalProperties:
                            anyOf:
                            - type: integer
                            - type: string
                            x-kubernetes-int-or-string: true
                            pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$
                        count:
                          description: How many pods were admitted. Unset means all.
                          type: integer
                          format: int32
                          minimum: 0
                        topologyAssignment:
                          description: Where the pods are to run.
                          type: object
                          properties:
                            levels:
                              description: The node labels that identify a domain, widest first.
                              type: array
                              items:
                                type: string
                                maxLength: 317
                              x-kubernetes-list-type: atomic
                              minItems: 1
                              maxItems: 16
                            domains:
                              description: The domains in rank order.
                              type: array
                              items:
                                type: object
                                properties:
                                  values:
                                    description: The domain's label value at each level.
                                    type: array
                                    items:
                                      type: string
                                      maxLength: 63
                                    x-kubernetes-list-type: atomic
                                    minItems: 1
                                    maxItems: 16
                                  count:
                                    description: How many pods go there.
                                    type: integer
                                    format: int32
                                    minimum: 1
                                required:
                                - values
                                - count
                              x-kubernetes-list-type: atomic
                          required:
                          - levels
                          - domains
                        delayedTopologyRequest:
                          description: Pending while placement waits for nodes that are being provisioned.
                          type: string
                          enum:
                          - Pending
                          - Ready
                    x-kubernetes-list-type: map
                    x-kubernetes-list-map-keys:
                    - name
                    maxItems: 18
                x-kubernetes-map-type: atomic
              admissionChecks:
                description: The state of each check that must pass, written by the check's controller.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: The AdmissionCheck.
                      type: string
                      minLength: 1
                      maxLength: 316
                    state:
                      description: Ready lets the workload start, Retry requeues it, and Rejected deactivates it.
                      type: string
                      enum:
                      - Pending
                      - Ready
                      - Retry
                      - Rejected
                    lastTransitionTime:
                      description: When the state last changed.
                      type: string
                      format: date-time
                    message:
                      description: Why, for people.
                      type: string
                      maxLength: 32768
                    requeueAfterSeconds:
                      description: With Retry, how long after lastTransitionTime to queue again.
                      type: integer
                      format: int32
                      minimum: 0
                    retryCount:
                      description: How often this check has asked for a retry.
                      type: integer
                      format: int32
                      minimum: 0
                    podSetUpdates:
                      description: Changes to make to the pods as they start. Frozen while the check is Ready.
                      type: array
                      items:
                        type: object
                        properties:
                          name:
                            description: The pod set.
                            type: string
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          labels:
                            description: Labels to add to its pods.
                            type: object
                            additionalProperties:
                              type: string
                          annotations:
                            description: Annotations to add to its pods.
                            type: object
                            additionalProperties:
                              type: string
                          nodeSelector:
                            description: Entries to add to its pods' node selector.
                            type: object
                            additionalProperties:
                              type: string
                          tolerations:
                            description: Tolerations to add to its pods.
                            type: array
                            items:
                              type: object
                              properties:
                                key:
                                  description: The taint key to tolerate. Without one, Exists tolerates every taint.
                                  type: string
                                  maxLength: 317
                                  pattern: ^(([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                                operator:
                                  description: Equal, the default, compares the value. Exists takes any.
                                  type: string
                                  enum:
                                  - Equal
                                  - Exists
                                value:
                                  description: The taint value that Equal asks for.
                                  type: string
                                effect:
                                  description: The effect to tolerate. Without one, all of them.
                                  type: string
                                  enum:
                                  - NoSchedule
                                  - PreferNoSchedule
                                  - NoExecute
                                tolerationSeconds:
                                  description: How long a pod may outstay a NoExecute taint.
                                  type: integer
                                  format: int64
                            x-kubernetes-list-type: atomic
                            maxItems: 8
                        required:
                        - name
                      x-kubernetes-list-type: atomic
                      maxItems: 18
                  required:
                  - name
                  - state
                  - lastTransitionTime
                  - message
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - name
                maxItems: 8
              requeueState:
                description: The backoff after an eviction.
                type: object
                properties:
                  count:
                    description: How often the workload has been sent back with a delay.
                    type: integer
                    format: int32
                    minimum: 0
                  requeueAt:
                    description: When it joins the queue again.
                    type: string
                    format: date-time
              reclaimablePods:
                description: Pods whose quota has been given back early. Counts cannot fall while quota is reserved.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: The pod set.
                      type: string
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    count:
                      description: How many of its pods no longer need quota.
                      type: integer
                      format: int32
                      minimum: 0
                  required:
                  - name
                  - count
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - name
                maxItems: 18
              resourceRequests:
                description: What a waiting workload asks for.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: The pod set.
                      type: string
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    resources:
                      description: What all its pods need, after exclusions and transformations.
                      type: object
                      additionalProperties:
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
                maxItems: 18
              schedulingStats:
                description: The workload's history.
                type: object
                properties:
                  evictions:
                    description: Evictions, counted by cause.
                    type: array
                    items:
                      type: object
                      properties:
                        reason:
                          description: The Evicted condition's reason.
                          type: string
                          maxLength: 316
                        underlyingCause:
                          description: What lay behind it. May be empty.
                          type: string
                          maxLength: 316
                        count:
                          description: How often it happened.
                          type: integer
                          format: int32
                          minimum: 0
                      required:
                      - reason
                      - underlyingCause
                      - count
                    x-kubernetes-list-type: map
                    x-kubernetes-list-map-keys:
                    - reason
                    - underlyingCause
                    maxItems: 256
              unhealthyNodes:
                description: Assigned nodes that have failed and await a replacement.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: The node.
                      type: string
                      maxLength: 253
                  required:
                  - name
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - name
                maxItems: 8
              clusterName:
                description: The worker that was chosen to run it.
                type: string
                maxLength: 256
              nominatedClusterNames:
                description: The workers that it is offered to, until one is chosen. A dispatcher sets them.
                type: array
                items:
                  type: string
                  maxLength: 256
                x-kubernetes-list-type: atomic
                maxItems: 20
              accumulatedPastExexcutionTimeSeconds:
                description: Time spent admitted before the present admission.
                type: integer
                format: int32
