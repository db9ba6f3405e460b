# Two teams of 4 CPUs each, and 2 more that belong to the whole company.
# Vision may borrow all that is idle. Speech never lends its last CPU. Each takes back what is its own.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: standard
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Cohort
metadata:
  name: company
spec:
  resourceGroups:
    - coveredResources: [cpu]
      flavors:
        - name: standard
          resources:
            - { name: cpu, nominalQuota: 2 }
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Cohort
metadata:
  name: labs
spec:
  parentName: company
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: vision
spec:
  namespaceSelector: {}
  cohortName: labs
  preemption:
    reclaimWithinCohort: Any
  resourceGroups:
    - coveredResources: [cpu]
      flavors:
        - name: standard
          resources:
            - { name: cpu, nominalQuota: 4 }
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: speech
spec:
  namespaceSelector: {}
  cohortName: labs
  preemption:
    reclaimWithinCohort: Any
  resourceGroups:
    - coveredResources: [cpu]
      flavors:
        - name: standard
          resources:
            - { name: cpu, nominalQuota: 4, lendingLimit: 3 }
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: vision
spec:
  clusterQueue: vision
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: speech
spec:
  clusterQueue: speech
