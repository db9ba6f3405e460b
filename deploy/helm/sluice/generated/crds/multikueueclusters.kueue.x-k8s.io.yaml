# Generated from the models by `python -m sluice.api.crds crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: multikueueclusters.kueue.x-k8s.io
  labels:
    app.kubernetes.io/name: sluice
spec:
  group: kueue.x-k8s.io
  scope: Cluster
  names:
    kind: MultiKueueCluster
    listKind: MultiKueueClusterList
    plural: multikueueclusters
    singular: multikueuecluster
    shortNames:
    - mkc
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
    - name: Connected
      type: string
      jsonPath: .status.conditions[?(@.type=='Active')].status
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=='Active')].message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        description: 'A worker: another cluster, with Sluice or Kueue, that runs work which was submitted to this
          one.'
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: How to reach the worker.
            type: object
            properties:
              clusterSource:
                description: How to reach the worker.
                type: object
                properties:
                  kubeConfig:
                    description: Where the worker's kubeconfig is.
                    type: object
                    properties:
                      location:
                        description: A Secret in Sluice's namespace with the key kubeconfig, or a file in Sluice's
                          pods.
                        type: string
                        minLength: 1
                        maxLength: 256
                      locationType:
                        description: Which of the two it is.
                        type: string
                        enum:
                        - Secret
                        - Path
                        default: Secret
                    required:
                    - location
                  clusterProfileRef:
                    description: Kept for compatibility with Kueue. Sluice does not connect to such a cluster.
                    type: object
                    properties:
                      name:
                        description: The ClusterProfile.
                        type: string
                        minLength: 1
                        maxLength: 256
                    required:
                    - name
                x-kubernetes-validations:
                - rule: has(self.kubeConfig) != has(self.clusterProfileRef)
                  message: set either kubeConfig or clusterProfileRef
            required:
            - clusterSource
          status:
            description: Whether it is connected.
            type: object
            properties:
              conditions:
                description: Active says whether the worker is connected, and if not, why.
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
  - name: v1beta1
    served: true
    storage: false
    additionalPrinterColumns:
    - name: Connected
      type: string
      jsonPath: .status.conditions[?(@.type=='Active')].status
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=='Active')].message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
    deprecated: true
    deprecationWarning: v1beta1 MultiKueueCluster is deprecated; use kueue.x-k8s.io/v1beta2
    schema:
      openAPIV3Schema:
        description: 'A worker: another cluster, with Sluice or Kueue, that runs work which was submitted to this
          one.'
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: How to reach the worker.
            type: object
            properties:
              kubeConfig:
                description: Where the worker's kubeconfig is.
                type: object
                properties:
                  location:
                    description: A Secret in Sluice's namespace with the key kubeconfig, or a file in Sluice's pods.
                    type: string
                    minLength: 1
                    maxLength: 256
                  locationType:
                    description: Which of the two it is.
                    type: string
                    enum:
                    - Secret
                    - Path
                    default: Secret
                required:
                - location
              clusterProfileRef:
                description: Kept for compatibility with Kueue. Sluice does not connect to such a cluster.
                type: object
                properties:
                  name:
                    description: The ClusterProfile.
                    type: string
                    minLength: 1
                    maxLength: 256
                required:
                - name
            x-kubernetes-validations:
            - rule: has(self.kubeConfig) != has(self.clusterProfileRef)
              message: set either kubeConfig or clusterProfileRef
          status:
            description: Whether it is connected.
            type: object
            properties:
              conditions:
                description: Active says whether the worker is connected, and if not, why.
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
