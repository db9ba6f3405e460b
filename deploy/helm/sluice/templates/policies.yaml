{{ .Files.Get "generated/policies.yaml" }}
{{- range include "sluice.frameworks" . | fromJsonArray }}
{{- $api := splitList "/" .apiVersion }}
{{- $text := $.Files.Get "generated/framework-policies.yaml" }}
{{- $text = $text | replace "__GROUP__" (first $api) | replace "__VERSION__" (last $api) }}
{{- $text = $text | replace "__KIND__" .kind | replace "__PLURAL__" .plural }}
{{- $text = $text | replace "__SUBRESOURCE__" (.controllerSubresource | default "status") }}
{{- $text = $text | replace "__RESIZED__" (include "sluice.onlyResized" .) }}
---
{{ $text | replace "__SUSPEND__" (.suspend | default "spec.suspend" | replace "." ".?") }}
{{- end }}
