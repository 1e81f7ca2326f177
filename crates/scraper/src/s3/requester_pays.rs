//! Tells a Requester Pays bucket from a missing grant, without agreeing to pay.
//!
//! S3 denies both in the same words to a caller from outside the bucket's organization, and
//! `GetBucketRequestPayment` is for the bucket's owner. But it names Requester Pays when it refuses a
//! request that is not signed, and such a request has no account to charge.

use std::time::Duration;

use aws_sdk_s3::Client;
use aws_sdk_s3::types::RequestPayer;
use aws_smithy_runtime_api::client::auth::AuthSchemeId;
use tokio::time::Instant;

use super::{S3, S3Url};
use crate::aws::Attempt;
use crate::error::Denial;
use crate::{Error, ErrorKind, Operation};

const ASK_AGAIN_AFTER: Duration = Duration::from_hours(24);
const NO_AUTH: AuthSchemeId = AuthSchemeId::new("noAuth");

/// Whether the agent's account pays where a bucket charges its readers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Payment {
    Agreed,
    Declined,
    /// The setting is not about these buckets, so errors do not point to it.
    NotApplicable,
}

/// Who pays for reading a bucket.
#[derive(Clone, Copy)]
pub(super) enum Payer {
    Owner,
    Requester,
    Unknown,
}

impl S3 {
    /// The value of `x-amz-request-payer`.
    pub(super) fn request_payer(&self) -> Option<RequestPayer> {
        (self.payment == Payment::Agreed).then_some(RequestPayer::Requester)
    }

    /// As [`Self::call`], but a denial says whether Requester Pays is behind it.
    pub(super) async fn read<A: Attempt>(
        &self,
        operation: Operation,
        url: &S3Url,
        send: impl Fn(Client) -> A,
    ) -> Result<A::Reply, Error> {
        match self.call(operation, url, send).await {
            Err(error) => Err(Box::pin(self.explain_denial(url, error)).await),
            reply => reply,
        }
    }

    async fn explain_denial(&self, url: &S3Url, error: Error) -> Error {
        let payer = match error.denial() {
            None | Some(Denial::ByPolicy) => return error,
            _ if self.payment != Payment::Declined => return error,
            Some(Denial::RequesterPays) => Payer::Requester,
            Some(Denial::Plain | Denial::Other) => self.payer_of(url).await,
        };
        match payer {
            Payer::Owner => error,
            Payer::Unknown => error
                .with_note("or, if it is a Requester Pays bucket, set `metrics.requester_pays`"),
            Payer::Requester => {
                let cause = "it is a Requester Pays bucket: set `metrics.requester_pays` to pay for reading it";
                Error::new(ErrorKind::Denied, error.object(), cause)
                    .with_denial(Some(Denial::RequesterPays))
            }
        }
    }

    async fn payer_of(&self, url: &S3Url) -> Payer {
        let bucket = self.clients.bucket(&url.bucket);
        let answer = {
            let mut known = bucket.payer.lock();
            known.take_if(|(asked, _)| asked.elapsed() > ASK_AGAIN_AFTER);
            known
                .get_or_insert_with(|| (Instant::now(), Default::default()))
                .1
                .clone()
        };
        *answer.get_or_init(|| self.ask_anonymously(url)).await
    }

    /// Asks for a listing of no keys, under the key or prefix that was denied.
    async fn ask_anonymously(&self, url: &S3Url) -> Payer {
        let send = |client: Client| {
            let unsigned = aws_sdk_s3::Config::builder()
                .allow_no_auth()
                .auth_scheme_preference([NO_AUTH]);
            let request = client
                .list_objects_v2()
                .bucket(&url.bucket)
                .prefix(&url.key);
            request
                .max_keys(0)
                .customize()
                .config_override(unsigned)
                .send()
        };
        let reply = self.call(Operation::ListObjectsV2, url, send).await;
        match reply.map_err(|error| error.denial()) {
            Err(Some(Denial::RequesterPays)) => Payer::Requester,
            Ok(_) | Err(Some(Denial::Plain)) => Payer::Owner,
            // A VPC endpoint's policy, for one, refuses it before the bucket is asked.
            Err(_) => Payer::Unknown,
        }
    }
}
