//! Row counts from the footers of Parquet and ORC files.
//!
//! A footer holds real values, such as each column's minimum. These parsers keep nothing but the count.
//!
//! ```
//! use athena_agent_formats::footer::{Error, FileFormat, Footer};
//!
//! fn count(file: &[u8], format: FileFormat) -> Result<u64, Error> {
//!     let mut length = format.usual_tail_length();
//!     loop {
//!         let tail = &file[file.len().saturating_sub(length as usize)..];
//!         match format.parse_footer(tail, file.len() as u64)? {
//!             Footer::Rows(rows) => return Ok(rows),
//!             Footer::NeedsTail(longer) => length = longer,
//!         }
//!     }
//! }
//! assert_eq!(count(b"a,b\n1,2\n3,4\n", FileFormat::Parquet), Err(Error::NotInFormat));
//! ```

mod orc;
mod orc_chunks;
mod parquet;

use std::fmt;

use serde::{Deserialize, Serialize};

/// The longest footer that is read, both as stored and once inflated. A Parquet footer takes about
/// 110 bytes for each column of each row group.
pub const MAX_FOOTER_BYTES: u64 = 32 << 20;

/// A format of data files that state their own row count.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FileFormat {
    /// Apache Parquet.
    Parquet,
    /// Apache ORC.
    Orc,
}

/// What the last bytes of a file tell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Footer {
    /// The file has this many rows.
    Rows(u64),
    /// The footer is longer than what was given. It lies in this many bytes at the end of the file.
    NeedsTail(u64),
}

/// Why a file gives no count. It quotes nothing of the file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It does not end as files of its format do.
    #[error("it is cut short or in another format; move it out of the table's folder")]
    NotInFormat,
    /// Its footer breaks the format's specification.
    #[error("its footer is damaged; check that an engine can query the table")]
    Damaged,
    /// Its total differs from the sum of its row groups or stripes.
    #[error("its footer states two different row counts; rewrite the file")]
    Inconsistent,
    /// Its footer is encrypted.
    #[error("its footer is encrypted; write it with a plaintext footer")]
    Encrypted,
    /// Its footer is compressed with LZO, Brotli or an unknown codec.
    #[error("its compression is not supported; rewrite it with zlib, Snappy, Zstandard or LZ4")]
    UnsupportedCompression,
    /// Its footer is longer than [`MAX_FOOTER_BYTES`].
    #[error("its footer is past the limit of 32 MiB; rewrite it as smaller files")]
    TooLarge,
}

impl FileFormat {
    /// How many bytes at the end of a file hold the whole footer of most files.
    pub fn usual_tail_length(self) -> u64 {
        match self {
            Self::Parquet => 64 << 10,
            Self::Orc => 16 << 10,
        }
    }

    /// Reads the row count from `tail`, the end of a file of `file_size` bytes. The tail must be the
    /// whole file, or at least 256 bytes of it. An empty file has no rows.
    ///
    /// It takes time in proportion to the footer, and at most 8 MiB of memory for inflating it.
    pub fn parse_footer(self, tail: &[u8], file_size: u64) -> Result<Footer, Error> {
        match self {
            _ if file_size == 0 => Ok(Footer::Rows(0)),
            Self::Parquet => parquet::parse(tail, file_size),
            Self::Orc => orc::parse(tail, file_size),
        }
    }
}

impl fmt::Display for FileFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Parquet => "Parquet",
            Self::Orc => "ORC",
        })
    }
}

/// Checks a footer's stated length, given how many other bytes the file must have.
fn check_length(footer_length: u64, other_bytes: u64, file_size: u64) -> Result<usize, Error> {
    if footer_length.saturating_add(other_bytes) > file_size {
        return Err(Error::Damaged);
    }
    if footer_length > MAX_FOOTER_BYTES {
        return Err(Error::TooLarge);
    }
    Ok(footer_length as usize)
}

/// Engines count a file's parts, and writers have stored a wrong total beside them. So both must agree.
fn agreed_count(stated: u64, sum_of_parts: u64) -> Result<Footer, Error> {
    if stated != sum_of_parts {
        return Err(Error::Inconsistent);
    }
    // `count(*)` is a signed 64-bit number.
    i64::try_from(stated).map_err(|_| Error::Damaged)?;
    Ok(Footer::Rows(stated))
}
