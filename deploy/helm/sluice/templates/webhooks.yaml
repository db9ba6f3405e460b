apiVersion: v1
kind: Service
metadata: {{- include "sluice.metadata" (list . "sluice-webhook") | nindent 2 }}
spec:
  selector: {{- include "sluice.selector" . | nindent 4 }}
  ports:
    - { name: https, port: 443, targetPort: webhook, protocol: TCP }
    {{- if include "sluice.visibilityPort" . }}
    - { name: visibility, port: 8082, targetPort: visibility, protocol: TCP }
    {{- end }}
---
# The operator writes its certificate here. Having no `data`, an upgrade leaves that alone.
apiVersion: v1
kind: Secret
metadata: {{- include "sluice.metadata" (list . "sluice-webhook-cert") | nindent 2 }}
type: Opaque
{{- range list "Mutating" "Validating" }}
---
# The operator fills in `webhooks` from its config. Shipping the object makes an uninstall remove them.
apiVersion: admissionregistration.k8s.io/v1
kind: {{ . }}WebhookConfiguration
metadata:
  name: sluice
  labels: {{- include "sluice.labels" $ | nindent 4 }}
{{- end }}
---
# Its name has it called last, for work that another product's webhook puts in a queue.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: zzzzzzzz-sluice
  labels: {{- include "sluice.labels" . | nindent 4 }}
