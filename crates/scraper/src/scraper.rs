//! The handle through which one AWS account and region is read.

use std::sync::{Arc, LazyLock};

use athena_agent_model::{MemoryReaderState, ReaderState, Time};
use aws_config::SdkConfig;
use tokio::sync::{OnceCell, Semaphore};

use crate::aws::{Caller, Session};
use crate::metrics::ExcludedLocations;
use crate::query::LastRefusal;
use crate::s3::S3;
use crate::{Document, Error, ErrorKind, Operation, S3Url, Settings, Shared};

/// Reads one AWS account and region. Clones share their connections and limits.
#[derive(Clone)]
pub struct Scraper(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub settings: Settings,
    pub shared: Shared,
    pub session: Session,
    pub caller: Caller,
    pub glue: Lazy<aws_sdk_glue::Client>,
    pub athena: Lazy<aws_sdk_athena::Client>,
    pub lake_formation: Lazy<aws_sdk_lakeformation::Client>,
    pub cloudtrail: Lazy<aws_sdk_cloudtrail::Client>,
    pub s3: S3,
    /// With the agent's own credentials.
    own_s3: S3,
    pub state: Arc<dyn ReaderState>,
    pub excluded_locations: ExcludedLocations,
    pub query_slots: Arc<Semaphore>,
    pub workgroup_refusal: LastRefusal,
    identity: OnceCell<Identity>,
}

/// A client that is built on first use, since most connections never call most services.
type Lazy<T> = LazyLock<T, Box<dyn FnOnce() -> T + Send>>;

fn lazy_client<T: 'static>(config: &SdkConfig, build: fn(&SdkConfig) -> T) -> Lazy<T> {
    let config = config.clone();
    LazyLock::new(Box::new(move || build(&config)))
}

struct Identity {
    account: String,
    arn: String,
}

impl Scraper {
    /// Prepares the clients. AWS is not called until something is read.
    pub async fn new(settings: Settings, shared: Shared) -> Self {
        Self::with_state(settings, shared, Arc::new(MemoryReaderState::default())).await
    }

    /// As [`Self::new`], but what it learns of tables' files is kept in `state` rather than in memory.
    pub async fn with_state(
        settings: Settings,
        shared: Shared,
        state: Arc<dyn ReaderState>,
    ) -> Self {
        let session = Session::load(&settings.access, &shared.network).await;
        let caller = Caller::new(settings.concurrency, &shared);
        let s3 = S3::new(&session.working, &settings, &shared, caller.clone());
        Self(Arc::new(Inner {
            glue: lazy_client(&session.working, aws_sdk_glue::Client::new),
            athena: lazy_client(&session.working, aws_sdk_athena::Client::new),
            lake_formation: lazy_client(&session.working, aws_sdk_lakeformation::Client::new),
            cloudtrail: lazy_client(&session.working, aws_sdk_cloudtrail::Client::new),
            own_s3: s3.for_own_files(&session.own),
            s3,
            query_slots: Arc::new(Semaphore::new(settings.parallelism.max(1))),
            workgroup_refusal: LastRefusal::default(),
            excluded_locations: ExcludedLocations::default(),
            identity: OnceCell::new(),
            state,
            settings,
            shared,
            session,
            caller,
        }))
    }

    /// The settings that it was made with.
    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// What it has in common with the process's other scrapers.
    pub fn shared(&self) -> &Shared {
        &self.0.shared
    }

    /// The id of the account that it reads.
    pub async fn account(&self) -> Result<&str, Error> {
        Ok(&self.identity().await?.account)
    }

    /// The ARN of the user or role that it acts as.
    pub async fn principal(&self) -> Result<&str, Error> {
        Ok(&self.identity().await?.arn)
    }

    /// `ACCOUNT.REGION`, the backend's name for this Athena.
    pub async fn instance(&self) -> Result<String, Error> {
        let region = &self.settings().access.region;
        Ok(format!("{}.{region}", self.account().await?))
    }

    /// The present: by this machine's clock, unless AWS's replies show that to be wrong.
    pub fn now(&self) -> Time {
        self.0.session.clock.now()
    }

    /// A small S3 object, reached with the agent's own credentials rather than the assumed role's.
    pub fn document(&self, url: S3Url) -> Document {
        Document::new(self.0.own_s3.clone(), url)
    }

    /// STS gives the same denial for a role that does not exist as for one that does not trust the caller.
    fn with_role_fix(&self, error: Error) -> Error {
        let is_denied =
            error.kind() == ErrorKind::Credentials && error.to_string().contains("AccessDenied");
        match &self.settings().access.role_arn {
            Some(role) if is_denied => error.with_advice(&format!(
                "{role} cannot be assumed: create it, let it trust the agent with this `external_id`, and grant the agent `sts:AssumeRole` on it"
            )),
            _ => error,
        }
    }

    pub(crate) fn knows_account(&self) -> bool {
        self.0.identity.initialized()
    }

    async fn identity(&self) -> Result<&Identity, Error> {
        let ask = || async {
            let sts = aws_sdk_sts::Client::new(&self.0.session.working);
            let operation = Operation::GetCallerIdentity;
            let object = "the agent's identity";
            let send = || sts.get_caller_identity().send();
            let reply = self.0.caller.call(operation, &object, send).await;
            let reply = reply.map_err(|error| self.with_role_fix(error))?;
            let missing = || Error::new(ErrorKind::Malformed, object, "STS named no account");
            Ok(Identity {
                account: reply.account.ok_or_else(missing)?,
                arn: reply.arn.unwrap_or_default(),
            })
        };
        self.0.identity.get_or_try_init(ask).await
    }
}
