{{/*
Templates, not Helm's crds/ directory, which has no switches and is never upgraded.
Deleting a CRD deletes all its objects, so each is marked to be kept.
*/}}
{{- if .Values.crds.install }}
{{- $requests := and .Values.crds.provisioningRequest (ne (toString .Values.provisioning.answer) "false") }}
{{- $switches := dict "ProvisioningRequest" $requests "PodGroup" .Values.crds.podGroup }}
{{- range $path, $_ := .Files.Glob "generated/crds/*.yaml" }}
  {{- $crd := $.Files.Get $path | fromYaml }}
  {{- $live := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
  {{- $owner := dig "metadata" "annotations" dict $live }}
  {{- $ours := and (eq (get $owner "meta.helm.sh/release-name") $.Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") $.Release.Namespace) }}
  {{- if and (dig $crd.spec.names.kind true $switches) (or (not $live) $ours) }}
    {{- $_ := mergeOverwrite $crd.metadata (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
    {{- with $crd.spec.conversion }}
      {{- $_ := set .webhook.clientConfig.service "namespace" $.Release.Namespace }}
      {{- /* The operator owns the address and the certificate: repeat the one, and leave out the other. */}}
      {{- $address := dig "spec" "conversion" "webhook" "clientConfig" .webhook.clientConfig $live }}
      {{- $_ := set .webhook "clientConfig" (omit $address "caBundle") }}
    {{- end }}
---
{{ toYaml $crd }}
  {{- end }}
{{- end }}
{{- end }}
