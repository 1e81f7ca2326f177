//! Shows requests instead of sending them.

use std::io::{BufWriter, Write};

use parking_lot::Mutex;
use prost::encoding::{DecodeContext, decode_key, skip_field};
use prost_reflect::{DescriptorPool, DynamicMessage, SerializeOptions};
use serde_json::Value;
use tower::BoxError;

use super::error::{Error, Kind};
use super::request::Method;

/// Decodes the very bytes that would be sent, so that it cannot show anything else.
pub(crate) struct Printer {
    descriptors: DescriptorPool,
    out: Mutex<BufWriter<Box<dyn Write + Send>>>,
}

impl Printer {
    pub fn new(out: impl Write + Send + 'static) -> Self {
        Self {
            descriptors: DescriptorPool::decode(athena_agent_proto::FILE_DESCRIPTOR_SET)
                .expect("the build wrote valid descriptors"),
            out: Mutex::new(BufWriter::new(Box::new(out))),
        }
    }

    pub fn print_request(&self, method: Method, message: &[u8]) -> Result<(), Error> {
        self.print("synq.ingest.dwh.v1", method.name(), message)
    }

    pub fn print_stream_message(&self, message: &[u8]) -> Result<(), Error> {
        self.print("synq.agent.dwh.v1", "Connect", message)
    }

    fn print(&self, package: &str, method: &str, message: &[u8]) -> Result<(), Error> {
        self.write_line(package, method, message).map_err(|cause| {
            Error::new(Kind::Permanent, "cannot print a request")
                .caused_by(std::io::Error::other(cause))
        })
    }

    /// Decodes one field or record at a time, since a decoded catalog would take hundreds of megabytes.
    /// It relies on the records being the message's last field, and its only list.
    fn write_line(&self, package: &str, method: &str, mut message: &[u8]) -> Result<(), BoxError> {
        let descriptor = self
            .descriptors
            .get_message_by_name(&format!("{package}.{method}Request"))
            .ok_or("its type is unknown")?;
        let options = SerializeOptions::new().use_proto_field_name(true);
        let out = &mut *self.out.lock();
        write!(out, r#"{{"method":"{method}","request":{{"#)?;
        let mut separator = "";
        let mut is_in_list = false;
        while !message.is_empty() {
            let field = DynamicMessage::decode(descriptor.clone(), take_field(&mut message)?)?;
            let json = field.serialize_with_options(serde_json::value::Serializer, &options)?;
            for (key, value) in json.as_object().into_iter().flatten() {
                match value {
                    Value::Array(records) if is_in_list => write!(out, ",{}", records[0])?,
                    Value::Array(records) => write!(out, r#"{separator}"{key}":[{}"#, records[0])?,
                    value => write!(out, r#"{separator}"{key}":{value}"#)?,
                }
                is_in_list = value.is_array();
                separator = ",";
            }
        }
        writeln!(out, "{}}}}}", if is_in_list { "]" } else { "" })?;
        Ok(out.flush()?)
    }
}

/// Takes one encoded field off the front of a message.
fn take_field<'a>(message: &mut &'a [u8]) -> Result<&'a [u8], prost::DecodeError> {
    let start = *message;
    let (tag, wire_type) = decode_key(message)?;
    skip_field(wire_type, tag, message, DecodeContext::default())?;
    Ok(&start[..start.len() - message.len()])
}
