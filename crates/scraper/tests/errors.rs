//! What each of AWS's answers means to the library, through the real SDK over HTTP.

use athena_agent_scraper::{Catalog, Error, ErrorKind, Operation, Scraper, Settings, Shared};
use serde_json::json;
use wiremock::matchers::method;
use wiremock::{Mock, MockServer, ResponseTemplate};

/// Lists databases from a Glue that gives `answers` in turn. Also gives the calls and throttles counted.
async fn list(answers: Vec<ResponseTemplate>) -> (Result<usize, Error>, u64, u64) {
    let glue = MockServer::start().await;
    for answer in answers {
        Mock::given(method("POST"))
            .respond_with(answer)
            .up_to_n_times(1)
            .mount(&glue)
            .await;
    }
    let shared = Shared::default();
    let settings = Settings::for_simulator(glue.uri());
    let catalog = Catalog {
        name: "AwsDataCatalog".into(),
        glue_id: Some("123456789012".into()),
    };
    let listed = Scraper::new(settings, shared.clone())
        .await
        .databases(&catalog)
        .await;
    let count = |counts: std::collections::BTreeMap<Operation, u64>| counts.values().sum();
    (
        listed.map(|databases| databases.len()),
        count(shared.meter.calls()),
        count(shared.meter.throttles()),
    )
}

fn failure(status: u16, code: &str, message: &str) -> ResponseTemplate {
    ResponseTemplate::new(status).set_body_json(json!({"__type": code, "Message": message}))
}

fn page(database: &str, token: Option<&str>) -> ResponseTemplate {
    ResponseTemplate::new(200)
        .set_body_json(json!({"DatabaseList": [{"Name": database}], "NextToken": token}))
}

#[tokio::test]
async fn transient_faults_are_tried_again() {
    let answers = vec![
        failure(400, "ThrottlingException", ""),
        failure(400, "OperationTimeoutException", ""),
        ResponseTemplate::new(200).set_body_string(r#"{"DatabaseList": [{"Na"#),
        page("a", Some("1")),
        failure(400, "FederationSourceException", "Rate exceeded"),
        ResponseTemplate::new(502).set_body_string("<html>"),
        page("b", Some("")),
    ];
    let (listed, calls, throttles) = list(answers).await;
    assert_eq!((listed.unwrap(), calls, throttles), (2, 7, 2));
}

#[tokio::test]
async fn lasting_faults_are_told_apart_at_once() {
    for (code, message, kind, fix) in [
        (
            "AccessDeniedException",
            "no",
            ErrorKind::Denied,
            "grant `glue:GetDatabases`",
        ),
        (
            "AccessDeniedException",
            "Insufficient Lake Formation permission(s)",
            ErrorKind::Denied,
            "DESCRIBE",
        ),
        (
            "EntityNotFoundException",
            "gone",
            ErrorKind::NotFound,
            "gone",
        ),
        (
            "UnrecognizedClientException",
            "",
            ErrorKind::Credentials,
            "access keys",
        ),
        ("InvalidInputException", "odd", ErrorKind::Invalid, "odd"),
    ] {
        let (listed, calls, _) = list(vec![failure(400, code, message)]).await;
        let error = listed.unwrap_err();
        assert_eq!((error.kind(), calls), (kind, 1));
        assert!(
            error.to_string().starts_with("catalog AwsDataCatalog: ")
                && error.to_string().contains(fix),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_list_that_never_moves_on_is_an_error_and_not_its_end() {
    let (listed, ..) = list(vec![page("a", Some("same")); 9]).await;
    assert!(listed.unwrap_err().kind().is_transient());
}

fn federation_failure(inner_code: &str) -> ResponseTemplate {
    let body =
        json!({"__type": "FederationSourceException", "FederationSourceErrorCode": inner_code});
    ResponseTemplate::new(400).set_body_json(body)
}

#[tokio::test]
async fn a_federated_source_that_is_broken_is_not_tried_again() {
    for (answer, kind) in [
        (
            federation_failure("EntityNotFoundException"),
            ErrorKind::NotFound,
        ),
        (
            federation_failure("AccessDeniedException"),
            ErrorKind::Denied,
        ),
        (
            federation_failure("InvalidCredentialsException"),
            ErrorKind::Invalid,
        ),
        (federation_failure("SomeNewException"), ErrorKind::Invalid),
        (
            failure(400, "FederationSourceException", "odd"),
            ErrorKind::Invalid,
        ),
        (
            failure(400, "MetadataException", "Failed to invoke lambda function"),
            ErrorKind::Invalid,
        ),
    ] {
        let (listed, calls, _) = list(vec![answer]).await;
        assert_eq!((listed.unwrap_err().kind(), calls), (kind, 1));
    }
}

#[tokio::test]
async fn a_federated_source_that_says_its_fault_will_pass_is_tried_again() {
    let answers = vec![
        federation_failure("ThrottlingException"),
        federation_failure("OperationTimeoutException"),
        failure(400, "FederationSourceRetryableException", ""),
        failure(400, "MetadataException", "Task timed out after 900 seconds"),
        page("a", None),
    ];
    let (listed, calls, throttles) = list(answers).await;
    assert_eq!((listed.unwrap(), calls, throttles), (1, 5, 1));
}

#[tokio::test]
async fn the_source_of_an_error_names_the_request_and_quotes_nothing() {
    let answer =
        failure(400, "InvalidInputException", "odd").insert_header("x-amzn-requestid", "r-1");
    let error = list(vec![answer]).await.0.unwrap_err();
    let source = std::error::Error::source(&error).unwrap();
    assert_eq!(source.to_string(), "AWS answered request r-1 with HTTP 400");
}
