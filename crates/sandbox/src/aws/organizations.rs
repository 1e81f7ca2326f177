//! An organization, whose management account is the one that was started.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::{Mutex, MutexGuard};
use serde_json::json;

use super::{
    Aws, Shared,
    error::{Error, Result},
    paging::Page,
    route::Request,
};
use crate::Lake;

/// A further account, which is reached by assuming its role. Clones are the same account.
#[derive(Clone)]
pub struct Member {
    name: String,
    /// Only what belongs to one account is used: its lake and its queries.
    pub(super) shared: Arc<Shared>,
    setup: Arc<Mutex<Setup>>,
}

struct Setup {
    state: &'static str,
    role: Option<String>,
    external_id: Option<String>,
}

impl Aws {
    /// Adds the account `lake.account_id` to the organization. It is active, and has the role
    /// `athena-agent`. Its calls share this server's hook, counts, latency and page size.
    pub fn add_member(&self, name: &str, lake: Lake) -> Member {
        let id = lake.account_id.clone();
        let setup = Setup {
            state: "ACTIVE",
            role: Some("athena-agent".into()),
            external_id: None,
        };
        let member = Member {
            name: name.into(),
            shared: Shared::new(lake),
            setup: Arc::new(Mutex::new(setup)),
        };
        self.shared.members.lock().insert(id, member.clone());
        member
    }
}

impl Member {
    /// The account's contents, as [`Aws::lake`].
    pub fn lake(&self) -> MutexGuard<'_, Lake> {
        self.shared.lake.lock()
    }

    /// Sets `ACTIVE`, `SUSPENDED`, `PENDING_CLOSURE` or the like.
    pub fn set_state(&self, state: &'static str) {
        self.setup.lock().state = state;
    }

    /// Names the one role that can be assumed. With `None` the account has none.
    pub fn set_role(&self, name: Option<&str>) {
        self.setup.lock().role = name.map(Into::into);
    }

    /// Makes its role ask for this external id.
    pub fn require_external_id(&self, id: &str) {
        self.setup.lock().external_id = Some(id.into());
    }

    /// Whether this `AssumeRole` is allowed.
    pub(super) fn trusts(&self, request: &Request) -> bool {
        let setup = self.setup.lock();
        let role = request.text("RoleArn").rsplit('/').next();
        setup.state == "ACTIVE"
            && setup.role.as_deref() == role
            && (setup.external_id.as_ref()).is_none_or(|id| id == request.text("ExternalId"))
    }
}

/// `account` is the caller's. Only the management account may list the others.
pub(super) fn serve(
    root: &Arc<Shared>,
    account: &Arc<Shared>,
    request: &Request,
) -> Result<String> {
    if request.call.operation != "ListAccounts" || !Arc::ptr_eq(root, account) {
        return Err(Error::denied(&request.call));
    }
    let members = root.members.lock();
    if members.is_empty() {
        let message = "Your account is not a member of an organization.";
        return Err(Error::new(
            400,
            "AWSOrganizationsNotInUseException",
            message,
        ));
    }
    let mut accounts: BTreeMap<_, _> = members
        .iter()
        .map(|(id, member)| (id.clone(), (&*member.name, member.setup.lock().state)))
        .collect();
    accounts.insert(
        root.lake.lock().account_id.clone(),
        ("management", "ACTIVE"),
    );
    let page = Page::new(request, 20)?;
    let entries = page.rest(&accounts).map(|(id, (name, state))| {
        (
            id,
            json!({"Id": id, "Name": name, "State": state}).to_string(),
        )
    });
    Ok(page.json("Accounts", entries))
}
