# Generated from the models by `python -m sluice.api.crds crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: batchapplications.sluice.dev
  labels:
    app.kubernetes.io/name: sluice
spec:
  group: sluice.dev
  scope: Namespaced
  names:
    kind: BatchApplication
    listKind: BatchApplicationList
    plural: batchapplications
    singular: batchapplication
    shortNames:
    - bapp
    - bapps
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Queue
      type: string
      jsonPath: .spec.queue
    - name: User
      type: string
      jsonPath: .spec.user
    - name: State
      type: string
      jsonPath: .status.state
    - name: Tasks
      type: integer
      jsonPath: .status.counts.total
    - name: Running
      type: integer
      jsonPath: .status.counts.running
    - name: Waiting
      type: integer
      jsonPath: .status.counts.waiting
    - name: CPU
      type: string
      jsonPath: .status.usage.cpu
    - name: Memory
      type: string
      jsonPath: .status.usage.memory
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        description: Pods that share a YuniKorn application id. Sluice makes it from the first of them.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What its first pod fixed.
            type: object
            properties:
              applicationId:
                description: The id that its pods share.
                type: string
              queue:
                description: The full name of its leaf queue. Empty if it was rejected.
                type: string
              rejection:
                description: Why no queue took it.
                type: string
              user:
                description: Who submitted its first pod.
                type: string
              groups:
                description: That user's groups.
                type: array
                items:
                  type: string
                x-kubernetes-list-type: atomic
              submittedAt:
                description: When its first pod was created.
                type: string
                format: date-time
              sequence:
                description: Orders applications that were submitted in the same second.
                type: integer
                format: int64
              priority:
                description: Of its first pod, and so of its task groups.
                type: integer
                format: int32
              priorityClassName:
                description: Likewise.
                type: string
              preemptible:
                description: Whether they may be preempted. Unset follows the class.
                type: boolean
              taskGroups:
                description: What is reserved, as a whole, before any task starts.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: What its pods give as their task-group-name.
                      type: string
                    minMember:
                      description: How many pods room is reserved for.
                      type: integer
                      format: int32
                      minimum: 1
                    minResource:
                      description: What is reserved for each of them.
                      type: object
                      additionalProperties:
                        anyOf:
                        - type: integer
                        - type: string
                        x-kubernetes-int-or-string: true
                        pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$
                    labels:
                      description: The labels that its pods will have.
                      type: object
                      additionalProperties:
                        type: string
                    annotations:
                      description: Has no effect, since Sluice makes no placeholder pods.
                      type: object
                      additionalProperties:
                        type: string
                    nodeSelector:
                      description: As in a pod.
                      type: object
                      additionalProperties:
                        type: string
                    tolerations:
                      description: As in a pod.
                      type: array
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-map-type: atomic
                      x-kubernetes-list-type: atomic
                    affinity:
                      description: As in a pod.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-map-type: atomic
                    topologySpreadConstraints:
                      description: As in a pod.
                      type: array
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-map-type: atomic
                      x-kubernetes-list-type: atomic
                  required:
                  - name
                  - minMember
                  - minResource
                x-kubernetes-list-type: atomic
              gangStyle:
                description: Whether it goes on without the reservation, or fails, at the timeout.
                type: string
                enum:
                - Soft
                - Hard
                default: Soft
              gangTimeoutSeconds:
                description: How long it waits for the reservation, and how long it keeps what it does not use.
                type: integer
                format: int64
                default: 900
            x-kubernetes-validations:
            - rule: self == oldSelf
              message: cannot be changed; delete the object and create it again
          status:
            description: Its tasks, and what they use.
            type: object
            properties:
              state:
                description: How far it has come.
                type: string
                enum:
                - New
                - Accepted
                - Reserving
                - Running
                - Completed
                - Rejected
                - Failed
              message:
                description: Why it was rejected, or what became of its reservation.
                type: string
              counts:
                description: Exact, however many tasks are listed.
                type: object
                properties:
                  total:
                    description: All its pods.
                    type: integer
                    format: int32
                    minimum: 0
                  waiting:
                    description: Those that are held.
                    type: integer
                    format: int32
                    minimum: 0
                  running:
                    description: Those that were let go and have not ended.
                    type: integer
                    format: int32
                    minimum: 0
                  completed:
                    description: Those that have ended, well or badly.
                    type: integer
                    format: int32
                    minimum: 0
              usage:
                description: What its running tasks request.
                type: object
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  x-kubernetes-int-or-string: true
                  pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$
              tasks:
                description: Its pods, unfinished ones first. A long list is cut.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: The pod's name.
                      type: string
                    uid:
                      description: The pod's UID.
                      type: string
                    state:
                      description: Waiting, let go but not bound, bound, or ended.
                      type: string
                      enum:
                      - New
                      - Scheduling
                      - Allocated
                      - Completed
                    nodeName:
                      description: The node that it is bound to, or was promised.
                      type: string
                  required:
                  - name
                  - state
                x-kubernetes-list-type: atomic
                maxItems: 200
              reservation:
                description: Where its task groups stand. Once Released, only running pods keep their part.
                type: string
                enum:
                - Waiting
                - Held
                - Released
                - Failed
              outgrown:
                description: By task group, the pods that were too large for their place in it.
                type: object
                additionalProperties:
                  type: integer
                  format: int32
                  minimum: 0
              finishedAt:
                description: When its last task ended.
                type: string
                format: date-time
