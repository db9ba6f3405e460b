# Generated from the models by `python -m sluice.api.crds crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: provisioningrequestconfigs.kueue.x-k8s.io
  labels:
    app.kubernetes.io/name: sluice
spec:
  group: kueue.x-k8s.io
  scope: Cluster
  names:
    kind: ProvisioningRequestConfig
    listKind: ProvisioningRequestConfigList
    plural: provisioningrequestconfigs
    singular: provisioningrequestconfig
    shortNames:
    - prc
  versions:
  - name: v1beta2
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: How an AdmissionCheck asks an autoscaler for a workload's nodes.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The requests to make.
            type: object
            properties:
              provisioningClassName:
                description: The class of the requests.
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
              parameters:
                description: Passed to each request. A workload's annotations can override them.
                type: object
                additionalProperties:
                  type: string
                  maxLength: 255
                maxProperties: 100
              managedResources:
                description: Ask only for the pod sets that use one of these resources. Empty means all pod sets.
                type: array
                items:
                  type: string
                x-kubernetes-list-type: set
                maxItems: 100
              retryStrategy:
                description: What to do when a request fails.
                type: object
                properties:
                  backoffLimitCount:
                    description: Retries before the workload is deactivated.
                    type: integer
                    format: int32
                    default: 3
                  backoffBaseSeconds:
                    description: The wait before the first retry. It doubles each time.
                    type: integer
                    format: int32
                    default: 60
                  backoffMaxSeconds:
                    description: The longest wait.
                    type: integer
                    format: int32
                    default: 1800
                default: {}
              podSetUpdates:
                description: Changes to the pods, taken from the answer to the request.
                type: object
                properties:
                  nodeSelector:
                    description: Node selector entries that steer the pods to the new nodes.
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          description: The node label to select on.
                          type: string
                          maxLength: 317
                          pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                        valueFromProvisioningClassDetail:
                          description: The entry of the request's status.provisioningClassDetails that holds the
                            value.
                          type: string
                          minLength: 1
                          maxLength: 32768
                      required:
                      - key
                      - valueFromProvisioningClassDetail
                    x-kubernetes-list-type: map
                    x-kubernetes-list-map-keys:
                    - key
                    maxItems: 8
              podSetMergePolicy:
                description: Which pod sets to ask for as one. Unset merges none.
                type: string
                enum:
                - IdenticalPodTemplates
                - IdenticalWorkloadSchedulingRequirements
            required:
            - provisioningClassName
  - name: v1beta1
    served: true
    storage: false
    deprecated: true
    deprecationWarning: v1beta1 ProvisioningRequestConfig is deprecated; use kueue.x-k8s.io/v1beta2
    schema:
      openAPIV3Schema:
        description: How an AdmissionCheck asks an autoscaler for a workload's nodes.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The requests to make.
            type: object
            properties:
              provisioningClassName:
                description: The class of the requests.
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
              parameters:
                description: Passed to each request. A workload's annotations can override them.
                type: object
                additionalProperties:
                  type: string
                  maxLength: 255
                maxProperties: 100
              managedResources:
                description: Ask only for the pod sets that use one of these resources. Empty means all pod sets.
                type: array
                items:
                  type: string
                x-kubernetes-list-type: set
                maxItems: 100
              retryStrategy:
                description: What to do when a request fails.
                type: object
                properties:
                  backoffLimitCount:
                    description: Retries before the workload is deactivated.
                    type: integer
                    format: int32
                    default: 3
                  backoffBaseSeconds:
                    description: The wait before the first retry. It doubles each time.
                    type: integer
                    format: int32
                    default: 60
                  backoffMaxSeconds:
                    description: The longest wait.
                    type: integer
                    format: int32
                    default: 1800
                default: {}
              podSetUpdates:
                description: Changes to the pods, taken from the answer to the request.
                type: object
                properties:
                  nodeSelector:
                    description: Node selector entries that steer the pods to the new nodes.
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          description: The node label to select on.
                          type: string
                          maxLength: 317
                          pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                        valueFromProvisioningClassDetail:
                          description: The entry of the request's status.provisioningClassDetails that holds the
                            value.
                          type: string
                          minLength: 1
                          maxLength: 32768
                      required:
                      - key
                      - valueFromProvisioningClassDetail
                    x-kubernetes-list-type: map
                    x-kubernetes-list-map-keys:
                    - key
                    maxItems: 8
              podSetMergePolicy:
                description: Which pod sets to ask for as one. Unset merges none.
                type: string
                enum:
                - IdenticalPodTemplates
                - IdenticalWorkloadSchedulingRequirements
            required:
            - provisioningClassName
