{{- define "agent.name" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "agent.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (include "agent.name" .) -}}
{{- end -}}

{{- define "agent.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "agent.labels" -}}
{{ include "agent.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "agent.image" -}}
{{- $repository := required "set image.repository to where you pushed the image" .Values.image.repository -}}
{{- if .Values.image.digest -}}
{{ $repository }}@{{ .Values.image.digest }}
{{- else -}}
{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end -}}
{{- end -}}

{{- define "agent.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- if not (or $config.connections $config.organizations) -}}
{{- fail "set config.connections.ID.athena.region, or config.organizations" -}}
{{- end -}}
{{- if dig "synq" "client_secret" "" $config -}}
{{- fail "remove config.synq.client_secret: the secret comes from existingSecret" -}}
{{- end -}}
{{- if not (or .Values.state.persistent (dig "state" "checkpoint_url" "" $config)) -}}
{{- fail "without state.persistent, set config.state.checkpoint_url, or each restart loses the checkpoint" -}}
{{- end -}}
{{- if .Values.existingSecret -}}
{{- $config = merge $config (dict "synq" (dict "client_secret_file" "/run/secrets/synq/client_secret")) -}}
{{- else if not $config.destinations -}}
{{- fail "without existingSecret, set config.destinations, or the agent has nowhere to send to" -}}
{{- end -}}
{{- toYaml $config -}}
{{- end -}}
