{{- if and .Values.provisioning.placeholdersOnly (include "sluice.answers" .) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sluice-placeholders-only
  labels: {{- include "sluice.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods] }
  matchConditions:
    # No selector can name a user, so this runs for every new pod.
    - name: by-sluice
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:sluice'
    # Sluice tries out other pods, to see what webhooks make of them.
    - name: for-real
      expression: "!request.dryRun"
  variables:
    - name: containers
      expression: object.spec.containers + object.spec.?initContainers.orValue([])
  # The image is not judged, since other admission plugins often point it at a mirror.
  validations:
    - message: Sluice may create only placeholders, which have its label and its PriorityClass
      expression: >-
        object.metadata.?labels[?'sluice.dev/placeholder-for'].hasValue()
        && object.spec.?priorityClassName.orValue('') == 'sluice-placeholder'
    - message: a placeholder has no token, no volumes and no access to its node
      expression: >-
        !object.spec.?automountServiceAccountToken.orValue(true) && !has(object.spec.volumes)
        && !has(object.spec.nodeName) && !object.spec.?hostNetwork.orValue(false)
        && !object.spec.?hostPID.orValue(false) && !object.spec.?hostIPC.orValue(false)
        && object.spec.?securityContext.?runAsNonRoot.orValue(false)
    - message: a placeholder's containers have no command, no Secrets and no privileges
      expression: >-
        variables.containers.all(c, !has(c.command) && c.?args.orValue([]).all(arg, arg == '-v')
        && !has(c.envFrom) && c.?env.orValue([]).all(e, !e.?valueFrom.?secretKeyRef.hasValue())
        && !c.?securityContext.?allowPrivilegeEscalation.orValue(true)
        && !c.?securityContext.?capabilities.?add.hasValue()
        && c.?securityContext.?runAsNonRoot.orValue(true))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sluice-placeholders-only
  labels: {{- include "sluice.labels" . | nindent 4 }}
spec:
  policyName: sluice-placeholders-only
  validationActions: [Deny]
{{- end }}
