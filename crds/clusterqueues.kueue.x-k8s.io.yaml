# Generated from the models by `python -m sluice.api.crds crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterqueues.kueue.x-k8s.io
  labels:
    app.kubernetes.io/name: sluice
spec:
  group: kueue.x-k8s.io
  scope: Cluster
  names:
    kind: ClusterQueue
    listKind: ClusterQueueList
    plural: clusterqueues
    singular: clusterqueue
    shortNames:
    - cq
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
    - name: Cohort
      type: string
      jsonPath: .spec.cohortName
    - name: Strategy
      type: string
      jsonPath: .spec.queueingStrategy
      priority: 1
    - name: Pending Workloads
      type: integer
      jsonPath: .status.pendingWorkloads
    - name: Admitted Workloads
      type: integer
      jsonPath: .status.admittedWorkloads
      priority: 1
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        description: A pool of quota, with the rules for who may draw on it and in what order.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The quota and the policies.
            type: object
            properties:
              resourceGroups:
                description: The quota, by group of resources and then by flavor.
                type: array
                items:
                  type: object
                  properties:
                    coveredResources:
                      description: Resources that a pod set takes from one and the same flavor.
                      type: array
                      items:
                        type: string
                        maxLength: 317
                        pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                      x-kubernetes-list-type: atomic
                      minItems: 1
                      maxItems: 64
                    flavors:
                      description: The flavors that provide them, in the order in which they are tried.
                      type: array
                      items:
                        type: object
                        properties:
                          name:
                            description: The ResourceFlavor. The queue is inactive while it does not exist.
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          resources:
                            description: One quota for each covered resource, in the same order.
                            type: array
                            items:
                              type: object
                              properties:
                                name:
                                  description: The resource, such as cpu or nvidia.com/gpu.
                                  type: string
                                  maxLength: 317
                                  pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                                nominalQuota:
                                  description: How much can be used without borrowing.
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
                                    message: 'is not a quantity: the suffixes are m, k, M, G, T, P, E, Ki, Mi, Gi,
                                      Ti, Pi and Ei, as in 4Gi'
                                borrowingLimit:
                                  description: The most that may be borrowed on top of nominalQuota. Unset means
                                    no limit.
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
                                    message: 'is not a quantity: the suffixes are m, k, M, G, T, P, E, Ki, Mi, Gi,
                                      Ti, Pi and Ei, as in 4Gi'
                                lendingLimit:
                                  description: The most idle quota that others in the cohort may use. Unset means
                                    all of it.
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
                                    message: 'is not a quantity: the suffixes are m, k, M, G, T, P, E, Ki, Mi, Gi,
                                      Ti, Pi and Ei, as in 4Gi'
                              required:
                              - name
                              - nominalQuota
                            x-kubernetes-list-type: map
                            x-kubernetes-list-map-keys:
                            - name
                            minItems: 1
                            maxItems: 64
                        required:
                        - name
                        - resources
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys:
                      - name
                      minItems: 1
                      maxItems: 64
                  required:
                  - coveredResources
                  - flavors
                  x-kubernetes-validations:
                  - rule: self.flavors.all(f, f.resources.map(r, r.name) == self.coveredResources)
                    message: every flavor must list exactly the coveredResources, in the same order
                    fieldPath: .flavors
                x-kubernetes-list-type: atomic
                maxItems: 16
                x-kubernetes-validations:
                - rule: self.all(g, g.coveredResources.all(r, self.exists_one(h, r in h.coveredResources)))
                  message: a resource can be covered by one group only
                - rule: self.all(g, self.exists_one(h, size(g.flavors + h.flavors) < size(g.flavors) + size(h.flavors)))
                  message: a flavor can be in one group only
              cohortName:
                description: The cohort in which idle quota is lent and borrowed. It needs no Cohort object.
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
              queueingStrategy:
                description: Workloads go by priority, then age. One that does not fit blocks those behind it under
                  StrictFIFO, and is passed under BestEffortFIFO.
                type: string
                enum:
                - StrictFIFO
                - BestEffortFIFO
                default: BestEffortFIFO
              namespaceSelector:
                description: The namespaces that may use this queue. {} selects all; leaving it out selects none.
                type: object
                properties:
                  matchLabels:
                    description: Labels that must all be present with these values.
                    type: object
                    additionalProperties:
                      type: string
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                  matchExpressions:
                    description: Requirements that must all hold.
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          description: The label to look at.
                          type: string
                          maxLength: 317
                          pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                        operator:
                          description: How to compare it.
                          type: string
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                        values:
                          description: What In and NotIn compare it with.
                          type: array
                          items:
                            type: string
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      x-kubernetes-validations:
                      - rule: self.operator.endsWith('In') == (has(self.values) && size(self.values) > 0)
                        message: In and NotIn need values; Exists and DoesNotExist take none
                        fieldPath: .values
                    x-kubernetes-list-type: atomic
                x-kubernetes-map-type: atomic
              flavorFungibility:
                description: When to stop looking for a better flavor.
                type: object
                properties:
                  whenCanBorrow:
                    description: Whether to settle for a flavor that fits only by borrowing.
                    type: string
                    enum:
                    - MayStopSearch
                    - TryNextFlavor
                    default: MayStopSearch
                  whenCanPreempt:
                    description: Whether to settle for a flavor that fits only by preempting.
                    type: string
                    enum:
                    - MayStopSearch
                    - TryNextFlavor
                    default: TryNextFlavor
                  preference:
                    description: Which to choose when every flavor needs one or the other.
                    type: string
                    enum:
                    - BorrowingOverPreemption
                    - PreemptionOverBorrowing
                default: {}
                x-kubernetes-validations:
                - rule: '!has(self.preference) || self.whenCanBorrow == ''TryNextFlavor'' && self.whenCanPreempt
                    == ''TryNextFlavor'''
                  message: needs whenCanBorrow and whenCanPreempt both to be TryNextFlavor
                  fieldPath: .preference
              preemption:
                description: Whom a waiting workload may evict. By default, nobody.
                type: object
                properties:
                  withinClusterQueue:
                    description: Which of this queue's own workloads a waiting one may preempt.
                    type: string
                    enum:
                    - Never
                    - LowerPriority
                    - LowerOrNewerEqualPriority
                    default: Never
                  reclaimWithinCohort:
                    description: Which workloads of borrowing queues may be preempted to get quota back.
                    type: string
                    enum:
                    - Never
                    - LowerPriority
                    - Any
                    default: Never
                  borrowWithinCohort:
                    description: Preemption in order to borrow. Fair sharing ignores it.
                    type: object
                    properties:
                      policy:
                        description: Whether a workload that will borrow may preempt in other queues.
                        type: string
                        enum:
                        - Never
                        - LowerPriority
                        default: Never
                      maxPriorityThreshold:
                        description: The highest priority that it may preempt.
                        type: integer
                        format: int32
                    default: {}
                default: {}
                x-kubernetes-validations:
                - rule: self.reclaimWithinCohort != 'Never' || !has(self.borrowWithinCohort) || self.borrowWithinCohort.policy
                    == 'Never'
                  message: needs a reclaimWithinCohort other than Never
                  fieldPath: .borrowWithinCohort
              admissionChecksStrategy:
                description: Checks that must pass after quota is reserved and before a workload starts.
                type: object
                properties:
                  admissionChecks:
                    description: The checks, and the flavors that each applies to.
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          description: The AdmissionCheck.
                          type: string
                          minLength: 1
                          maxLength: 316
                        onFlavors:
                          description: Run the check only for workloads on these flavors of the queue. Empty means
                            all.
                          type: array
                          items:
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          x-kubernetes-list-type: set
                          maxItems: 64
                      required:
                      - name
                    x-kubernetes-list-type: map
                    x-kubernetes-list-map-keys:
                    - name
                    minItems: 1
                    maxItems: 64
                required:
                - admissionChecks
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
                description: This queue's standing in its cohort.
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
              admissionScope:
                description: Fairness among this queue's LocalQueues.
                type: object
                properties:
                  admissionMode:
                    description: Whether the LocalQueues that have used least lately go first.
                    type: string
                    enum:
                    - UsageBasedAdmissionFairSharing
                    - NoAdmissionFairSharing
                required:
                - admissionMode
              concurrentAdmissionPolicy:
                description: Kept for compatibility with Kueue; Sluice does not act on it. Immutable.
                type: object
                properties:
                  migration:
                    description: Moves between flavors.
                    type: object
                    properties:
                      mode:
                        description: Whether an admitted workload moves to a better flavor.
                        type: string
                        enum:
                        - TryPreferredFlavors
                        - RetainFirstAdmission
                      constraints:
                        description: Limits on such moves.
                        type: object
                        properties:
                          lastAcceptableFlavorName:
                            description: The last flavor worth moving to.
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    required:
                    - mode
                required:
                - migration
            x-kubernetes-validations:
            - rule: has(self.cohortName) || !has(self.resourceGroups) || self.resourceGroups.all(g, g.flavors.all(f,
                f.resources.all(r, !has(r.borrowingLimit))))
              message: 'a borrowingLimit needs a cohort to share with: set spec.cohortName or remove the limit'
              fieldPath: .resourceGroups
            - rule: has(self.cohortName) || !has(self.resourceGroups) || self.resourceGroups.all(g, g.flavors.all(f,
                f.resources.all(r, !has(r.lendingLimit))))
              message: 'a lendingLimit needs a cohort to share with: set spec.cohortName or remove the limit'
              fieldPath: .resourceGroups
            - rule: '!has(self.resourceGroups) || self.resourceGroups.all(g, g.flavors.all(f, f.resources.all(r,
                !has(r.lendingLimit) || type(r.lendingLimit) in [string] || type(r.nominalQuota) in [string] ||
                int(r.lendingLimit) <= int(r.nominalQuota))))'
              message: a lendingLimit cannot exceed its nominalQuota
              fieldPath: .resourceGroups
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
                            description: The amount in use, borrowed or not.
                            anyOf:
                            - type: integer
                            - type: string
                            x-kubernetes-int-or-string: true
                            pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$
                          borrowed:
                            description: The part of it that is beyond the nominal quota.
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
                            description: The amount in use, borrowed or not.
                            anyOf:
                            - type: integer
                            - type: string
                            x-kubernetes-int-or-string: true
                            pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$
                          borrowed:
                            description: The part of it that is beyond the nominal quota.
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
                description: Reported while fair sharing is on.
                type: object
                properties:
                  weightedShare:
                    description: Thousandths of the cohort's scarcest resource that are borrowed, over the weight.
                    type: integer
                    format: int64
                required:
                - weightedShare
  - name: v1beta1
    served: true
    storage: false
    additionalPrinterColumns:
    - name: Cohort
      type: string
      jsonPath: .spec.cohort
    - name: Strategy
      type: string
      jsonPath: .spec.queueingStrategy
      priority: 1
    - name: Pending Workloads
      type: integer
      jsonPath: .status.pendingWorkloads
    - name: Admitted Workloads
      type: integer
      jsonPath: .status.admittedWorkloads
      priority: 1
    subresources:
      status: {}
    deprecated: true
    deprecationWarning: v1beta1 ClusterQueue is deprecated; use kueue.x-k8s.io/v1beta2
    schema:
      openAPIV3Schema:
        description: A pool of quota, with the rules for who may draw on it and in what order.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The quota and the policies.
            type: object
            properties:
              resourceGroups:
                description: The quota, by group of resources and then by flavor.
                type: array
                items:
                  type: object
                  properties:
                    coveredResources:
                      description: Resources that a pod set takes from one and the same flavor.
                      type: array
                      items:
                        type: string
                        maxLength: 317
                        pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                      x-kubernetes-list-type: atomic
                      minItems: 1
                      maxItems: 64
                    flavors:
                      description: The flavors that provide them, in the order in which they are tried.
                      type: array
                      items:
                        type: object
                        properties:
                          name:
                            description: The ResourceFlavor. The queue is inactive while it does not exist.
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          resources:
                            description: One quota for each covered resource, in the same order.
                            type: array
                            items:
                              type: object
                              properties:
                                name:
                                  description: The resource, such as cpu or nvidia.com/gpu.
                                  type: string
                                  maxLength: 317
                                  pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                                nominalQuota:
                                  description: How much can be used without borrowing.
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
                                    message: 'is not a quantity: the suffixes are m, k, M, G, T, P, E, Ki, Mi, Gi,
                                      Ti, Pi and Ei, as in 4Gi'
                                borrowingLimit:
                                  description: The most that may be borrowed on top of nominalQuota. Unset means
                                    no limit.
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
                                    message: 'is not a quantity: the suffixes are m, k, M, G, T, P, E, Ki, Mi, Gi,
                                      Ti, Pi and Ei, as in 4Gi'
                                lendingLimit:
                                  description: The most idle quota that others in the cohort may use. Unset means
                                    all of it.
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
                                    message: 'is not a quantity: the suffixes are m, k, M, G, T, P, E, Ki, Mi, Gi,
                                      Ti, Pi and Ei, as in 4Gi'
                              required:
                              - name
                              - nominalQuota
                            x-kubernetes-list-type: map
                            x-kubernetes-list-map-keys:
                            - name
                            minItems: 1
                            maxItems: 64
                        required:
                        - name
                        - resources
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys:
                      - name
                      minItems: 1
                      maxItems: 64
                  required:
                  - coveredResources
                  - flavors
                  x-kubernetes-validations:
                  - rule: self.flavors.all(f, f.resources.map(r, r.name) == self.coveredResources)
                    message: every flavor must list exactly the coveredResources, in the same order
                    fieldPath: .flavors
                x-kubernetes-list-type: atomic
                maxItems: 16
                x-kubernetes-validations:
                - rule: self.all(g, g.coveredResources.all(r, self.exists_one(h, r in h.coveredResources)))
                  message: a resource can be covered by one group only
                - rule: self.all(g, self.exists_one(h, size(g.flavors + h.flavors) < size(g.flavors) + size(h.flavors)))
                  message: a flavor can be in one group only
              queueingStrategy:
                description: Workloads go by priority, then age. One that does not fit blocks those behind it under
                  StrictFIFO, and is passed under BestEffortFIFO.
                type: string
                enum:
                - StrictFIFO
                - BestEffortFIFO
                default: BestEffortFIFO
              namespaceSelector:
                description: The namespaces that may use this queue. {} selects all; leaving it out selects none.
                type: object
                properties:
                  matchLabels:
                    description: Labels that must all be present with these values.
                    type: object
                    additionalProperties:
                      type: string
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                  matchExpressions:
                    description: Requirements that must all hold.
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          description: The label to look at.
                          type: string
                          maxLength: 317
                          pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                        operator:
                          description: How to compare it.
                          type: string
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                        values:
                          description: What In and NotIn compare it with.
                          type: array
                          items:
                            type: string
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      x-kubernetes-validations:
                      - rule: self.operator.endsWith('In') == (has(self.values) && size(self.values) > 0)
                        message: In and NotIn need values; Exists and DoesNotExist take none
                        fieldPath: .values
                    x-kubernetes-list-type: atomic
                x-kubernetes-map-type: atomic
              flavorFungibility:
                description: When to stop looking for a better flavor.
                type: object
                properties:
                  whenCanBorrow:
                    description: Whether to settle for a flavor that fits only by borrowing.
                    type: string
                    enum:
                    - MayStopSearch
                    - TryNextFlavor
                    - Borrow
                    default: MayStopSearch
                  whenCanPreempt:
                    description: Whether to settle for a flavor that fits only by preempting.
                    type: string
                    enum:
                    - MayStopSearch
                    - TryNextFlavor
                    - Preempt
                    default: TryNextFlavor
                  preference:
                    description: Which to choose when every flavor needs one or the other.
                    type: string
                    enum:
                    - BorrowingOverPreemption
                    - PreemptionOverBorrowing
                default: {}
                x-kubernetes-validations:
                - rule: '!has(self.preference) || self.whenCanBorrow == ''TryNextFlavor'' && self.whenCanPreempt
                    == ''TryNextFlavor'''
                  message: needs whenCanBorrow and whenCanPreempt both to be TryNextFlavor
                  fieldPath: .preference
              preemption:
                description: Whom a waiting workload may evict. By default, nobody.
                type: object
                properties:
                  withinClusterQueue:
                    description: Which of this queue's own workloads a waiting one may preempt.
                    type: string
                    enum:
                    - Never
                    - LowerPriority
                    - LowerOrNewerEqualPriority
                    default: Never
                  reclaimWithinCohort:
                    description: Which workloads of borrowing queues may be preempted to get quota back.
                    type: string
                    enum:
                    - Never
                    - LowerPriority
                    - Any
                    default: Never
                  borrowWithinCohort:
                    description: Preemption in order to borrow. Fair sharing ignores it.
                    type: object
                    properties:
                      policy:
                        description: Whether a workload that will borrow may preempt in other queues.
                        type: string
                        enum:
                        - Never
                        - LowerPriority
                        default: Never
                      maxPriorityThreshold:
                        description: The highest priority that it may preempt.
                        type: integer
                        format: int32
                    default: {}
                default: {}
                x-kubernetes-validations:
                - rule: self.reclaimWithinCohort != 'Never' || !has(self.borrowWithinCohort) || self.borrowWithinCohort.policy
                    == 'Never'
                  message: needs a reclaimWithinCohort other than Never
                  fieldPath: .borrowWithinCohort
              admissionChecksStrategy:
                description: Checks that must pass after quota is reserved and before a workload starts.
                type: object
                properties:
                  admissionChecks:
                    description: The checks, and the flavors that each applies to.
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          description: The AdmissionCheck.
                          type: string
                          minLength: 1
                          maxLength: 316
                        onFlavors:
                          description: Run the check only for workloads on these flavors of the queue. Empty means
                            all.
                          type: array
                          items:
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          x-kubernetes-list-type: set
                          maxItems: 64
                      required:
                      - name
                    x-kubernetes-list-type: map
                    x-kubernetes-list-map-keys:
                    - name
                    maxItems: 64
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
                description: This queue's standing in its cohort.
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
              admissionScope:
                description: Fairness among this queue's LocalQueues.
                type: object
                properties:
                  admissionMode:
                    description: Whether the LocalQueues that have used least lately go first.
                    type: string
                    enum:
                    - UsageBasedAdmissionFairSharing
                    - NoAdmissionFairSharing
                required:
                - admissionMode
              cohort:
                description: The cohort in which idle quota is lent and borrowed. It needs no Cohort object.
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
              admissionChecks:
                description: AdmissionChecks that apply to every flavor.
                type: array
                items:
                  type: string
                  minLength: 1
                  maxLength: 316
                x-kubernetes-list-type: atomic
                maxItems: 64
            x-kubernetes-validations:
            - rule: has(self.cohort) || !has(self.resourceGroups) || self.resourceGroups.all(g, g.flavors.all(f,
                f.resources.all(r, !has(r.borrowingLimit))))
              message: 'a borrowingLimit needs a cohort to share with: set spec.cohort or remove the limit'
              fieldPath: .resourceGroups
            - rule: has(self.cohort) || !has(self.resourceGroups) || self.resourceGroups.all(g, g.flavors.all(f,
                f.resources.all(r, !has(r.lendingLimit))))
              message: 'a lendingLimit needs a cohort to share with: set spec.cohort or remove the limit'
              fieldPath: .resourceGroups
            - rule: '!has(self.resourceGroups) || self.resourceGroups.all(g, g.flavors.all(f, f.resources.all(r,
                !has(r.lendingLimit) || type(r.lendingLimit) in [string] || type(r.nominalQuota) in [string] ||
                int(r.lendingLimit) <= int(r.nominalQuota))))'
              message: a lendingLimit cannot exceed its nominalQuota
              fieldPath: .resourceGroups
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
                            description: The amount in use, borrowed or not.
                            anyOf:
                            - type: integer
                            - type: string
                            x-kubernetes-int-or-string: true
                            pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$
                          borrowed:
                            description: The part of it that is beyond the nominal quota.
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
                            description: The amount in use, borrowed or not.
                            anyOf:
                            - type: integer
                            - type: string
                            x-kubernetes-int-or-string: true
                            pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$
                          borrowed:
                            description: The part of it that is beyond the nominal quota.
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
                description: Reported while fair sharing is on.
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
              pendingWorkloadsStatus:
                description: No longer filled in.
                type: object
                properties:
                  clusterQueuePendingWorkload:
                    description: The head of the queue.
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          description: The workload's name.
                          type: string
                        namespace:
                          description: The workload's namespace.
                          type: string
                      required:
                      - name
                      - namespace
                    x-kubernetes-list-type: atomic
                  lastChangeTime:
                    description: When that last changed.
                    type: string
                    format: date-time
                required:
                - lastChangeTime
