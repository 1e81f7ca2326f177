//! Prepared statements.

use athena_agent_model::Time;
use athena_agent_sandbox::{Aws, AwsFault, Lake};

use crate::scraper;

#[tokio::test]
async fn a_statement_is_found_only_in_its_workgroup_and_a_denial_does_not_name_it() {
    let at = Time::from_timestamp_millis(1_760_000_000_250).unwrap();
    let mut lake = Lake::empty();
    lake.put_prepared_statement("etl", "zq", "SELECT ?", at);
    let aws = Aws::start(lake).await.unwrap();
    let history = scraper(&aws).await.history().await.unwrap();

    let found = history
        .prepared_statement("etl", "zq")
        .await
        .unwrap()
        .unwrap();
    assert_eq!((found.sql.as_str(), found.modified_at), ("SELECT ?", at));
    assert!(
        history
            .prepared_statement("primary", "zq")
            .await
            .unwrap()
            .is_none()
    );

    aws.on_call(|_| Some(AwsFault::Denied));
    let error = history
        .prepared_statement("etl", "zq")
        .await
        .err()
        .unwrap()
        .to_string();
    assert!(
        error.contains("grant `athena:GetPreparedStatement`") && !error.contains("zq"),
        "{error}"
    );
}
