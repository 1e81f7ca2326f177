# The agent beside an application, whose service account must carry the agent's IAM policy.
# Replace the words in capitals.
apiVersion: v1
kind: ConfigMap
metadata:
  name: athena-agent
data:
  agent.yaml: |
    agent:
      admin_addr: 0.0.0.0:9464
      log_json: true
    synq:
      client_secret_file: /run/secrets/synq/client_secret
    state:
      checkpoint_url: s3://CHECKPOINT-BUCKET/athena-agent
    connections:
      lake:
        athena:
          region: REGION
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  # Each replica would read and send everything again. Overlap during a rollout is safe.
  replicas: 1
  selector:
    matchLabels: {app: app}
  template:
    metadata:
      labels: {app: app}
    spec:
      serviceAccountName: app
      securityContext:
        fsGroup: 65532
      containers:
        - name: app
          image: APP-IMAGE
        - name: athena-agent
          image: AGENT-IMAGE
          env:
            - name: SYNQ_CLIENT_ID
              valueFrom:
                secretKeyRef: {name: athena-agent, key: client_id}
          ports:
            - {name: agent-admin, containerPort: 9464}
          # No readiness probe: an outage of the backend would take the application out of service.
          livenessProbe:
            httpGet: {path: /healthz, port: agent-admin}
            periodSeconds: 30
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: agent-config, mountPath: /etc/athena-agent, readOnly: true}
            - {name: agent-secret, mountPath: /run/secrets/synq, readOnly: true}
            - {name: agent-state, mountPath: /var/lib/athena-agent}
      volumes:
        - name: agent-config
          configMap: {name: athena-agent}
        - name: agent-secret
          secret:
            secretName: athena-agent
            defaultMode: 288 # 0440
        - name: agent-state
          # The store grows with the history, and passing a sizeLimit would evict the application too.
          emptyDir: {}
