{{- /*
By default, every ServiceAccount outside kube-system shares the level workload-low, Lease and all. A pod's creation
keeps its seat while a webhook answers, so in that level a burst of pods could leave none for the webhook's own reads.
*/}}

{{- /* Takes the root context, a name, a precedence and a priority level. Its rules follow. */}}
{{- define "sluice.flowSchema" -}}
{{- $root := first . -}}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ index . 1 }}
  labels: {{- include "sluice.labels" $root | nindent 4 }}
spec:
  matchingPrecedence: {{ index . 2 }}
  priorityLevelConfiguration: { name: {{ index . 3 }} }
  distinguisherMethod: { type: ByUser }
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: { name: sluice, namespace: {{ $root.Release.Namespace | quote }} }
{{- end }}

{{- if .Values.flowControl.enabled }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: sluice
  labels: {{- include "sluice.labels" . | nindent 4 }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: {{ .Values.flowControl.shares | int }}
    lendablePercent: 50
    limitResponse:
      type: Queue
      # Each schema is one flow, which may have 200 requests waiting.
      queuing: { queues: 32, handSize: 4, queueLengthLimit: 50 }
---
# The level of the control plane's own Leases, which lends no seats.
{{ include "sluice.flowSchema" (list . "sluice-lease" 250 "leader-election") }}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, update]
          namespaces: [{{ .Release.Namespace | quote }}]
---
# What a webhook asks while someone waits for it. As a flow of its own, it takes turns with the writes.
{{ include "sluice.flowSchema" (list . "sluice-lookups" 880 "sluice") }}
      resourceRules:
        - { apiGroups: ["*"], resources: ["*"], verbs: [get], namespaces: ["*"], clusterScope: true }
        - apiGroups: [authorization.k8s.io, authentication.k8s.io]
          resources: [subjectaccessreviews, tokenreviews]
          verbs: [create]
          clusterScope: true
---
# Ahead of kube-system-service-accounts (900), in case that is the release's namespace.
{{ include "sluice.flowSchema" (list . "sluice" 890 "sluice") }}
      resourceRules:
        - { apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true }
      nonResourceRules:
        - { nonResourceURLs: ["*"], verbs: ["*"] }
{{- end }}
