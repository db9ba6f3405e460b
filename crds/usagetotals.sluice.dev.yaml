# Generated from the models by `python -m sluice.api.crds crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: usagetotals.sluice.dev
  labels:
    app.kubernetes.io/name: sluice
spec:
  group: sluice.dev
  scope: Cluster
  names:
    kind: UsageTotal
    listKind: UsageTotalList
    plural: usagetotals
    singular: usagetotal
    shortNames:
    - ut
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Start
      type: string
      jsonPath: .spec.start
    - name: Counted until
      type: string
      jsonPath: .spec.countedUntil
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: A part of the usage of one day or month. Sluice writes it, and `sluice usage` reads it.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The period and its totals.
            type: object
            properties:
              span:
                description: Whether it is of one day, or of a month whose days were added up.
                type: string
                enum:
                - Day
                - Month
              start:
                description: When that day or month began.
                type: string
                format: date-time
              end:
                description: When the next one begins.
                type: string
                format: date-time
              timeZone:
                description: The operator's time zone when it last wrote this.
                type: string
                default: UTC
              shard:
                description: Of a day, how the hashes of its accounts begin. Of a month, its page after the first.
                type: string
                pattern: ^[0-9]{0,6}$
              full:
                description: Whether the rest of the day goes to shards with a longer prefix.
                type: boolean
              countedUntil:
                description: Its accounts' use is in the totals up to this moment.
                type: string
                format: date-time
              completeUntil:
                description: Everybody's use is stored up to this moment.
                type: string
                format: date-time
              totals:
                description: CSV of ClusterQueue, namespace, user, flavor, resource, used, borrowed and preempted.
                  The last three are amounts times milliseconds, with cpu in millicores.
                type: string
              checksum:
                description: The CRC-32 of the totals.
                type: integer
                format: int64
            required:
            - span
            - start
            - end
            - countedUntil
            - completeUntil
        required:
        - spec
