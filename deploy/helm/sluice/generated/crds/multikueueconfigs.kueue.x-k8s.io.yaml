# Generated from the models by `python -m sluice.api.crds crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: multikueueconfigs.kueue.x-k8s.io
  labels:
    app.kubernetes.io/name: sluice
spec:
  group: kueue.x-k8s.io
  scope: Cluster
  names:
    kind: MultiKueueConfig
    listKind: MultiKueueConfigList
    plural: multikueueconfigs
    singular: multikueueconfig
    shortNames:
    - mkconf
  versions:
  - name: v1beta2
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: The workers that an AdmissionCheck dispatches work to.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The workers.
            type: object
            properties:
              clusters:
                description: The MultiKueueClusters, with the preferred ones first.
                type: array
                items:
                  type: string
                  minLength: 1
                  maxLength: 256
                x-kubernetes-list-type: atomic
                minItems: 1
                maxItems: 20
                x-kubernetes-validations:
                - rule: self.all(a, self.exists_one(b, a == b))
                  message: a cluster is listed twice
              quotaManagement:
                description: Kept for compatibility with Kueue. Sluice never changes the manager's quotas.
                type: string
                enum:
                - Manual
                - Automated
            required:
            - clusters
  - name: v1beta1
    served: true
    storage: false
    deprecated: true
    deprecationWarning: v1beta1 MultiKueueConfig is deprecated; use kueue.x-k8s.io/v1beta2
    schema:
      openAPIV3Schema:
        description: The workers that an AdmissionCheck dispatches work to.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The workers.
            type: object
            properties:
              clusters:
                description: The MultiKueueClusters, with the preferred ones first.
                type: array
                items:
                  type: string
                  minLength: 1
                  maxLength: 256
                x-kubernetes-list-type: atomic
                minItems: 1
                maxItems: 20
                x-kubernetes-validations:
                - rule: self.all(a, self.exists_one(b, a == b))
                  message: a cluster is listed twice
              quotaManagement:
                description: Kept for compatibility with Kueue. Sluice never changes the manager's quotas.
                type: string
                enum:
                - Manual
                - Automated
            required:
            - clusters
