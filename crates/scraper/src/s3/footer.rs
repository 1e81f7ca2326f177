//! Reading a data file's row count from its footer.

use std::fmt::Display;

use athena_agent_formats::footer::{FileFormat, Footer};

use super::{ByteRange, S3, S3Url};
use crate::{Error, ErrorKind};

impl S3 {
    /// Reads the row count of a file that was listed with this size and ETag. Only its tail is fetched.
    ///
    /// The error is [`ErrorKind::Conflict`] if the file has changed or gone since,
    /// [`ErrorKind::Invalid`] if it is archived, and [`ErrorKind::Malformed`] if its footer gives no count.
    pub async fn read_row_count(
        &self,
        url: &S3Url,
        size: u64,
        etag: Option<&str>,
        format: FileFormat,
    ) -> Result<u64, Error> {
        if size == 0 {
            return Ok(0);
        }
        let mut file = DataFile {
            url,
            size,
            etag: etag.map(str::to_owned),
            format,
        };
        let footer = match self
            .read_tail(&mut file, format.usual_tail_length())
            .await?
        {
            Footer::NeedsTail(length) => self.read_tail(&mut file, length).await?,
            rows => rows,
        };
        match footer {
            Footer::Rows(rows) => Ok(rows),
            Footer::NeedsTail(_) => Err(file.changed()),
        }
    }

    /// Records the file's ETag if it was not known, so that a second read gets the same version.
    async fn read_tail(&self, file: &mut DataFile<'_>, length: u64) -> Result<Footer, Error> {
        let length = length.min(file.size);
        let reservation = self.memory.reserve(length).await;
        let read = self.get_range(file.url, ByteRange::Suffix(length), file.etag.as_deref());
        let tail = read.await.map_err(|error| match error.kind() {
            ErrorKind::Conflict | ErrorKind::NotFound => file.changed(),
            ErrorKind::Malformed => Error::new(
                ErrorKind::Invalid,
                error.object(),
                "a data file is archived",
            ),
            _ => error,
        })?;
        if tail.object_size != file.size {
            return Err(file.changed());
        }
        file.etag = file.etag.take().or(tail.etag);

        let format = file.format;
        let parse = move || {
            let _reservation = reservation;
            format.parse_footer(&tail.bytes, tail.object_size)
        };
        // A usual footer is parsed in less time than handing it to another thread takes.
        let parsed = if length <= format.usual_tail_length() {
            parse()
        } else {
            let parsed = tokio::task::spawn_blocking(parse).await;
            parsed.map_err(|_| file.uncounted("its footer could not be parsed"))?
        };
        parsed.map_err(|cause| file.uncounted(cause).with_source(cause))
    }
}

struct DataFile<'a> {
    url: &'a S3Url,
    size: u64,
    etag: Option<String>,
    format: FileFormat,
}

impl DataFile<'_> {
    fn changed(&self) -> Error {
        let cause = "a data file was replaced or deleted after it was listed";
        Error::new(ErrorKind::Conflict, self.url.bucket_url(), cause)
    }

    fn uncounted(&self, cause: impl Display) -> Error {
        let cause = format!("a file cannot be counted as {}: {cause}", self.format);
        Error::new(ErrorKind::Malformed, self.url.bucket_url(), cause)
    }
}
