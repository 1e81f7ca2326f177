//! Shows requests instead of sending them.

use std::io::Write;

use parking_lot::Mutex;
use prost_reflect::{DescriptorPool, DynamicMessage, SerializeOptions};
use tower::BoxError;

use crate::synq::error::{Error, Kind};
use crate::synq::transport::Call;

/// Decodes the very bytes that would be sent, so that it cannot show anything else.
pub(crate) struct Printer<W> {
    descriptors: DescriptorPool,
    out: Mutex<W>,
}

impl<W: Write> Printer<W> {
    pub fn new(out: W) -> Self {
        Self {
            descriptors: DescriptorPool::decode(athena_agent_proto::FILE_DESCRIPTOR_SET)
                .expect("the build wrote valid descriptors"),
            out: Mutex::new(out),
        }
    }

    pub fn print(&self, call: &Call) -> Result<(), Error> {
        self.write(call).map_err(|cause| {
            Error::new(Kind::Permanent, format!("cannot print a request: {cause}"))
        })
    }

    fn write(&self, call: &Call) -> Result<(), BoxError> {
        let method = call.method.name();
        let descriptor = (self.descriptors)
            .get_message_by_name(&format!("synq.ingest.dwh.v1.{method}Request"))
            .ok_or("its type is unknown")?;
        let mut line = format!(r#"{{"method":"{method}","request":"#).into_bytes();
        DynamicMessage::decode(descriptor, call.body.clone())?.serialize_with_options(
            &mut serde_json::Serializer::new(&mut line),
            &SerializeOptions::new().use_proto_field_name(true),
        )?;
        line.extend(b"}\n");
        let mut out = self.out.lock();
        out.write_all(&line)?;
        Ok(out.flush()?)
    }
}
