//! How AWS is reached: each source of credentials, their renewal, proxies and private CAs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use athena_agent_sandbox::{AwsFault, Backend, Call, Lake};
use parking_lot::Mutex;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::rig::{Rig, eventually};

const ROLE: &str = "arn:aws:iam::123456789012:role/reader";

fn record_calls(rig: &Rig) -> Arc<Mutex<Vec<Call>>> {
    let calls = Arc::<Mutex<Vec<Call>>>::default();
    let recorded = calls.clone();
    rig.aws.on_call(move |call| {
        recorded.lock().push(call.clone());
        None
    });
    calls
}

fn keys_used_for_glue(calls: &Mutex<Vec<Call>>) -> BTreeSet<String> {
    calls
        .lock()
        .iter()
        .filter(|call| call.service == "glue")
        .map(|call| call.access_key.clone())
        .collect()
}

async fn rig_without_keys(variables: &[(&str, &str)]) -> Rig {
    let mut rig = Rig::new(Lake::generated(1, 1)).await;
    rig.env.retain(|name, _| !name.contains("ACCESS_KEY"));
    std::fs::write(rig.path("token"), "from-the-platform").unwrap();
    let expand = |value: &str| {
        value
            .replace("{url}", &rig.aws.container_credentials_url())
            .replace("{file}", &rig.path("token").to_string_lossy())
    };
    let variables: Vec<_> = variables
        .iter()
        .map(|(name, value)| (name.to_string(), expand(value)))
        .collect();
    rig.env.extend(variables);
    rig
}

/// With credentials that last two seconds, the daemon must come to use a third set.
async fn renews(mut rig: Rig) -> Vec<Call> {
    rig.aws.set_credential_lifetime(Duration::from_secs(2));
    rig.connection()["schedule"]["catalog"] = json!("200ms");
    let calls = record_calls(&rig);
    let agent = rig.spawn(&["run", "--only", "catalog"]);
    eventually(|| keys_used_for_glue(&calls).len() >= 3).await;
    assert!(
        keys_used_for_glue(&calls)
            .iter()
            .all(|key| key.starts_with("ASIA"))
    );
    agent
        .until_logged(
            "cycle finished",
            agent.log().matches("cycle finished").count() + 1,
        )
        .await;
    calls.lock().clone()
}

#[tokio::test]
async fn keys_or_a_profile_in_the_config_win_over_the_environments() {
    let mut rig = Rig::new(Lake::generated(1, 1)).await;
    std::fs::create_dir(rig.path(".aws")).unwrap();
    std::fs::write(
        rig.path(".aws/credentials"),
        "[reader]\naws_access_key_id=of-profile\naws_secret_access_key=x\n",
    )
    .unwrap();
    for (athena, key) in [
        (
            json!({"region": "eu-west-1", "aws_profile": "reader"}),
            "of-profile",
        ),
        (
            json!({"region": "eu-west-1", "access_key_id": "static", "secret_access_key": "x"}),
            "static",
        ),
    ] {
        rig.connection()["athena"] = athena;
        let calls = record_calls(&rig);
        rig.once("catalog").await.exits(0);
        assert_eq!(keys_used_for_glue(&calls), BTreeSet::from([key.to_owned()]));
    }
}

#[tokio::test]
async fn an_assumed_role_is_renewed_with_its_external_id() {
    let mut rig = Rig::new(Lake::generated(1, 1)).await;
    rig.connection()["athena"] =
        json!({"region": "eu-west-1", "role_arn": ROLE, "external_id": "0042"});
    let assumed: Vec<_> = renews(rig)
        .await
        .into_iter()
        .filter(|call| call.operation == "AssumeRole")
        .collect();
    assert!(
        assumed.len() >= 3
            && assumed
                .iter()
                .all(|call| call.request["ExternalId"] == "0042")
    );
}

#[tokio::test]
async fn ecs_and_pod_identity_credentials_are_renewed() {
    let variables = [
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "{url}"),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "{file}"),
    ];
    assert!(
        renews(rig_without_keys(&variables).await)
            .await
            .iter()
            .any(|call| call.service == "container")
    );
}

#[tokio::test]
async fn irsa_credentials_are_renewed() {
    let variables = [
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "{file}"),
        ("AWS_ROLE_ARN", ROLE),
    ];
    let calls = renews(rig_without_keys(&variables).await).await;
    assert!(
        calls
            .iter()
            .any(|call| call.request["WebIdentityToken"] == "from-the-platform")
    );
}

#[tokio::test]
async fn missing_credentials_and_a_denied_role_fail_with_the_fix() {
    rig_without_keys(&[])
        .await
        .once("catalog")
        .await
        .exits(1)
        .says("no AWS credentials");
    let mut rig = Rig::new(Lake::empty()).await;
    rig.connection()["athena"]["role_arn"] = json!(ROLE);
    rig.aws
        .on_call(|call| (call.operation == "AssumeRole").then_some(AwsFault::Denied));
    rig.once("catalog")
        .await
        .exits(1)
        .says("let it trust the agent");
    assert_eq!(rig.aws.count("AssumeRole"), 1);
}

/// A CONNECT proxy to loopback ports, which notes what was asked for.
async fn proxy() -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let asked = Arc::<Mutex<Vec<String>>>::default();
    let noted = asked.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let mut client = BufReader::new(client);
            let mut head = String::new();
            while client.read_line(&mut head).await.unwrap_or(0) > 2 {}
            let target = head.split(' ').nth(1).unwrap().to_owned();
            let port: u16 = target.rsplit(':').next().unwrap().parse().unwrap();
            noted.lock().push(target);
            let mut server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut client, &mut server).await },
            );
        }
    });
    (url, asked)
}

#[tokio::test]
async fn aws_sign_in_and_grpc_all_use_the_proxy_and_the_private_ca() {
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let certificate = identity.cert.pem();
    let key = identity.signing_key.serialize_pem();
    let backend = Backend::start_tls(&certificate, &key).await.unwrap();
    let mut rig = Rig::with_backend(Lake::generated(1, 1), backend).await;
    let aws_port = rig.aws.serve_tls(&certificate, &key).await.unwrap();
    std::fs::write(rig.path("ca.pem"), certificate).unwrap();
    rig.env.insert(
        "AWS_ENDPOINT_URL".to_owned(),
        format!("https://localhost:{aws_port}"),
    );
    rig.connection()["schedule"]["deadline"] = json!("1s");
    rig.once("catalog").await.exits(1);
    assert!(
        rig.aws.calls().is_empty(),
        "the certificate is not trusted yet"
    );

    rig.connection()["schedule"] = json!({});
    rig.config["synq"]["ca_file"] = json!("ca.pem");
    let (proxy, asked) = proxy().await;
    rig.env.insert("HTTPS_PROXY".to_owned(), proxy);
    rig.once("catalog").await.exits(0);
    assert_eq!(
        BTreeSet::from_iter(asked.lock().clone()).len(),
        2,
        "{asked:?}"
    );
    assert!(
        asked
            .lock()
            .iter()
            .filter(|target| !target.ends_with(&format!(":{aws_port}")))
            .count()
            >= 2,
        "{asked:?}"
    );

    asked.lock().clear();
    rig.env
        .insert("NO_PROXY".to_owned(), "localhost".to_owned());
    rig.once("catalog").await.exits(0);
    assert_eq!(*asked.lock(), [""; 0]);
}
