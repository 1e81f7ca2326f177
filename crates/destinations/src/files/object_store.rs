//! Where the files are kept, and the implementation for a local folder.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use athena_agent_engine::Error;
use tempfile::NamedTempFile;

/// A file's content, and a tag of that version.
pub struct Object {
    /// Its bytes.
    pub content: Vec<u8>,
    /// Such as S3's ETag.
    pub version: String,
}

/// A bucket's prefix or a folder. A key is a relative path, with `/` between its parts.
#[async_trait]
pub trait ObjectStore: Send + Sync {
    /// Its URL or path, without a final slash.
    fn address(&self) -> String;

    /// A file, if it exists.
    async fn read(&self, key: &str) -> Result<Option<Object>, Error>;

    /// As [`Self::read`], but a file that a lifecycle rule has moved to Glacier counts as absent.
    async fn read_unless_cold(&self, key: &str) -> Result<Option<Object>, Error> {
        self.read(key).await
    }

    /// Writes a file whole or not at all, in place of the version `over`, or where there is none.
    /// Gives the new version, or `None` if another writer came first.
    async fn write(
        &self,
        key: &str,
        content: Vec<u8>,
        over: Option<&str>,
    ) -> Result<Option<String>, Error>;

    /// Fails if files cannot be read and written here. It writes no row.
    async fn check(&self) -> Result<(), Error>;
}

/// A local folder. It has no versions: the state folder's lock keeps a second writer away.
pub struct Folder(PathBuf);

#[derive(Debug, thiserror::Error)]
#[error("{}: make the destination's `url` a writable folder with free space", .path.display())]
struct FolderError {
    path: PathBuf,
    source: io::Error,
}

impl Folder {
    /// The folder is made when the first file is written.
    pub fn new(path: &Path) -> Self {
        Self(path.components().collect())
    }
}

#[async_trait]
impl ObjectStore for Folder {
    fn address(&self) -> String {
        self.0.display().to_string()
    }

    async fn read(&self, key: &str) -> Result<Option<Object>, Error> {
        on_path(self.0.join(key), |path| match fs::read(path) {
            Ok(content) => Ok(Some(Object {
                content,
                version: String::new(),
            })),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        })
        .await
    }

    async fn write(
        &self,
        key: &str,
        content: Vec<u8>,
        over: Option<&str>,
    ) -> Result<Option<String>, Error> {
        let may_replace = over.is_some();
        on_path(self.0.join(key), move |path| {
            let folder = path.parent().unwrap_or(path);
            let mut file = hidden_file_in(folder)?;
            file.write_all(&content)?;
            file.as_file().sync_all()?;
            let renamed = if may_replace {
                file.persist(path)
            } else {
                file.persist_noclobber(path)
            };
            match renamed {
                Ok(_) => File::open(folder)?.sync_all().map(|()| Some(String::new())),
                Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => Ok(None),
                Err(failure) => Err(failure.error),
            }
        })
        .await
    }

    async fn check(&self) -> Result<(), Error> {
        on_path(self.0.clone(), |path| hidden_file_in(path).map(drop)).await
    }
}

/// Its name starts with a dot, so SQL engines skip it. The umask decides who may read it.
fn hidden_file_in(folder: &Path) -> io::Result<NamedTempFile> {
    fs::create_dir_all(folder)?;
    tempfile::Builder::new()
        .prefix(".unfinished-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)
}

async fn on_path<T: Send + 'static>(
    path: PathBuf,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T, Error> {
    super::blocking(move || {
        work(&path).map_err(|source| Error::external(FolderError { path, source }))
    })
    .await
}
