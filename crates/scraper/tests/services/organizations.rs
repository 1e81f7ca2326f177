//! An organization's accounts, and reading each through its role.

use athena_agent_sandbox::{Aws, AwsFault, Lake, Member};
use athena_agent_scraper::{Account, ErrorKind, Scraper, Shared};
use serde_json::json;

use crate::{scraper, settings};

/// Adds the account `member-N`, which has one database, `db_N`.
fn add_member(aws: &Aws, number: u32) -> Member {
    let mut lake = Lake::empty();
    lake.account_id = format!("{number:012}");
    lake.put_database(json!({"Name": format!("db_{number}")}));
    aws.add_member(&format!("member-{number}"), lake)
}

async fn scraper_of(aws: &Aws, number: u32, external_id: Option<&str>) -> Scraper {
    let mut settings = settings(aws);
    settings.access.role_arn = Some(format!("arn:aws:iam::{number:012}:role/athena-agent"));
    settings.access.external_id = external_id.map(Into::into);
    Scraper::new(settings, Shared::default()).await
}

#[tokio::test]
async fn active_accounts_are_listed_through_empty_repeated_and_throttled_pages() {
    let aws = Aws::start(Lake::empty()).await.unwrap();
    let members: Vec<_> = (1..=45).map(|number| add_member(&aws, number)).collect();
    members[0].set_state("SUSPENDED");
    members[44].set_state("PENDING_CLOSURE");
    let mut faults = [
        AwsFault::EmptyPage,
        AwsFault::Throttle,
        AwsFault::RepeatedPage,
    ]
    .into_iter();
    aws.on_call(move |_| faults.next());

    let members = (2..=44).map(|number| Account {
        id: format!("{number:012}"),
        name: format!("member-{number}"),
    });
    let management = Account {
        id: "123456789012".into(),
        name: "management".into(),
    };
    assert_eq!(
        scraper(&aws).await.organization_accounts().await.unwrap(),
        Vec::from_iter(members.chain([management]))
    );
}

#[tokio::test]
async fn a_failed_listing_gives_no_part_and_says_who_may_list() {
    let aws = Aws::start(Lake::empty()).await.unwrap();
    let alone = scraper(&aws).await.organization_accounts().await;
    add_member(&aws, 1);
    let as_member = scraper_of(&aws, 1, None)
        .await
        .organization_accounts()
        .await;
    aws.set_page_size(1);
    aws.on_call(|call| call.request.get("NextToken").map(|_| AwsFault::Denied));
    let cut_short = scraper(&aws).await.organization_accounts().await;
    for outcome in [alone, as_member, cut_short] {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains("delegated administrator"), "{error}");
    }
}

#[tokio::test]
async fn each_role_leads_into_its_own_account_and_a_missing_one_is_a_fault_of_credentials() {
    let aws = Aws::start(Lake::empty()).await.unwrap();
    add_member(&aws, 1);
    add_member(&aws, 2).require_external_id("x");
    add_member(&aws, 3).set_role(None);
    for number in [1, 2] {
        let scraper = scraper_of(&aws, number, Some("x")).await;
        assert_eq!(scraper.account().await.unwrap(), format!("{number:012}"));
        let catalog = scraper.catalogs().await.unwrap().found.remove(0);
        let databases = scraper.databases(&catalog).await.unwrap();
        let names = databases.iter().map(|database| database.name.database());
        assert_eq!(Vec::from_iter(names), [format!("db_{number}")]);
    }
    for number in [2, 3] {
        let scraper = scraper_of(&aws, number, None).await;
        assert_eq!(
            scraper.account().await.unwrap_err().kind(),
            ErrorKind::Credentials
        );
    }
}
