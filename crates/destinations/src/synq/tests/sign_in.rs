//! Tokens, secrets and odd token endpoints.

use serde_json::json;
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::any};

use super::*;

/// A destination whose token endpoint gives `response`.
async fn signing_in_with(response: ResponseTemplate) -> (Synq, MockServer) {
    let server = MockServer::start().await;
    Mock::given(any())
        .respond_with(response)
        .mount(&server)
        .await;
    let synq = direct(Settings {
        endpoint: server.uri().parse().unwrap(),
        oauth_url: None,
        ..settings(&Backend::start().await.unwrap())
    });
    (synq, server)
}

#[tokio::test]
async fn a_revoked_token_is_replaced_once_for_all_calls() {
    let rig = Rig::start().await;
    rig.send_queries(1).await.unwrap();
    rig.backend.revoke_tokens();
    let checks = (0..8).map(|_| rig.synq.check_backend());
    futures::future::try_join_all(checks).await.unwrap();
    assert_eq!(rig.backend.received().sign_ins, 2);

    rig.refuse(Code::Unauthenticated, "");
    assert!(!rig.synq.check_backend().await.unwrap_err().is_transient());
    assert_eq!(rig.backend.received().sign_ins, 3);
}

#[tokio::test]
async fn a_token_is_renewed_before_it_expires() {
    for (expires_in, sign_ins) in [
        (json!(0), 2),
        (json!("0"), 2),
        (json!(u64::MAX), 1),
        (json!(null), 1),
    ] {
        let grant = json!({"access_token": "t", "expires_in": expires_in});
        let (synq, server) = signing_in_with(ResponseTemplate::new(200).set_body_json(grant)).await;
        let sign_in = &synq.transport.backend().unwrap().sign_in;
        assert!(sign_in.session().await.is_ok() && sign_in.session().await.is_ok());
        assert_eq!(server.received_requests().await.unwrap().len(), sign_ins);
    }
}

#[tokio::test]
async fn a_rotated_secret_file_is_picked_up() {
    let backend = Backend::start().await.unwrap();
    let path = std::env::temp_dir().join(uuid::Uuid::new_v4().to_string());
    let synq = direct(Settings {
        client_secret: ClientSecret::File(path.clone()),
        ..settings(&backend)
    });
    for secret in ["first", " s&cond=#"] {
        std::fs::write(&path, format!("{secret}\r\n")).unwrap();
        backend.set_client_secret(secret);
        backend.revoke_tokens();
        synq.check_backend().await.unwrap();
    }
    std::fs::remove_file(path).unwrap();
    let error = synq.check_sign_in().await.unwrap_err();
    assert!(error.to_string().contains("synq.client_secret_file"));
}

#[tokio::test]
async fn a_failed_sign_in_names_the_setting_and_is_not_repeated() {
    let echo = |status| ResponseTemplate::new(status).set_body_string(Backend::CLIENT_SECRET);
    let token =
        |token: String| ResponseTemplate::new(200).set_body_json(json!({"access_token": token}));
    for (response, setting) in [
        (echo(401), "`synq.client_secret`"),
        (echo(404), "`synq.oauth_url`"),
        (echo(200), "`synq.oauth_url`"),
        (
            echo(307).insert_header("location", "/elsewhere"),
            "`synq.oauth_url`",
        ),
        (token("a\nb".into()), "`synq.oauth_url`"),
        (token("x".repeat(2 << 20)), "`synq.oauth_url`"),
    ] {
        let (synq, server) = signing_in_with(response).await;
        let error = error_chain(&synq.transport.state_at(Utc::now()).await.unwrap_err());
        assert!(
            error.contains(setting) && !error.contains(Backend::CLIENT_SECRET),
            "{error}"
        );
        assert_eq!(server.received_requests().await.unwrap().len(), 1);
    }
}

#[tokio::test]
async fn a_token_endpoint_that_is_down_is_tried_again() {
    let grant = ResponseTemplate::new(200).set_body_json(json!({"access_token": "t"}));
    let (synq, server) = signing_in_with(grant).await;
    let outage = Mock::given(any()).respond_with(ResponseTemplate::new(503));
    outage
        .up_to_n_times(2)
        .with_priority(1)
        .mount(&server)
        .await;
    assert!(synq.check_sign_in().await.unwrap_err().is_transient());
    synq.transport.state_at(Utc::now()).await.unwrap();
    assert_eq!(server.received_requests().await.unwrap().len(), 3);
}

#[tokio::test]
async fn the_checks_read_the_clock_and_send_no_record() {
    let rig = Rig::start().await;
    rig.backend.set_clock_offset(TimeDelta::days(-2));
    let clock = rig.synq.check_sign_in().await.unwrap().unwrap();
    assert_eq!((Utc::now() - clock + TimeDelta::hours(1)).num_days(), 2);
    rig.synq.check_backend().await.unwrap();
    assert_eq!(rig.backend.received().records.values().sum::<usize>(), 0);

    rig.fail_next([Code::NotFound, Code::Unavailable].map(BackendFault::Refuse));
    rig.synq.check_backend().await.unwrap();
    rig.synq.check_backend().await.unwrap_err();
}
