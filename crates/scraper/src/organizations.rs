//! The accounts of an AWS organization.

use aws_sdk_organizations::Client;
use aws_sdk_organizations::types::{self, AccountState};
use futures::TryStreamExt;

use crate::{Error, ErrorKind, Operation, Scraper, aws};

const PAGE_SIZE: i32 = 20;
const OBJECT: &str = "the organization";

/// An active account of an organization.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Account {
    /// Its 12 digits.
    pub id: String,
    /// Its name, which need not be unique.
    pub name: String,
}

impl Scraper {
    /// The active accounts of the organization, the management account included, in order of id.
    /// It gives all of them or an error, never a part.
    ///
    /// The scraper may be of any region: Organizations has one endpoint in each partition, and the
    /// SDK signs for that endpoint's region.
    pub async fn organization_accounts(&self) -> Result<Vec<Account>, Error> {
        let client = &Client::new(&self.0.session.working);
        let fetch = |token: Option<String>| async move {
            let request = client.list_accounts().max_results(PAGE_SIZE);
            let send = || request.clone().set_next_token(token.clone()).send();
            let reply = self.0.caller.call(Operation::ListAccounts, &OBJECT, send);
            let reply = reply.await.map_err(with_fix)?;
            Ok((reply.accounts.unwrap_or_default(), reply.next_token))
        };
        let listed: Vec<_> = aws::pages(OBJECT.to_owned(), fetch).try_concat().await?;
        let mut accounts = Vec::new();
        for account in listed {
            accounts.extend(if_active(account)?);
        }
        accounts.sort();
        accounts.dedup_by(|a, b| a.id == b.id);
        Ok(accounts)
    }
}

/// An account that is only left out would look as if it had left the organization.
fn if_active(account: types::Account) -> Result<Option<Account>, Error> {
    let Some((id, state)) = account.id.zip(account.state) else {
        let cause = "ListAccounts gave an account without its id or state";
        return Err(Error::new(ErrorKind::Malformed, OBJECT, cause));
    };
    let name = account.name.unwrap_or_default();
    Ok((state == AccountState::Active).then_some(Account { id, name }))
}

fn with_fix(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Denied | ErrorKind::Invalid => error.with_note(
            "only the management account or a delegated administrator can list accounts",
        ),
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use aws_sdk_organizations::config::endpoint::{DefaultResolver, Params, ResolveEndpoint};

    #[tokio::test]
    async fn each_partition_has_one_endpoint_whatever_the_region() {
        for (region, host) in [
            ("eu-west-1", "us-east-1.amazonaws.com"),
            ("cn-north-1", "cn-northwest-1.amazonaws.com.cn"),
            ("us-gov-east-1", "us-gov-west-1.amazonaws.com"),
        ] {
            let params = Params::builder().region(region).build().unwrap();
            let endpoint = DefaultResolver::new()
                .resolve_endpoint(&params)
                .await
                .unwrap();
            assert_eq!(endpoint.url(), format!("https://organizations.{host}"));
        }
    }
}
