# Generated from the models by `python -m sluice.api.crds crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cohorts.kueue.x-k8s.io
  labels:
    app.kubernetes.io/name: sluice
spec:
  group: kueue.x-k8s.io
  scope: Cluster
  names:
    kind: Cohort
    listKind: CohortList
    plural: cohorts
    singular: cohort
    shortNames:
    - co
  versions:
  - name: v1beta2
    served: true
    storage: true
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        description: A group of ClusterQueues and other cohorts that lend each other their idle quota.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The cohort's place in the tree, and its own quota.
            type: object
            properties:
              parentName:
                description: The cohort above this one. Queues under a cycle of parents admit nothing.
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
              resourceGroups:
                description: Quota for the members to share, on top of their own.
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
              fairSharing:
                description: This cohort's standing under its parent.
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
            x-kubernetes-validations:
            - rule: has(self.parentName) || !has(self.resourceGroups) || self.resourceGroups.all(g, g.flavors.all(f,
                f.resources.all(r, !has(r.borrowingLimit))))
              message: 'a borrowingLimit needs a cohort to share with: set spec.parentName or remove the limit'
              fieldPath: .resourceGroups
            - rule: has(self.parentName) || !has(self.resourceGroups) || self.resourceGroups.all(g, g.flavors.all(f,
                f.resources.all(r, !has(r.lendingLimit))))
              message: 'a lendingLimit needs a cohort to share with: set spec.parentName or remove the limit'
              fieldPath: .resourceGroups
          status:
            description: The cohort's share.
            type: object
            properties:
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
    subresources:
      status: {}
    deprecated: true
    deprecationWarning: v1beta1 Cohort is deprecated; use kueue.x-k8s.io/v1beta2
    schema:
      openAPIV3Schema:
        description: A group of ClusterQueues and other cohorts that lend each other their idle quota.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The cohort's place in the tree, and its own quota.
            type: object
            properties:
              parentName:
                description: The cohort above this one. Queues under a cycle of parents admit nothing.
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
              resourceGroups:
                description: Quota for the members to share, on top of their own.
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
              fairSharing:
                description: This cohort's standing under its parent.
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
            x-kubernetes-validations:
            - rule: has(self.parentName) || !has(self.resourceGroups) || self.resourceGroups.all(g, g.flavors.all(f,
                f.resources.all(r, !has(r.borrowingLimit))))
              message: 'a borrowingLimit needs a cohort to share with: set spec.parentName or remove the limit'
              fieldPath: .resourceGroups
            - rule: has(self.parentName) || !has(self.resourceGroups) || self.resourceGroups.all(g, g.flavors.all(f,
                f.resources.all(r, !has(r.lendingLimit))))
              message: 'a lendingLimit needs a cohort to share with: set spec.parentName or remove the limit'
              fieldPath: .resourceGroups
          status:
            description: The cohort's share.
            type: object
            properties:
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
