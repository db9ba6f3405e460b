# Generated from the models by `python -m sluice.api.crds crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: resourceflavors.kueue.x-k8s.io
  labels:
    app.kubernetes.io/name: sluice
spec:
  group: kueue.x-k8s.io
  scope: Cluster
  names:
    kind: ResourceFlavor
    listKind: ResourceFlavorList
    plural: resourceflavors
    singular: resourceflavor
    shortNames:
    - flavor
    - flavors
    - rf
  versions:
  - name: v1beta2
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: A variety of node, such as spot or one model of GPU, that ClusterQueues hold quota for.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The nodes that this flavor stands for. Empty means any node.
            type: object
            properties:
              nodeLabels:
                description: Labels of this flavor's nodes. Admitted pods get them as a node selector, and a pod
                  whose own selector or affinity contradicts them cannot use the flavor.
                type: object
                additionalProperties:
                  type: string
                  maxLength: 63
                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                x-kubernetes-map-type: atomic
                maxProperties: 8
              nodeTaints:
                description: Taints of this flavor's nodes. Only pods that tolerate them can use the flavor.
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
                maxItems: 8
                x-kubernetes-validations:
                - rule: self.all(a, self.exists_one(b, a.key == b.key && a.effect == b.effect))
                  message: two taints have the same key and effect
              tolerations:
                description: Added to the pods that are admitted on this flavor.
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
                  x-kubernetes-validations:
                  - rule: has(self.key) || has(self.operator) && self.operator == 'Exists'
                    message: must be Exists when there is no key
                    fieldPath: .operator
                  - rule: '!(has(self.operator) && self.operator == ''Exists'' && has(self.value) && self.value
                      != '''')'
                    message: must be empty when the operator is Exists
                    fieldPath: .value
                  - rule: '!has(self.tolerationSeconds) || has(self.effect) && self.effect == ''NoExecute'''
                    message: must be NoExecute when tolerationSeconds is set
                    fieldPath: .effect
                x-kubernetes-list-type: atomic
                maxItems: 8
              topologyName:
                description: The Topology that arranges this flavor's nodes. Cannot change once set.
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
            x-kubernetes-validations:
            - rule: '!has(self.topologyName) || has(self.nodeLabels) && size(self.nodeLabels) > 0'
              message: a flavor with a topologyName needs at least one node label
              fieldPath: .nodeLabels
            - rule: '!has(oldSelf.topologyName) || has(self.topologyName) && self.topologyName == oldSelf.topologyName'
              message: cannot be changed or removed once set
              fieldPath: .topologyName
  - name: v1beta1
    served: true
    storage: false
    deprecated: true
    deprecationWarning: v1beta1 ResourceFlavor is deprecated; use kueue.x-k8s.io/v1beta2
    schema:
      openAPIV3Schema:
        description: A variety of node, such as spot or one model of GPU, that ClusterQueues hold quota for.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The nodes that this flavor stands for. Empty means any node.
            type: object
            properties:
              nodeLabels:
                description: Labels of this flavor's nodes. Admitted pods get them as a node selector, and a pod
                  whose own selector or affinity contradicts them cannot use the flavor.
                type: object
                additionalProperties:
                  type: string
                  maxLength: 63
                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                x-kubernetes-map-type: atomic
                maxProperties: 8
              nodeTaints:
                description: Taints of this flavor's nodes. Only pods that tolerate them can use the flavor.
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
                maxItems: 8
                x-kubernetes-validations:
                - rule: self.all(a, self.exists_one(b, a.key == b.key && a.effect == b.effect))
                  message: two taints have the same key and effect
              tolerations:
                description: Added to the pods that are admitted on this flavor.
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
                  x-kubernetes-validations:
                  - rule: has(self.key) || has(self.operator) && self.operator == 'Exists'
                    message: must be Exists when there is no key
                    fieldPath: .operator
                  - rule: '!(has(self.operator) && self.operator == ''Exists'' && has(self.value) && self.value
                      != '''')'
                    message: must be empty when the operator is Exists
                    fieldPath: .value
                  - rule: '!has(self.tolerationSeconds) || has(self.effect) && self.effect == ''NoExecute'''
                    message: must be NoExecute when tolerationSeconds is set
                    fieldPath: .effect
                x-kubernetes-list-type: atomic
                maxItems: 8
              topologyName:
                description: The Topology that arranges this flavor's nodes. Cannot change once set.
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
            x-kubernetes-validations:
            - rule: '!has(self.topologyName) || has(self.nodeLabels) && size(self.nodeLabels) > 0'
              message: a flavor with a topologyName needs at least one node label
              fieldPath: .nodeLabels
            - rule: '!has(oldSelf.topologyName) || has(self.topologyName) && self.topologyName == oldSelf.topologyName'
              message: cannot be changed or removed once set
              fieldPath: .topologyName
