use athena_agent_sandbox::{Aws, Lake};
use reqwest::Method;

use crate::{elements, signed};

#[tokio::test]
async fn listings_roll_up_folders_and_resume_after_them() {
    let mut lake = Lake::empty();
    for path in ["b/t/a/1", "b/t/a/2", "b/t/b", "b/t/c/1", "b/t2/x", "c/t/z"] {
        lake.put_data_file(&format!("s3://{path}"), 1, chrono::Utc::now());
    }
    let aws = Aws::start(lake).await.unwrap();
    for (query, expected) in [
        ("delimiter=/", ["t/a/", "t/b", "t/c/"]),
        ("start-after=t/a/1", ["t/a/2", "t/b", "t/c/1"]),
    ] {
        let mut found = Vec::new();
        let mut resume = Some(String::new());
        while let Some(token) = resume {
            let path = format!("/b/?list-type=2&prefix=t/&max-keys=1&{query}{token}");
            let reply = signed(&aws, "key", "s3", Method::GET, &path)
                .send()
                .await
                .unwrap();
            let xml = reply.text().await.unwrap();
            let names = [&elements(&xml, "Key")[..], &elements(&xml, "Prefix")[1..]].concat();
            found.extend(names.into_iter().map(String::from));
            let token = elements(&xml, "NextContinuationToken").pop();
            resume = token.map(|token| format!("&continuation-token={token}"));
        }
        assert_eq!(found, expected);
    }
    let get = async |path| {
        signed(&aws, "key", "s3", Method::GET, path)
            .send()
            .await
            .unwrap()
    };
    assert_eq!(get("/b/t/b").await.status(), 403);
    assert_eq!(get("/b/none").await.status(), 404);
    aws.lake().set_bucket_region("b", "us-east-2");
    assert_eq!(
        get("/b/t/b").await.headers()["x-amz-bucket-region"],
        "us-east-2"
    );
}

#[tokio::test]
async fn a_conditional_write_loses_to_an_earlier_one() {
    let aws = Aws::start(Lake::empty()).await.unwrap();
    let object = |method| signed(&aws, "key", "s3", method, "/b/a%20key?x-id=Any");
    let put = async |condition: &str, value: &str, body: &'static str| {
        object(Method::PUT)
            .header(condition, value)
            .body(body)
            .send()
            .await
            .unwrap()
    };
    let first = put("if-none-match", "*", "one").await;
    let etag = first.headers()["etag"].to_str().unwrap();
    assert_eq!(put("if-none-match", "*", "two").await.status(), 412);
    assert_eq!(put("if-match", etag, "two").await.status(), 200);
    assert_eq!(put("if-match", etag, "three").await.status(), 412);
    put(
        "x-amz-decoded-content-length",
        "4",
        "4\r\nfour\r\n0\r\nx-amz-checksum-crc32:AA\r\n\r\n",
    )
    .await;
    let tail = object(Method::GET)
        .header("range", "bytes=-3")
        .send()
        .await
        .unwrap();
    assert_eq!(tail.text().await.unwrap(), "our");
    object(Method::DELETE).send().await.unwrap();
    assert_eq!(aws.lake().object("s3://b/a key"), None);
}
