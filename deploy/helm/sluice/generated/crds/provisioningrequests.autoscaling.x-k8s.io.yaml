# Generated from the models by `python -m sluice.api.crds crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: provisioningrequests.autoscaling.x-k8s.io
  labels:
    app.kubernetes.io/name: sluice
spec:
  group: autoscaling.x-k8s.io
  scope: Namespaced
  names:
    kind: ProvisioningRequest
    listKind: ProvisioningRequestList
    plural: provisioningrequests
    singular: provisioningrequest
    shortNames:
    - provreq
    - provreqs
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        description: A request for enough nodes to hold a group of pods, answered for all of them or none.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The room to find.
            type: object
            properties:
              podSets:
                description: The pods that need room, all at once. Immutable.
                type: array
                items:
                  type: object
                  properties:
                    podTemplateRef:
                      description: What each pod looks like.
                      type: object
                      properties:
                        name:
                          description: The name of a PodTemplate in the request's namespace.
                          type: string
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    count:
                      description: How many such pods need room.
                      type: integer
                      format: int32
                      minimum: 1
                  required:
                  - podTemplateRef
                  - count
                x-kubernetes-list-type: atomic
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed; delete the object and create it again
                minItems: 1
                maxItems: 32
              provisioningClassName:
                description: check-capacity.autoscaling.x-k8s.io books room on the present nodes; best-effort-atomic-scale-up.autoscaling.x-k8s.io
                  adds nodes. Immutable.
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed; delete the object and create it again
              parameters:
                description: Settings that the class understands, such as noRetry or ValidUntilSeconds. Immutable.
                type: object
                additionalProperties:
                  type: string
                  maxLength: 255
                maxProperties: 100
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed; delete the object and create it again
            required:
            - podSets
            - provisioningClassName
          status:
            description: The answer.
            type: object
            properties:
              conditions:
                description: Accepted, then Provisioned or Failed. BookingExpired once the room is no longer held.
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
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
              provisioningClassDetails:
                description: Whatever else the class has to report.
                type: object
                additionalProperties:
                  type: string
                  maxLength: 32768
                maxProperties: 64
        required:
        - spec
  - name: v1beta1
    served: true
    storage: false
    additionalPrinterColumns:
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
    deprecated: true
    deprecationWarning: v1beta1 ProvisioningRequest is deprecated; use autoscaling.x-k8s.io/v1
    schema:
      openAPIV3Schema:
        description: A request for enough nodes to hold a group of pods, answered for all of them or none.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The room to find.
            type: object
            properties:
              podSets:
                description: The pods that need room, all at once. Immutable.
                type: array
                items:
                  type: object
                  properties:
                    podTemplateRef:
                      description: What each pod looks like.
                      type: object
                      properties:
                        name:
                          description: The name of a PodTemplate in the request's namespace.
                          type: string
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    count:
                      description: How many such pods need room.
                      type: integer
                      format: int32
                      minimum: 1
                  required:
                  - podTemplateRef
                  - count
                x-kubernetes-list-type: atomic
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed; delete the object and create it again
                minItems: 1
                maxItems: 32
              provisioningClassName:
                description: check-capacity.autoscaling.x-k8s.io books room on the present nodes; best-effort-atomic-scale-up.autoscaling.x-k8s.io
                  adds nodes. Immutable.
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed; delete the object and create it again
              parameters:
                description: Settings that the class understands, such as noRetry or ValidUntilSeconds. Immutable.
                type: object
                additionalProperties:
                  type: string
                  maxLength: 255
                maxProperties: 100
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed; delete the object and create it again
            required:
            - podSets
            - provisioningClassName
          status:
            description: The answer.
            type: object
            properties:
              conditions:
                description: Accepted, then Provisioned or Failed. BookingExpired once the room is no longer held.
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
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
              provisioningClassDetails:
                description: Whatever else the class has to report.
                type: object
                additionalProperties:
                  type: string
                  maxLength: 32768
                maxProperties: 64
        required:
        - spec
