# Fill in client_id and region. `athena-agent config-schema --markdown` lists every key.
# Every user can read this file. Other secrets go into /etc/athena-agent/environment, which only root should read.
synq:
  client_id:
  # The service gets a private copy of /etc/athena-agent/client_secret.
  client_secret_file: ${CREDENTIALS_DIRECTORY:-/etc/athena-agent}/client_secret
tasks:
  # The backend's SQL monitors. Athena bills for them, and the IAM policy must then allow reading data.
  allow_sql: false
connections:
  lake:
    athena:
      region:
