//! Why a table could not be read.

use std::io;

/// Why a table could not be read. It names the file and never quotes its content.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The [`Storage`](crate::Storage)'s own error, untouched.
    #[error(transparent)]
    Storage(io::Error),
    /// A file breaks its format's specification.
    #[error("cannot read `{file}`: {problem}; check that an engine can query the table")]
    Malformed {
        /// The file or folder.
        file: String,
        /// What is wrong with it.
        problem: &'static str,
    },
    /// A file is past one of the readers' limits.
    #[error("`{file}` is past the limit of {limit}; compact the table or leave it out of scope")]
    TooLarge {
        /// The file or folder.
        file: String,
        /// The limit, in words.
        limit: &'static str,
    },
    /// The read passed its [`Allowance`](crate::Allowance). It may succeed with a larger one.
    #[error(
        "`{file}` takes more than the limit of {} MiB of memory; compact the table or leave it out of scope",
        allowed >> 20
    )]
    NeedsMemory {
        /// The file or folder.
        file: String,
        /// The bytes that the read was allowed.
        allowed: usize,
        /// The bytes that it needs at least.
        needed: usize,
    },
}

/// An [`Error`] without the name of its file, which [`Fault::at`] adds. Its text is static because
/// the messages of the parsing libraries quote their input.
#[derive(Debug, Clone, Copy)]
pub enum Fault {
    Malformed(&'static str),
    TooLarge(&'static str),
    NeedsMemory { allowed: usize, needed: usize },
    Cancelled,
}

impl Fault {
    pub fn at(self, file: &str) -> Error {
        let file = file.to_owned();
        match self {
            Self::Malformed(problem) => Error::Malformed { file, problem },
            Self::TooLarge(limit) => Error::TooLarge { file, limit },
            Self::NeedsMemory { allowed, needed } => Error::NeedsMemory {
                file,
                allowed,
                needed,
            },
            Self::Cancelled => Error::Storage(io::Error::other("the read was cancelled")),
        }
    }
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        Self::Malformed(if error.is_data() {
            "a field is missing or of the wrong type"
        } else {
            "it is not valid JSON"
        })
    }
}
