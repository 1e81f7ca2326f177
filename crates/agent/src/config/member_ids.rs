//! Refuses a connection whose id only resembles that of an organization's account.
//!
//! It would change nothing of the account that it is meant for, so one that it disables would still be read.

use super::organization::{account_of, is_account_id, parse_member_id};
use super::overrides::letters;
use super::{Connection, Invalid, Loaded};

/// So many digits after an organization's name are meant as an account's id.
const MIN_ACCOUNT_DIGITS: usize = 8;

impl Loaded {
    pub(super) fn check_member_ids(&self) -> Result<(), Invalid> {
        for (id, connection) in &self.config.connections {
            if let Some(name) = self.mistyped_organization(id, connection) {
                let cause = format!(
                    "is not of the form `{name}-ACCOUNT-REGION`, with that letter case, 12 digits and a region such as \
                     `eu-west-1`: correct it, or give it a `role_arn` of that account"
                );
                return Err(self.invalid(&format!("connections.{id}"), cause));
            }
        }
        Ok(())
    }

    /// The organization that a connection seems to be meant for, and does not belong to.
    fn mistyped_organization(&self, id: &str, connection: &Connection) -> Option<&String> {
        let names = || self.config.organizations.keys();
        let runs_of_digits = id.split(|c: char| !c.is_ascii_digit());
        let accounts: Vec<_> = runs_of_digits.filter(|run| is_account_id(run)).collect();
        let is_member = names().any(|name| parse_member_id(name, id).is_some());
        let role_account = connection.athena.role_arn.as_deref().and_then(account_of);
        if is_member || role_account.is_some_and(|it| accounts.contains(&it)) {
            return None;
        }
        // As after an organization was renamed.
        let has_stray_account = !accounts.is_empty()
            && (connection.disabled || !self.says_what_it_reads(id, connection));
        let named = names().find(|name| has_account_after(name, id));
        named.or(names().next().filter(|_| has_stray_account))
    }

    /// Whether it has a region, a role or credentials of its own.
    fn says_what_it_reads(&self, id: &str, connection: &Connection) -> bool {
        let inherited = self.inherited_keys.get(id);
        let is_own = |key| inherited.is_none_or(|keys| !keys.contains(key));
        !connection.athena.region.is_empty() && is_own("athena.region")
            || connection.athena.role_arn.is_some() && is_own("athena.role_arn")
            || !self.has_own_identity(connection)
    }
}

/// Whether the id starts with this name and an account, in any letter case and punctuation.
fn has_account_after(organization: &str, id: &str) -> bool {
    let [name, id] = [organization, id].map(letters);
    let rest = id.strip_prefix(&name).unwrap_or_default();
    rest.bytes().take_while(u8::is_ascii_digit).count() >= MIN_ACCOUNT_DIGITS
}
