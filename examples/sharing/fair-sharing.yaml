# Needs config/fair-sharing.yaml. When both teams are busy, they split the cohort's 8 CPUs three to one.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: standard
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Cohort
metadata:
  name: pool
spec:
  resourceGroups:
    - coveredResources: [cpu]
      flavors:
        - name: standard
          resources:
            - { name: cpu, nominalQuota: 8 }
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: product
spec:
  namespaceSelector: {}
  cohortName: pool
  fairSharing:
    weight: 3
  preemption:
    reclaimWithinCohort: Any
  resourceGroups:
    - coveredResources: [cpu]
      flavors:
        - name: standard
          resources:
            - { name: cpu, nominalQuota: 0 }
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: interns
spec:
  namespaceSelector: {}
  cohortName: pool
  fairSharing:
    weight: 1
  preemption:
    reclaimWithinCohort: Any
  resourceGroups:
    - coveredResources: [cpu]
      flavors:
        - name: standard
          resources:
            - { name: cpu, nominalQuota: 0 }
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: product
spec:
  clusterQueue: product
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: interns
spec:
  clusterQueue: interns
