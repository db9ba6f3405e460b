{{- range list "admin" "user" }}
---
# Kubernetes gathers its rules from the roles that carry the label.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sluice-{{ . }}
  labels: {{- include "sluice.labels" $ | nindent 4 }}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: { sluice.dev/aggregate-to-{{ . }}: "true" }
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sluice-viewer
  labels: {{- include "sluice.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    sluice.dev/aggregate-to-user: "true"
    sluice.dev/aggregate-to-admin: "true"
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources:
      - admissionchecks
      - clusterqueues
      - cohorts
      - localqueues
      - provisioningrequestconfigs
      - resourceflavors
      - topologies
      - workloadpriorityclasses
      - workloads
    verbs: [get, list, watch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [get, list, watch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [get, list, watch]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sluice-submitter
  labels: {{- include "sluice.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    sluice.dev/aggregate-to-user: "true"
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, update, patch, delete]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [create, update, patch, delete]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [create, update, patch, delete]
---
# Not part of Kubernetes' `admin`: a namespace's owner must not hand out quota.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sluice-queue-editor
  labels: {{- include "sluice.labels" . | nindent 4 }}
    sluice.dev/aggregate-to-admin: "true"
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources: ["*"]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [create, update, patch, delete]
