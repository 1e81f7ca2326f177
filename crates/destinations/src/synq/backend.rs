//! One try of one ingestion request: the token, compression and the gRPC call.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::uri::PathAndQuery;
use hyper_util::client::proxy::matcher::Matcher;
use prost::bytes::{BufMut, Bytes};
use tonic::Status;
use tonic::codec::{Codec, CompressionEncoding, EncodeBuf, Encoder};
use tonic_prost::ProstDecoder;

use crate::http::Network;
use crate::synq::error::{Error, Kind};
use crate::synq::network::Peer;
use crate::synq::sign_in::{Session, SignIn};
use crate::synq::transport::Call;
use crate::synq::{Settings, SettingsError};

/// A dead connection is replaced before a try's deadline, so that the next try gets a new one.
const INGEST_PING_AFTER: Duration = Duration::from_secs(15);
/// By default gRPC servers hang up on a quiet stream that pings more often than every five minutes.
const TASKS_PING_AFTER: Duration = Duration::from_secs(310);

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

    /// Sends the request, and once more with a new token if the first is refused.
    pub async fn send(&self, call: &Call) -> Result<(), Error> {
        let session = self.sign_in.session().await?;
        match self.send_as(&session, call).await {
            Err(error) if error.kind == Kind::Unauthenticated => {
                self.sign_in.discard(&session);
                self.send_as(&*self.sign_in.session().await?, call).await
            }
            outcome => outcome,
        }
    }

    async fn send_as(&self, session: &Session, call: &Call) -> Result<(), Error> {
        if self.takes_gzip.load(Ordering::Relaxed) {
            match self.unary(session, call, true).await {
                Err(error) if error.is_unsupported() => {}
                outcome => return outcome,
            }
        }
        // A missing method gives the same code, so only success shows that gzip was the cause.
        self.unary(session, call, false).await?;
        self.takes_gzip.store(false, Ordering::Relaxed);
        Ok(())
    }

    async fn unary(&self, session: &Session, call: &Call, gzip: bool) -> Result<(), Error> {
        let address = &self.ingest.address;
        let mut client = tonic::client::Grpc::new(self.ingest.channel());
        if gzip {
            client = client.send_compressed(CompressionEncoding::Gzip);
        }
        let ready = client.ready().await;
        ready.map_err(|error| Error::network(address, &error))?;
        let request = session.authorize(call.body.clone());
        let path = PathAndQuery::from_static(call.method.path());
        match client.unary(request, path, Encoded).await {
            Ok(_) => Ok(()),
            Err(status) => {
                let (method, may_quote) = (call.method.name(), call.records == 0);
                Err(Error::status(address, method, &status, may_quote))
            }
        }
    }
}

/// Sends bytes that are protobuf already, so that a retry neither copies nor encodes records.
struct Encoded;

impl Codec for Encoded {
    type Encode = Bytes;
    type Decode = ();
    type Encoder = Self;
    type Decoder = ProstDecoder<()>;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::default()
    }
}

impl Encoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, body: Bytes, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put_slice(&body);
        Ok(())
    }
}
