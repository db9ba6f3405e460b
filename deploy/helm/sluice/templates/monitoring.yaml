{{- $metrics := .Values.metrics }}
{{- if $metrics.secure }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sluice-metrics-reader
  labels: {{- include "sluice.labels" . | nindent 4 }}
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
{{- end }}
{{- if $metrics.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "sluice.monitoring" (list . dict) | nindent 2 }}
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: sluice }
  endpoints:
    - port: metrics
      honorLabels: true # a LocalQueue's series have a `namespace` of their own
      {{- if $metrics.secure }}
      scheme: https
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      tlsConfig:
        serverName: sluice-webhook.{{ .Release.Namespace }}.svc
        ca:
          secret: { name: sluice-webhook-cert, key: ca.crt }
      {{- end }}
{{- end }}
{{- if $metrics.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "sluice.monitoring" (list . dict) | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $metrics.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "sluice.monitoring" (list . (dict "grafana_dashboard" "1")) | nindent 2 }}
data:
  sluice.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}

{{/* Takes the root context and more labels. */}}
{{- define "sluice.monitoring" -}}
{{- $root := first . -}}
name: sluice-monitoring
namespace: {{ $root.Release.Namespace | quote }}
labels: {{- toYaml (merge (include "sluice.labels" $root | fromYaml) (last .) $root.Values.metrics.labels) | nindent 2 }}
{{- end }}
