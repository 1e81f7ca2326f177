//! One try of one ingestion request: the token, compression and the gRPC call.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::HeaderValue;
use http::uri::PathAndQuery;
use http_body_util::Full;
use hyper_util::client::proxy::matcher::Matcher;
use tonic::body::Body;
use tonic_prost::ProstCodec;
use tower::ServiceExt;

use super::error::{Error, Kind};
use super::network::Peer;
use super::request::Request;
use super::settings::{Settings, SettingsError};
use super::sign_in::{Session, SignIn};
use crate::http::Network;

/// A dead connection is replaced before a try's deadline, so that the next try gets a new one.
const INGEST_PING_AFTER: Duration = Duration::from_secs(15);
/// Load balancers close a connection that is idle for a minute. A server with gRPC's default policy
/// answers the third ping on a quiet stream with GOAWAY, so the interval is as long as that minute
/// allows. Such a stream has lasted for minutes, and is reopened at once.
const TASKS_PING_AFTER: Duration = Duration::from_secs(50);

/// The backend's three servers.
pub(crate) struct Backend {
    pub sign_in: SignIn,
    pub tasks: Peer,
    ingest: Peer,
    takes_gzip: AtomicBool,
}

impl Backend {
    pub fn new(mut settings: Settings, proxies: &Matcher) -> Result<Self, SettingsError> {
        settings.check()?;
        let ca_pem = settings.ca_pem.take();
        let network = Network {
            ca_pem: ca_pem.as_deref(),
            proxies,
        };
        Ok(Self {
            tasks: Peer::new(&network, settings.endpoint.url(), TASKS_PING_AFTER)?,
            ingest: Peer::new(&network, settings.ingest().url(), INGEST_PING_AFTER)?,
            sign_in: SignIn::new(settings, &network)?,
            takes_gzip: AtomicBool::new(true),
        })
    }

    /// Signs in, and connects to the ingest endpoint. It makes no call there.
    pub async fn connect(&self) -> Result<(), Error> {
        self.sign_in.session().await?;
        let connected = self.ingest.connect().await;
        connected.map_err(|error| Error::network(&self.ingest.address, error))
    }

    /// Sends the request, and once more with a new token if the first is refused.
    pub async fn send(&self, request: &Request) -> Result<(), Error> {
        let session = self.sign_in.session().await?;
        match self.send_as(&session, request).await {
            Err(error) if error.kind == Kind::Unauthenticated => {
                self.sign_in.discard(&session);
                self.send_as(&*self.sign_in.session().await?, request).await
            }
            outcome => outcome,
        }
    }

    async fn send_as(&self, session: &Session, request: &Request) -> Result<(), Error> {
        if self.takes_gzip.load(Ordering::Relaxed) {
            match self.unary(session, request, true).await {
                Err(error) if error.is_unsupported() => {}
                outcome => return outcome,
            }
        }
        // A missing method gives the same code, so only success shows that gzip was the cause.
        self.unary(session, request, false).await?;
        self.takes_gzip.store(false, Ordering::Relaxed);
        Ok(())
    }

    async fn unary(&self, session: &Session, request: &Request, gzip: bool) -> Result<(), Error> {
        let address = &self.ingest.address;
        let frame = if gzip {
            request.gzip_frame.clone()
        } else {
            request.plain_frame().await?
        };
        // tonic sends an empty message, whose body is swapped for the frame that is ready.
        let channel = self
            .ingest
            .channel()
            .map_request(move |mut http: http::Request<Body>| {
                if gzip {
                    http.headers_mut()
                        .insert("grpc-encoding", HeaderValue::from_static("gzip"));
                }
                http.map(|_| Body::new(Full::new(frame.clone())))
            });
        let mut client = tonic::client::Grpc::new(channel);
        let ready = client.ready().await;
        ready.map_err(|error| Error::network(address, error))?;
        let path = PathAndQuery::from_static(request.method.path());
        let codec = ProstCodec::<(), ()>::default();
        let answer = client.unary(session.authorize(()), path, codec).await;
        let may_quote = request.records == 0;
        answer
            .map(drop)
            .map_err(|status| Error::status(address, request.method.name(), status, may_quote))
    }
}
