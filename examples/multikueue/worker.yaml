# Apply this to each worker. It is the account with which a manager runs work there.
# For a framework, add its kind to the first rules: see docs/multikueue.md.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: multikueue
  namespace: sluice-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: multikueue
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [get, list, watch, create, delete]
  # Only the earliest-start dispatcher needs these.
  - apiGroups: [visibility.sluice.dev]
    resources: [dryruns]
    verbs: [create]
  - apiGroups: [visibility.sluice.dev]
    resources: [explanations]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: multikueue
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: multikueue }
subjects:
  - { kind: ServiceAccount, name: multikueue, namespace: sluice-system }
