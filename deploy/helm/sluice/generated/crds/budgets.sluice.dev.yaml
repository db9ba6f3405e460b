# Generated from the models by `python -m sluice.api.crds crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: budgets.sluice.dev
  labels:
    app.kubernetes.io/name: sluice
spec:
  group: sluice.dev
  scope: Cluster
  names:
    kind: Budget
    listKind: BudgetList
    plural: budgets
    singular: budget
    shortNames:
    - bud
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: ClusterQueue
      type: string
      jsonPath: .spec.clusterQueue
    - name: Cohort
      type: string
      jsonPath: .spec.cohort
    - name: In namespace
      type: string
      jsonPath: .spec.namespace
    - name: User
      type: string
      jsonPath: .spec.user
    - name: Period
      type: string
      jsonPath: .spec.period
    - name: Percent used
      type: integer
      jsonPath: .status.usedPercent
    - name: Status
      type: string
      jsonPath: .status.conditions[?(@.type=='Exhausted')].reason
    - name: Renews
      type: string
      jsonPath: .status.renewsAt
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=='Exhausted')].message
      priority: 1
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        description: Limits what the work that matches all of its scope may use in a period. With no scope, it limits
          all work.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Its scope, its period and its limits.
            type: object
            properties:
              clusterQueue:
                description: Only work in this ClusterQueue counts.
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
              cohort:
                description: Only work in the ClusterQueues anywhere under this cohort counts.
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
              namespace:
                description: Only work in this namespace counts.
                type: string
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
              user:
                description: Only work that this user submitted counts, as its sluice.dev/submitter annotation names
                  them.
                type: string
                minLength: 1
                maxLength: 512
              period:
                description: It renews each midnight, each Monday or on each first of a month, in the operator's
                  sluice.usage.timeZone. Once never renews, and counts from the month in which it was created.
                type: string
                enum:
                - Daily
                - Weekly
                - Monthly
                - Once
                default: Monthly
              limits:
                description: By resource, for how long one unit may be held, such as 1000h. A unit is a core of
                  cpu, or a GiB.
                type: object
                additionalProperties:
                  type: string
                  minLength: 1
                  maxLength: 32
                  x-kubernetes-validations:
                  - rule: self.matches('^([0-9]{1,12}([.][0-9]+)?d)?([0-9]{1,12}([.][0-9]+)?h)?([0-9]{1,12}([.][0-9]+)?m)?([0-9]{1,12}([.][0-9]+)?s)?$')
                    message: must be a duration with a unit, such as 1000h, 12.5h or 90m
                minProperties: 1
                maxProperties: 16
              whenExhausted:
                description: New work is held or goes last. HoldAndDrain also evicts the work that runs.
                type: string
                enum:
                - Hold
                - Deprioritize
                - HoldAndDrain
                default: Hold
            required:
            - limits
          status:
            description: What has been used.
            type: object
            properties:
              conditions:
                description: Exhausted says whether a limit is spent.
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
              periodStart:
                description: From when use is counted.
                type: string
                format: date-time
              renewsAt:
                description: When the next period begins.
                type: string
                format: date-time
              used:
                description: By resource, what has been used in this period.
                type: object
                additionalProperties:
                  type: string
              spent:
                description: The resources whose limits are reached.
                type: array
                items:
                  type: string
                x-kubernetes-list-type: atomic
              usedPercent:
                description: The largest part that is used of any limit, rounded down.
                type: integer
                format: int32
                minimum: 0
        required:
        - spec
