# A queue whose work waits for approval_check.py.
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata:
  name: approval
spec:
  controllerName: example.com/approval
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: approved
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: approved
spec:
  namespaceSelector: {}
  admissionChecksStrategy:
    admissionChecks:
      - name: approval
  resourceGroups:
    - coveredResources: [cpu]
      flavors:
        - name: approved
          resources:
            - { name: cpu, nominalQuota: 8 }
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: approved
spec:
  clusterQueue: approved
