//! Endpoints, TLS and proxies.

use std::sync::Arc;

use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::synq::{Endpoint, SettingsError};

/// A backend under a private CA, and that CA.
async fn private_backend() -> (Backend, Option<Vec<u8>>) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let server = CertificateParams::new(["localhost".to_owned()]).unwrap();
    let certificate = server.signed_by(&key, &authority).unwrap();
    let backend = Backend::start_tls(certificate.pem(), key.serialize_pem()).await;
    (backend.unwrap(), Some(authority.pem().into_bytes()))
}

/// A CONNECT proxy that leads only to `backend`. Returns its URL and the requests that it has seen.
async fn proxy_to(backend: &Backend) -> (String, Arc<Mutex<Vec<String>>>) {
    let port = url::Url::parse(&backend.url()).unwrap().port().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://user:pass@{}", listener.local_addr().unwrap());
    let seen = Arc::new(Mutex::new(Vec::new()));
    let requests = seen.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let mut client = BufReader::new(client);
            let mut head = String::new();
            while client.read_line(&mut head).await.unwrap() > "\r\n".len() {}
            requests.lock().push(head);
            let mut server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            tokio::spawn(async move { copy_bidirectional(&mut client, &mut server).await });
        }
    });
    (url, seen)
}

/// Settings that are only read, never connected to.
fn unconnected(endpoint: &str) -> Settings {
    Settings {
        client_id: "id".into(),
        client_secret: ClientSecret::Value("hunter2".into()),
        endpoint: endpoint.parse().unwrap(),
        ingest_endpoint: None,
        oauth_url: None,
        ca_pem: None,
        allow_plain_http: false,
    }
}

fn refusal(settings: Settings) -> Option<SettingsError> {
    Synq::with(settings, &no_proxy(), Timing::default()).err()
}

#[test]
fn endpoints_use_tls_unless_they_say_otherwise() {
    assert_eq!(Endpoint::default().to_string(), "developer.synq.io:443");
    for (written, shown, token_url) in [
        ("a.test", "a.test:443", "https://a.test/oauth2/token"),
        ("A.test:8443", "a.test:8443", "https://a.test/oauth2/token"),
        (
            "https://a.test/",
            "a.test:443",
            "https://a.test/oauth2/token",
        ),
        (
            "http://[::1]:81",
            "http://[::1]:81",
            "http://[::1]:81/oauth2/token",
        ),
    ] {
        let settings = unconnected(written);
        assert_eq!(settings.endpoint.to_string(), shown);
        assert_eq!(settings.endpoint, shown.parse().unwrap());
        assert_eq!(settings.token_url().as_str(), token_url);
        assert!(!format!("{settings:?}").contains("hunter2"));
    }
    for written in [
        "",
        "ftp://a.test",
        "a.test:port",
        "a.test/path",
        "me:pw@a.test",
        "a.test?x",
    ] {
        assert!(written.parse::<Endpoint>().is_err(), "{written}");
    }
}

#[test]
fn credentials_go_over_plain_http_only_to_loopback_or_by_choice() {
    let local = || unconnected("http://localhost:1");
    let mut plain = [unconnected("http://localhost.test"), local(), local()];
    plain[1].ingest_endpoint = "http://a.test".parse().ok();
    plain[2].oauth_url = "http://127.0.0.1@a.test/token".parse().ok();
    for (mut settings, name) in plain
        .into_iter()
        .zip(["endpoint", "ingest_endpoint", "oauth_url"])
    {
        let error = refusal(settings.clone()).unwrap().to_string();
        assert!(error.contains(&format!("`synq.{name}`")), "{error}");
        settings.allow_plain_http = true;
        assert!(refusal(settings).is_none());
    }
    assert!(refusal(local()).is_none());
}

#[test]
fn a_bad_ca_is_refused() {
    let not_der = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    for endpoint in ["localhost:1", "http://localhost:1"] {
        for pem in ["", "text", not_der] {
            let mut settings = unconnected(endpoint);
            settings.ca_pem = Some(pem.into());
            assert!(matches!(refusal(settings), Some(SettingsError::Ca)));
        }
    }
}

#[tokio::test]
async fn a_private_ca_is_trusted_only_when_it_is_given() {
    let (backend, ca_pem) = private_backend().await;
    let (_, other_ca) = private_backend().await;
    let trusting = |ca_pem| {
        direct(Settings {
            ca_pem,
            ..settings(&backend)
        })
    };
    let error = trusting(other_ca).check_backend().await.unwrap_err();
    assert!(error.to_string().contains("synq.ca_file"), "{error}");
    trusting(ca_pem).check_backend().await.unwrap();
    assert_eq!(backend.received().query_logs.len(), 1);
}

#[tokio::test]
async fn tls_goes_through_the_proxy_unless_the_host_is_exempt() {
    let (backend, ca_pem) = private_backend().await;
    let (proxy, seen) = proxy_to(&backend).await;
    let settings = Settings {
        ca_pem,
        ..settings(&backend)
    };
    let through = |settings: &Settings, exempt: &str| {
        let proxies = Matcher::builder()
            .all(proxy.clone())
            .no(exempt)
            .build_lossy();
        Synq::with(settings.clone(), &proxies, Timing::default()).unwrap()
    };
    through(&settings, "localhost")
        .check_backend()
        .await
        .unwrap();
    assert!(seen.lock().is_empty());
    // One tunnel for the sign-in, and one for the call.
    through(&settings, "").check_backend().await.unwrap();
    assert_eq!(backend.received().sign_ins, 2);
    let connect = format!("CONNECT {} ", settings.endpoint);
    let is_right =
        |head: &String| head.starts_with(&connect) && head.contains("Basic dXNlcjpwYXNz");
    assert_eq!(seen.lock().iter().filter(|head| is_right(head)).count(), 2);
}

#[tokio::test]
async fn plain_http_never_goes_through_the_proxy() {
    let backend = Backend::start().await.unwrap();
    let (proxy, seen) = proxy_to(&backend).await;
    let proxies = Matcher::builder().all(proxy).build_lossy();
    let synq = Synq::with(settings(&backend), &proxies, Timing::default()).unwrap();
    synq.check_backend().await.unwrap();
    assert!(seen.lock().is_empty());
}
