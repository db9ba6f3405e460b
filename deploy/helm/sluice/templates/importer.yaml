{{- if .Values.importer.enabled }}
{{- $importer := .Values.importer }}
{{- if not $importer.namespaces }}
{{- fail "importer.namespaces must name at least one namespace" }}
{{- end }}
{{- $byLabel := or $importer.queueLabel $importer.queueMapping }}
{{- if or (and $importer.rules $byLabel) (not (or $importer.rules (and $importer.queueLabel $importer.queueMapping))) }}
{{- fail "give the importer either importer.rules, or importer.queueLabel with importer.queueMapping" }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "sluice.metadata" (list . "sluice-importer") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sluice-importer
  labels: {{- include "sluice.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, patch]
  - apiGroups: [""] # a Workload blocks its pod's deletion, which some clusters want permission for
    resources: [pods/finalizers]
    verbs: [update]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [get, list, create, patch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads/status]
    verbs: [patch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues, clusterqueues, resourceflavors, workloadpriorityclasses]
    verbs: [get, list]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [nodes, namespaces]
    verbs: [get, list]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list]
---
{{ include "sluice.binding" (list . "sluice-importer" "ClusterRole") }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "sluice.metadata" (list . "sluice-importer") | nindent 2 }}
data:
  config.yaml: | {{- include "sluice.config" . | nindent 4 }}
  mapping.yaml: | {{- toYaml $importer.rules | nindent 4 }}
---
# A Job's template cannot change, so each revision of the release runs a Job of its own.
apiVersion: batch/v1
kind: Job
metadata: {{- include "sluice.metadata" (list . (printf "sluice-importer-%d" .Release.Revision)) | nindent 2 }}
spec:
  backoffLimit: 2
  template:
    metadata:
      labels:
        app.kubernetes.io/name: sluice
        app.kubernetes.io/component: importer
    spec:
      serviceAccountName: sluice-importer
      restartPolicy: Never
      {{- include "sluice.pod" . | nindent 6 }}
      containers:
        - name: importer
          {{- include "sluice.container" . | nindent 10 }}
          args:
            - import
            {{- range $importer.namespaces }}
            - {{ printf "--namespace=%s" . | quote }}
            {{- end }}
            {{- if $importer.rules }}
            - --queuemapping-file=/etc/sluice/mapping.yaml
            {{- else }}
            - {{ printf "--queuelabel=%s" $importer.queueLabel | quote }}
            {{- end }}
            {{- range $value, $queue := $importer.queueMapping }}
            - {{ printf "--queuemapping=%s=%s" $value $queue | quote }}
            {{- end }}
            {{- range $label, $value := $importer.addLabels }}
            - {{ printf "--add-labels=%s=%s" $label $value | quote }}
            {{- end }}
            - --dry-run={{ $importer.dryRun }}
            - --config=/etc/sluice/config.yaml
            - --concurrent-workers={{ int $importer.concurrency }}
            - --qps={{ $importer.qps }}
            - --burst={{ int $importer.burst }}
          resources: {{- toYaml $importer.resources | nindent 12 }}
      volumes: {{- include "sluice.volumes" "sluice-importer" | nindent 8 }}
{{- end }}
