apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "agent.name" . }}
  labels: {{- include "agent.labels" . | nindent 4 }}
spec:
  # One agent owns a connection and a state folder. To scale, install the chart once for each part.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels: {{- include "agent.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "agent.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{- merge (dict "checksum/config" (include "agent.config" . | sha256sum)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "agent.serviceAccount" . }}
      # The agent never calls Kubernetes. IRSA and Pod Identity mount tokens of their own.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: athena-agent
          image: {{ include "agent.image" . | quote }}
          env:
            {{- if .Values.existingSecret }}
            - name: SYNQ_CLIENT_ID
              valueFrom:
                secretKeyRef:
                  name: {{ quote .Values.existingSecret }}
                  key: client_id
            {{- end }}
            {{- with .Values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - name: admin
              containerPort: {{ splitList ":" .Values.config.agent.admin_addr | last }}
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 30
            timeoutSeconds: 5
          # It passes while any connection works, so one broken account does not fail a rollout.
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/athena-agent, readOnly: true}
            {{- if .Values.existingSecret }}
            - {name: secret, mountPath: /run/secrets/synq, readOnly: true}
            {{- end }}
            - {name: state, mountPath: /var/lib/athena-agent}
            {{- with .Values.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "agent.name" . }}
        {{- if .Values.existingSecret }}
        - name: secret
          secret:
            secretName: {{ quote .Values.existingSecret }}
            defaultMode: 288 # 0440
            items:
              - {key: client_secret, path: client_secret}
        {{- end }}
        - name: state
          {{- if .Values.state.persistent }}
          persistentVolumeClaim:
            claimName: {{ .Values.state.existingClaim | default (include "agent.name" .) }}
          {{- else }}
          emptyDir:
            sizeLimit: {{ .Values.state.size }}
          {{- end }}
        {{- with .Values.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $key, $value := pick .Values "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{ $key }}: {{- toYaml $value | nindent 8 }}
      {{- end }}
      {{- end }}
