//! How events travel: credentials, retries, refusals and outages.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use athena_agent_destinations::openlineage::{Settings, SettingsError};
use athena_agent_engine::delivery::Destination;
use athena_agent_engine::error_chain;
use athena_agent_sandbox::{Consumer, ConsumerFault};
use wiremock::matchers::any;
use wiremock::{Mock, MockServer, ResponseTemplate};

use crate::events::{add_insert, destination, query_id, settings};
use crate::rig::Rig;

fn three_writes() -> Rig {
    let rig = Rig::new();
    for (id, minutes_ago) in [("a", 3), ("b", 2), ("c", 1)] {
        add_insert(&rig, id, "mart.revenue", minutes_ago);
    }
    rig
}

fn ids(consumer: &Consumer) -> String {
    consumer.events().iter().filter_map(query_id).collect()
}

fn without_retries(mut settings: Settings) -> Settings {
    settings.retry_time = Duration::ZERO;
    settings
}

#[tokio::test]
async fn transient_faults_are_tried_again_with_the_key() {
    let consumer = Consumer::start().await.unwrap();
    let mut faults = vec![
        ConsumerFault::Status(503),
        ConsumerFault::RetryAfter("0".to_owned()),
    ];
    consumer.on_call(move |call| match call.authorization.as_deref() {
        Some("Bearer key") => faults.pop(),
        _ => Some(ConsumerFault::Status(401)),
    });
    let mut settings = settings(&consumer);
    settings.api_key = Some("key\r\n".into());
    let graph = destination(&settings);
    three_writes().deliver(&graph).await.unwrap();
    assert_eq!(ids(&consumer), "abc");
    let bytes: usize = consumer
        .events()
        .iter()
        .map(|event| event.to_string().len())
        .sum();
    assert_eq!(graph.bytes_sent(), bytes as u64);
}

#[tokio::test]
async fn a_long_retry_after_also_holds_back_the_next_delivery() {
    let consumer = Consumer::start().await.unwrap();
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = calls.clone();
    consumer.on_call(move |_| {
        counted.fetch_add(1, Ordering::Relaxed);
        Some(ConsumerFault::RetryAfter("600".to_owned()))
    });
    let graph = destination(&settings(&consumer));
    let mut rig = three_writes();
    for _ in 0..2 {
        let error = rig.deliver(&graph).await.unwrap_err();
        assert!(error.to_string().contains("asked for a pause"), "{error}");
    }
    assert_eq!(calls.load(Ordering::Relaxed), 1);
}

#[tokio::test]
async fn a_refused_event_blocks_no_other_and_is_tried_again_later() {
    for status in [400, 413, 422, 500] {
        let consumer = Consumer::start().await.unwrap();
        consumer.on_call(move |call| {
            (query_id(&call.event) == Some("b")).then_some(ConsumerFault::Status(status))
        });
        let graph = destination(&without_retries(settings(&consumer)));
        let mut rig = three_writes();
        assert_eq!(rig.deliver(&graph).await.unwrap().refused, 1);
        assert_eq!(ids(&consumer), "ac");
        assert_eq!(rig.counters.counts().rejected, 1);

        consumer.on_call(|_| None);
        assert_eq!(rig.deliver(&graph).await.unwrap().refused, 0);
        assert_eq!(ids(&consumer), "acb");
    }
}

#[tokio::test]
async fn a_first_event_that_always_gets_500_blocks_no_other_even_after_a_restart() {
    let consumer = Consumer::start().await.unwrap();
    consumer
        .on_call(|call| (query_id(&call.event) == Some("a")).then_some(ConsumerFault::Status(500)));
    let restarted = || destination(&without_retries(settings(&consumer)));
    let mut rig = three_writes();
    assert_eq!(rig.deliver(&restarted()).await.unwrap().refused, 1);
    assert_eq!(ids(&consumer), "bc");

    add_insert(&rig, "d", "mart.revenue", 0);
    assert_eq!(rig.deliver(&restarted()).await.unwrap().refused, 1);
    assert_eq!(ids(&consumer), "bcd");
}

#[tokio::test]
async fn other_faults_fail_the_delivery_with_the_fix_and_lose_nothing() {
    for (status, fix) in [
        (401, "`api_key`"),
        (403, "`api_key`"),
        (404, "`endpoint`"),
        (500, "log"),
        (503, "healthy"),
    ] {
        let consumer = Consumer::start().await.unwrap();
        consumer.on_call(move |_| Some(ConsumerFault::Status(status)));
        let graph = destination(&without_retries(settings(&consumer)));
        let mut rig = three_writes();
        let error = rig.deliver(&graph).await.unwrap_err().to_string();
        assert!(
            error.contains(&format!("answered {status}")) && error.contains(fix),
            "{error}"
        );

        consumer.on_call(|_| None);
        rig.deliver(&graph).await.unwrap();
        assert_eq!(ids(&consumer), "abc");
    }
}

