# Generated from the models by `python -m sluice.api.crds crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: admissionchecks.kueue.x-k8s.io
  labels:
    app.kubernetes.io/name: sluice
spec:
  group: kueue.x-k8s.io
  scope: Cluster
  names:
    kind: AdmissionCheck
    listKind: AdmissionCheckList
    plural: admissionchecks
    singular: admissioncheck
    shortNames:
    - ac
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
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        description: A test that a workload must pass after its quota is reserved and before it starts.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Who runs the check, and with what settings.
            type: object
            properties:
              controllerName:
                description: Who runs the check, such as kueue.x-k8s.io/provisioning-request. Immutable.
                type: string
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed; delete the object and create it again
                minLength: 1
                maxLength: 253
              parameters:
                description: An object that holds that controller's settings.
                type: object
                properties:
                  apiGroup:
                    description: The object's API group.
                    type: string
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                  kind:
                    description: The object's kind.
                    type: string
                    maxLength: 63
                    pattern: ^[A-Za-z]([-A-Za-z0-9]*[A-Za-z0-9])?$
                  name:
                    description: The object's name.
                    type: string
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                required:
                - apiGroup
                - kind
                - name
            required:
            - controllerName
          status:
            description: Whether the check is in service.
            type: object
            properties:
              conditions:
                description: The check's controller sets Active once it can run the check.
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
    subresources:
      status: {}
    deprecated: true
    deprecationWarning: v1beta1 AdmissionCheck is deprecated; use kueue.x-k8s.io/v1beta2
    schema:
      openAPIV3Schema:
        description: A test that a workload must pass after its quota is reserved and before it starts.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Who runs the check, and with what settings.
            type: object
            properties:
              controllerName:
                description: Who runs the check, such as kueue.x-k8s.io/provisioning-request. Immutable.
                type: string
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed; delete the object and create it again
                minLength: 1
                maxLength: 253
              parameters:
                description: An object that holds that controller's settings.
                type: object
                properties:
                  apiGroup:
                    description: The object's API group.
                    type: string
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                  kind:
                    description: The object's kind.
                    type: string
                    maxLength: 63
                    pattern: ^[A-Za-z]([-A-Za-z0-9]*[A-Za-z0-9])?$
                  name:
                    description: The object's name.
                    type: string
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                required:
                - apiGroup
                - kind
                - name
              retryDelayMinutes:
                description: Has no effect.
                type: integer
                format: int64
                default: 15
            required:
            - controllerName
          status:
            description: Whether the check is in service.
            type: object
            properties:
              conditions:
                description: The check's controller sets Active once it can run the check.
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
