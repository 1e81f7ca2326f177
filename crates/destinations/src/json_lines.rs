//! Prints what a dry run would have sent, one JSON object to a line.

use std::io::Write;

use athena_agent_engine::Error;
use parking_lot::Mutex;
use serde_json::Value;

pub(crate) struct JsonLines(Mutex<Box<dyn Write + Send>>);

impl JsonLines {
    pub fn new(out: impl Write + Send + 'static) -> Self {
        Self(Mutex::new(Box::new(out)))
    }

    /// Writes the line in one piece, so that those of other destinations cannot cut into it.
    pub fn print(&self, value: &Value) -> Result<(), Error> {
        let line = format!("{value}\n");
        let mut out = self.0.lock();
        out.write_all(line.as_bytes())
            .and_then(|()| out.flush())
            .map_err(|cause| Error::external(format!("cannot print a record: {cause}")))
    }
}
