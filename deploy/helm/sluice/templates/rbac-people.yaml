{{/*
These add to Kubernetes' roles, but have no aggregationRule of their own: the controller
that follows those can recreate a role while it is being uninstalled, which blocks the next install.
*/}}
{{- define "sluice.reading" -}}
- apiGroups: [kueue.x-k8s.io]
  resources: ["*"]
  verbs: [get, list, watch]
- apiGroups: [visibility.kueue.x-k8s.io] # kueuectl asks for the positions of waiting Workloads
  resources: [clusterqueues/pendingworkloads, localqueues/pendingworkloads]
  verbs: [get]
- apiGroups: [visibility.sluice.dev]
  resources: [explanations, estimates, queuetrees, nodeusages, budgets, preemptions, defragmentations, usages, historyrecords]
  verbs: [get, list]
- apiGroups: [visibility.sluice.dev] # A dry run stores nothing.
  resources: [dryruns]
  verbs: [create]
- apiGroups: [scheduling.x-k8s.io]
  resources: [podgroups]
  verbs: [get, list, watch]
- apiGroups: [autoscaling.x-k8s.io]
  resources: [provisioningrequests]
  verbs: [get, list, watch]
- apiGroups: [sluice.dev]
  resources: [batchapplications]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [pods, events]
  verbs: [get, list, watch]
- apiGroups: [batch]
  resources: [jobs, cronjobs]
  verbs: [get, list, watch]
{{- end -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sluice-viewer
  labels: {{- include "sluice.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules: {{- include "sluice.reading" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sluice-user
  labels: {{- include "sluice.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules: {{- include "sluice.reading" . | nindent 2 }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, update, patch, delete]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [create, update, patch, delete]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [create, update, patch, delete]
  - apiGroups: [kueue.x-k8s.io] # a policy keeps this to stopping and resuming one's own
    resources: [workloads]
    verbs: [patch]
  - apiGroups: [sluice.dev] # whoever could write one could choose any queue and user
    resources: [batchapplications]
    verbs: [delete]
---
# Not part of Kubernetes' `admin`: a namespace's owner must not hand out quota.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sluice-admin
  labels: {{- include "sluice.labels" . | nindent 4 }}
rules: {{- include "sluice.reading" . | nindent 2 }}
  - apiGroups: [kueue.x-k8s.io]
    resources: ["*"]
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [create, update, patch, delete]
  - apiGroups: [sluice.dev]
    resources: [usagetotals]
    verbs: [get, list, watch, delete]
  - apiGroups: [sluice.dev]
    resources: [budgets, nodereservations]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
# kueuectl asks the ClusterQueue for positions, which no RoleBinding can reach.
# The answer leaves out the namespaces that the caller may not read, so this can be bound to everyone.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sluice-pending-workloads-viewer
  labels: {{- include "sluice.labels" . | nindent 4 }}
rules:
  - apiGroups: [visibility.kueue.x-k8s.io]
    resources: [clusterqueues/pendingworkloads]
    verbs: [get]
---
# Bound in the whole cluster, it shows all namespaces' work and all nodes, and allows `sluice snapshot`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sluice-planner
  labels: {{- include "sluice.labels" . | nindent 4 }}
rules: {{- include "sluice.reading" . | nindent 2 }}
  - apiGroups: [""]
    resources: [namespaces, nodes, limitranges, podtemplates, persistentvolumeclaims, persistentvolumes]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [get, list]
  - apiGroups: [storage.k8s.io, node.k8s.io, scheduling.k8s.io, policy]
    resources: [csinodes, storageclasses, runtimeclasses, priorityclasses, poddisruptionbudgets]
    verbs: [list]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceslices, resourceclaims, resourceclaimtemplates]
    verbs: [list]
  - apiGroups: [sluice.dev]
    resources: [budgets, nodereservations, usagetotals]
    verbs: [list]
  - apiGroups: [visibility.sluice.dev]
    resources: [configurations]
    verbs: [list]
