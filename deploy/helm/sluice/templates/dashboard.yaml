{{- $settings := .Values.dashboard | default dict }}
{{- if $settings.enabled }}
{{- /* A name of its own keeps it out of everything that selects Sluice's pods and Services. */}}
{{- $selector := dict "app.kubernetes.io/name" "sluice-dashboard" "app.kubernetes.io/component" "dashboard" }}
{{- $labels := merge (dict "app.kubernetes.io/part-of" "sluice") $selector (include "sluice.labels" . | fromYaml) }}
{{- $metadata := dict "name" "sluice-dashboard" "namespace" .Release.Namespace "labels" $labels }}
{{- /* An upgrade with --reuse-values lacks the defaults of values.yaml. */}}
{{- $resources := dict "requests" (dict "cpu" "50m" "memory" "256Mi") "limits" (dict "memory" "1Gi") }}
# No role is bound to it, and its token is not mounted. The dashboard acts only with its viewers' tokens.
apiVersion: v1
kind: ServiceAccount
metadata: {{- toYaml $metadata | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- toYaml $selector | nindent 8 }}
      annotations:
        sluice.dev/config-checksum: {{ include "sluice.config" . | sha256sum | quote }}
    spec:
      serviceAccountName: sluice-dashboard
      automountServiceAccountToken: false
      {{- include "sluice.pod" . | nindent 6 }}
      containers:
        - name: dashboard
          {{- include "sluice.container" . | nindent 10 }}
            - { name: authority, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true }
          args: [dashboard, --viewer-tokens, --address=, --port=8470, --config=/etc/sluice/config.yaml]
          ports:
            - { name: http, containerPort: 8470, protocol: TCP }
          resources: {{- toYaml (dig "resources" $resources $settings) | nindent 12 }}
          readinessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 3
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            initialDelaySeconds: 60
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
      volumes: {{- include "sluice.volumes" "sluice-config" | nindent 8 }}
        # Kubernetes keeps the API server's authority in every namespace.
        - name: authority
          configMap: { name: kube-root-ca.crt }
---
apiVersion: v1
kind: Service
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  selector: {{- toYaml $selector | nindent 4 }}
  ports:
    - { name: http, port: 80, targetPort: http, protocol: TCP }
{{- end }}
