//! Why state could not be read or written.

use std::path::{Path, PathBuf};

use rusqlite::ErrorCode;

/// Why state could not be read or written.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Another process holds the folder.
    #[error("{}: another agent is using this state folder: stop it, or set another `state.dir`", .0.display())]
    Locked(PathBuf),
    /// The file system refused.
    #[error("{}: make `state.dir` a writable folder with free space", .path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        source: std::io::Error,
    },
    /// The checkpoint is not what any release wrote.
    #[error(
        "{place}: the checkpoint is damaged: restore it, or delete it to start again from `query_logs.lookback`"
    )]
    DamagedCheckpoint {
        /// Its path or URL.
        place: String,
        /// What is wrong with it.
        source: serde_json::Error,
    },
    /// The checkpoint or the store is from a later release.
    #[error("{place}: it has version {version}, from a later release: upgrade the agent")]
    NewerVersion {
        /// Its path or URL.
        place: String,
        /// The version that it states.
        version: u64,
    },
    /// The store's content is wrong, or its file has gone.
    #[error("the store is damaged or gone, and will be filled again from AWS")]
    DamagedStore(#[source] rusqlite::Error),
    /// The store could not be used, though its content is sound.
    #[error("the store cannot be used: make `state.dir` a writable folder with free space")]
    Store(#[source] rusqlite::Error),
    /// Work on the store panicked.
    #[error("an internal error in the store")]
    Internal,
}

impl Error {
    pub(crate) fn io(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |source| Self::Io {
            path: path.to_owned(),
            source,
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let is_corrupt = matches!(
            error.sqlite_error_code(),
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
        );
        let is_undecodable = matches!(
            error,
            rusqlite::Error::FromSqlConversionFailure(..) | rusqlite::Error::InvalidColumnType(..)
        );
        if is_corrupt || is_undecodable {
            Self::DamagedStore(error)
        } else {
            Self::Store(error)
        }
    }
}
