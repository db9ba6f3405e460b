{{/* The CEL that lets only the counts of a framework's elastic object change. See only_resized in guards.py. */}}
{{- define "sluice.onlyResized" -}}
{{- $paths := .resizePaths | default list }}
{{- range .podSets }}
{{- if .count }}
{{- $paths = append $paths (ternary (printf "%v.*.%v" .each .count) .count (not (empty .each))) }}
{{- end }}
{{- end }}
{{- $within := list }}
{{- range $paths }}
{{- if hasPrefix "spec." . }}{{ $within = append $within (trimPrefix "spec." .) }}{{ end }}
{{- end }}
{{- if $within }}
{{- include "sluice.sameExcept" (list "dyn(object.spec)" "dyn(oldObject.spec)" $within 0) }}
{{- else }}false{{ end }}
{{- end }}

{{/* Takes a list of the arguments of same_except in cel.py, and builds the same text. */}}
{{- define "sluice.sameExcept" -}}
{{- $new := index . 0 }}{{ $old := index . 1 }}{{ $depth := index . 3 }}
{{- $heads := list }}{{ $rests := dict }}
{{- range index . 2 }}
{{- $steps := splitList "." . }}
{{- $heads = append $heads (first $steps) | uniq }}
{{- $known := get $rests (first $steps) | default list }}
{{- $_ := set $rests (first $steps) (append $known (join "." (rest $steps)) | compact) }}
{{- end }}
{{- $a := print "a" $depth }}{{ $b := print "b" $depth }}{{ $k := print "k" $depth }}
{{- if has "*" $heads }}
{{- $items := include "sluice.sameExcept" (list $a $b (get $rests "*") (add1 $depth)) }}
{{- $values := include "sluice.sameExcept" (list (print $new "[" $k "]") (print $old "[" $k "]") (get $rests "*") (add1 $depth)) }}
{{- printf "size(%s) == size(%s) && (type(%s) == list" $new $old $new }}
{{- printf " && %s.all(%s, %s.exists(%s, %s))" $new $a $old $b $items }}
{{- printf " && %s.all(%s, %s.exists(%s, %s))" $old $b $new $a $items }}
{{- printf " || type(%s) == map && %s.all(%s, %s))" $new $new $k $values }}
{{- else }}
{{- $test := printf "%s, %s in %s || %s[?%s] == %s[?%s]" $k $k (toJson $heads) $new $k $old $k }}
{{- printf "%s.all(%s) && %s.all(%s)" $new $test $old $test }}
{{- range $heads }}
{{- if get $rests . }}
{{- $part := printf "dyn(%%s[?%q].orValue({}))" . }}
{{- print " && " (include "sluice.sameExcept" (list (printf $part $new) (printf $part $old) (get $rests .) (add1 $depth))) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
