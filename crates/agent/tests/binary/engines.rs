//! Plain HTTP to the moto and Trino that `.ci/engines` starts, to set them up and to ask them the truth.

use reqwest::{Client, Method, RequestBuilder};
use serde_json::Value;
use tokio::process::Command;
use uuid::Uuid;

pub fn url_from(variable: &str) -> String {
    let url = std::env::var(variable).expect("`.ci/engines` runs this test");
    assert!(
        url.starts_with("http://127.0.0.1:"),
        "{variable} is not on loopback"
    );
    url
}

pub fn moto_url() -> String {
    url_from("MOTO_URL")
}

pub fn trino_url() -> String {
    url_from("TRINO_URL")
}

pub fn client() -> Client {
    Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()
        .unwrap()
}

pub async fn text(request: RequestBuilder) -> String {
    let reply = request.send().await.unwrap();
    let status = reply.status();
    let text = reply.text().await.unwrap();
    assert!(status.is_success(), "{status}: {text}");
    text
}

/// moto takes the service and region from the signature, and checks nothing else of it.
fn moto(service: &str, method: Method, path: &str) -> RequestBuilder {
    let signature = format!(
        "AWS4-HMAC-SHA256 Credential=testing/20260101/eu-west-1/{service}/aws4_request, SignedHeaders=host, Signature=0"
    );
    client()
        .request(method, format!("{}/{path}", moto_url()))
        .header("Authorization", signature)
}

pub async fn s3_get(path: &str) -> String {
    text(moto("s3", Method::GET, path)).await
}

pub async fn s3_put(path: &str, body: impl AsRef<[u8]>) {
    let request = moto("s3", Method::PUT, path).header("Content-Type", "application/octet-stream");
    text(request.body(body.as_ref().to_vec())).await;
}

pub async fn glue(operation: &str, request: Value) {
    let call =
        moto("glue", Method::POST, "").header("X-Amz-Target", format!("AWSGlue.{operation}"));
    let call = call.header("Content-Type", "application/x-amz-json-1.1");
    text(call.body(request.to_string())).await;
}

/// What moto keeps of one service, such as the sessions of `sts`.
pub async fn moto_state(service: &str) -> Value {
    let all = text(client().get(format!("{}/moto-api/data.json", moto_url()))).await;
    serde_json::from_str::<Value>(&all).unwrap()[service].take()
}

/// Makes a bucket. Its name, which has a hyphen, is fit for a database too.
pub async fn new_bucket() -> String {
    let name = format!("lake-{}", Uuid::new_v4().simple());
    let region = "<CreateBucketConfiguration><LocationConstraint>eu-west-1</LocationConstraint></CreateBucketConfiguration>";
    s3_put(&name, region).await;
    name
}

/// Fills a database, and the bucket of the same name, with tables from pyarrow and awswrangler.
pub async fn write_with_python(database: &str) {
    let python = std::env::var("ENGINES_PYTHON").expect("`.ci/engines` runs this test");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../.ci/engines-writers.py");
    let output = Command::new(python)
        .args([script, database])
        .env_clear()
        .env("AWS_ENDPOINT_URL", moto_url())
        .envs([
            ("AWS_ACCESS_KEY_ID", "testing"),
            ("AWS_SECRET_ACCESS_KEY", "testing"),
            ("AWS_DEFAULT_REGION", "eu-west-1"),
            ("AWS_CONFIG_FILE", "/dev/null"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ])
        .output()
        .await
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

/// Runs any statement, and gives its rows.
pub async fn trino(catalog: &str, database: &str, sql: &str) -> Vec<Value> {
    trino_with_session(catalog, database, "", sql).await
}

/// As [`trino`], with session properties as `NAME=VALUE,…`.
pub async fn trino_with_session(
    catalog: &str,
    database: &str,
    session: &str,
    sql: &str,
) -> Vec<Value> {
    let client = client();
    let mut rows = Vec::new();
    let mut request = client
        .post(format!("{}/v1/statement", trino_url()))
        .header("X-Trino-Session", session)
        .header("X-Trino-Catalog", catalog)
        .header("X-Trino-Schema", database)
        .body(sql.to_owned());
    loop {
        let reply: Value =
            serde_json::from_str(&text(request.header("X-Trino-User", "test")).await).unwrap();
        assert!(
            reply["error"].is_null(),
            "{sql}: {}",
            reply["error"]["message"]
        );
        rows.extend(reply["data"].as_array().into_iter().flatten().cloned());
        match reply["nextUri"].as_str() {
            Some(next) => request = client.get(next),
            None => return rows,
        }
    }
}
