image:
  # Required: where you pushed the image.
  repository: ""
  # The chart's appVersion if empty. A digest wins over it.
  tag: ""
  digest: ""
  pullSecrets: []

# A Secret that you create, with the keys client_id and client_secret. Empty for an agent that sends only to
# config.destinations, and not to SYNQ.
existingSecret: athena-agent

# agent.yaml; it needs a connection or an organization. It goes into a ConfigMap, so write any secret as
# ${NAME} and supply it through `env`.
config:
  agent:
    # "[::]:9464" on an IPv6 cluster.
    admin_addr: 0.0.0.0:9464
    log_json: true
  tasks:
    # The backend's SQL monitors. Athena bills for them, and the IAM policy must then allow reading data.
    allow_sql: false
  connections: {}

serviceAccount:
  create: true
  # The release's full name if empty. EKS Pod Identity needs only this name.
  name: ""
  # For IRSA: the role to assume.
  roleArn: ""

state:
  # Without a lasting volume, config.state.checkpoint_url is required, and each new pod starts with an empty store.
  persistent: true
  existingClaim: ""
  storageClass: ""
  # Enough for about 5 million queries, over all connections and config.state.retention. See docs/state.md.
  size: 2Gi

resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 512Mi}

monitoring:
  # A PodMonitor for the Prometheus Operator. It scrapes the pod whether or not it is ready.
  podMonitor: false
  # --set-file monitoring.alerts=deploy/monitoring/alerts.yaml makes a PrometheusRule.
  alerts: ""
  # --set-file monitoring.dashboard=deploy/monitoring/dashboard.json makes a ConfigMap for Grafana's sidecar.
  dashboard: ""
  # What your Prometheus selects monitors and rules by.
  labels: {}

# For HTTPS_PROXY, a private CA and the like.
env: []
volumes: []
volumeMounts: []

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
