agent:
  admin_addr: 0.0.0.0:9464
synq:
  client_secret_file: /run/secrets/client_secret
tasks:
  # The backend's SQL monitors. Athena bills for them, and the IAM policy must then allow reading data.
  allow_sql: false
connections:
  lake:
    athena:
      region: ${AWS_REGION}
