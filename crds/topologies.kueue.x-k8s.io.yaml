# Generated from the models by `python -m sluice.api.crds crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: topologies.kueue.x-k8s.io
  labels:
    app.kubernetes.io/name: sluice
spec:
  group: kueue.x-k8s.io
  scope: Cluster
  names:
    kind: Topology
    listKind: TopologyList
    plural: topologies
    singular: topology
    shortNames:
    - topo
  versions:
  - name: v1beta2
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: How nodes nest into blocks and racks, so that a workload's pods can be placed close together.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The hierarchy.
            type: object
            properties:
              levels:
                description: From the widest domain to the narrowest, such as block, rack, host.
                type: array
                items:
                  type: object
                  properties:
                    nodeLabel:
                      description: The node label whose value names a node's domain at this level.
                      type: string
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                  required:
                  - nodeLabel
                x-kubernetes-list-type: atomic
                minItems: 1
                maxItems: 16
                x-kubernetes-validations:
                - rule: self.all(a, self.exists_one(b, a.nodeLabel == b.nodeLabel))
                  message: a node label is listed twice
                - rule: self.all(a, a.nodeLabel != 'kubernetes.io/hostname' || a == self[size(self) - 1])
                  message: kubernetes.io/hostname can only be the last level
                - rule: self == oldSelf || [self, oldSelf].all(l, l[size(l) - 1].nodeLabel == 'kubernetes.io/hostname')
                  message: can be changed only if the last level is kubernetes.io/hostname before and after
            required:
            - levels
  - name: v1beta1
    served: true
    storage: false
    deprecated: true
    deprecationWarning: v1beta1 Topology is deprecated; use kueue.x-k8s.io/v1beta2
    schema:
      openAPIV3Schema:
        description: How nodes nest into blocks and racks, so that a workload's pods can be placed close together.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The hierarchy.
            type: object
            properties:
              levels:
                description: From the widest domain to the narrowest, such as block, rack, host.
                type: array
                items:
                  type: object
                  properties:
                    nodeLabel:
                      description: The node label whose value names a node's domain at this level.
                      type: string
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                  required:
                  - nodeLabel
                x-kubernetes-list-type: atomic
                minItems: 1
                maxItems: 16
                x-kubernetes-validations:
                - rule: self.all(a, self.exists_one(b, a.nodeLabel == b.nodeLabel))
                  message: a node label is listed twice
                - rule: self.all(a, a.nodeLabel != 'kubernetes.io/hostname' || a == self[size(self) - 1])
                  message: kubernetes.io/hostname can only be the last level
                - rule: self == oldSelf || [self, oldSelf].all(l, l[size(l) - 1].nodeLabel == 'kubernetes.io/hostname')
                  message: can be changed only if the last level is kubernetes.io/hostname before and after
            required:
            - levels