#[tokio::test]
async fn no_part_of_a_url_reaches_an_error_or_the_checkpoint() {
    let server = MockServer::start().await;
    let echo = ResponseTemplate::new(400).set_body_string("hush");
    Mock::given(any()).respond_with(echo).mount(&server).await;
    // This server speaks no TLS, so that the second URL fails in the client.
    for scheme in ["http", "https"] {
        let url = format!("{scheme}://user:hush@{}/hush?token=hush", server.address());
        let graph = destination(&without_retries(Settings::new(url.parse().unwrap())));
        let mut rig = three_writes();
        let outcome = rig
            .deliver(&graph)
            .await
            .map_err(|error| format!("{} {error:?}", error_chain(&error)));
        assert_eq!(outcome.is_err(), scheme == "https");
        let shown = format!(
            "{outcome:?} {:?} {}",
            graph.info(),
            rig.checkpoint_json().await
        );
        assert!(!shown.contains("hush"), "{shown}");
    }
    let request = &server.received_requests().await.unwrap()[0];
    assert_eq!(request.url.path(), "/hush/api/v1/lineage");
    assert_eq!(request.url.query(), Some("token=hush"));
    assert_eq!(request.headers["authorization"], "Basic dXNlcjpodXNo");
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let consumer = Consumer::start().await.unwrap();
    let server = MockServer::start().await;
    let redirect =
        ResponseTemplate::new(307).insert_header("location", consumer.url() + "/api/v1/lineage");
    Mock::given(any())
        .respond_with(redirect)
        .mount(&server)
        .await;
    let graph = destination(&Settings::new(server.uri().parse().unwrap()));
    let error = three_writes().deliver(&graph).await.unwrap_err();
    assert!(
        error.to_string().contains("redirects are not followed"),
        "{error}"
    );
    assert_eq!(ids(&consumer), "");
}

#[tokio::test]
async fn check_posts_nothing_and_reports_a_refused_key() {
    for (status, is_ok) in [(405, true), (400, true), (401, false), (503, false)] {
        let server = MockServer::start().await;
        Mock::given(any())
            .respond_with(ResponseTemplate::new(status))
            .mount(&server)
            .await;
        let graph = destination(&Settings::new(server.uri().parse().unwrap()));
        assert_eq!(graph.check().await.is_ok(), is_ok, "{status}");
        let requests = server.received_requests().await.unwrap();
        assert_eq!(
            requests
                .iter()
                .map(|request| request.method.as_str())
                .collect::<Vec<_>>(),
            ["GET"]
        );
    }
}

#[test]
fn credentials_need_tls_or_loopback() {
    let validate = |url: &str, key: Option<&str>| {
        let mut settings = Settings::new(url.parse().unwrap());
        settings.api_key = key.map(Into::into);
        settings.validate().err()
    };
    assert_eq!(validate("http://marquez.example:5000", None), None);
    assert_eq!(validate("https://marquez.example", Some("key")), None);
    assert_eq!(validate("http://[::1]:5000", Some("key")), None);
    assert_eq!(
        validate("http://marquez.example", Some("key")),
        Some(SettingsError::PlainHttp)
    );
    assert_eq!(
        validate("http://a:b@marquez.example", None),
        Some(SettingsError::PlainHttp)
    );
    assert_eq!(
        validate("http://marquez.example?token=b", None),
        Some(SettingsError::PlainHttp)
    );
    assert_eq!(
        validate("https://a:b@marquez.example", Some("key")),
        Some(SettingsError::TwoCredentials)
    );
    assert_eq!(
        validate("https://marquez.example", Some("a\nb")),
        Some(SettingsError::ApiKey)
    );
    assert_eq!(
        validate("kafka://broker.example", None),
        Some(SettingsError::Scheme)
    );
}

#[test]
fn an_address_changes_with_the_place_and_not_with_its_spelling_or_secret() {
    let address = |url: &str| Settings::new(url.parse().unwrap()).address();
    for same in [
        "https://M.example:443/",
        "https://a:b@m.example?token=c",
        "https://m.example/api/v1/lineage",
    ] {
        assert_eq!(address(same), "https://m.example");
    }
    assert_ne!(
        address("https://m.example/one"),
        address("https://m.example/two")
    );
}
