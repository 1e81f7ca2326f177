//! Keeps the files of an archive in S3.

use async_trait::async_trait;
use athena_agent_destinations::files::{Object, ObjectStore};
use athena_agent_engine::Error;
use athena_agent_scraper::{Document, ErrorKind, S3Url, Scraper};

use crate::config::{Invalid, Loaded};
use crate::process::Process;

pub struct S3Archive {
    /// Only its own credentials are used, and never its role.
    scraper: Scraper,
    folder: S3Url,
}

impl S3Archive {
    /// An archive serves every connection. It takes its region, and any keys or profile, from the first.
    pub async fn new(loaded: &Loaded, process: &Process, folder: S3Url) -> Result<Self, Invalid> {
        let (id, connection) = loaded.first_connection()?;
        let settings = loaded.scraper_settings(id, &connection)?;
        let scraper = Scraper::new(settings, process.shared.clone()).await;
        Ok(Self { scraper, folder })
    }

    fn document(&self, key: &str) -> Document {
        self.scraper.document(self.folder.join(key))
    }
}

#[async_trait]
impl ObjectStore for S3Archive {
    fn address(&self) -> String {
        self.folder.to_string().trim_end_matches('/').to_owned()
    }

    async fn read(&self, key: &str) -> Result<Option<Object>, Error> {
        let found = self.document(key).read().await.map_err(Error::external)?;
        Ok(found.map(|(content, version)| Object { content, version }))
    }

    async fn read_unless_cold(&self, key: &str) -> Result<Option<Object>, Error> {
        let found = match self.document(key).read().await {
            Err(error) if error.kind() == ErrorKind::Malformed => {
                tracing::warn!("{error}. Its rows may be written twice");
                None
            }
            found => found.map_err(Error::external)?,
        };
        Ok(found.map(|(content, version)| Object { content, version }))
    }

    async fn write(
        &self,
        key: &str,
        content: Vec<u8>,
        over: Option<&str>,
    ) -> Result<Option<String>, Error> {
        self.document(key)
            .put(content.into(), "application/gzip", over)
            .await
            .map_err(Error::external)
    }

    /// Only a write proves that the bucket exists and may be written, so this leaves one empty object.
    /// Reading a missing key proves `s3:ListBucket`, without which S3 reports it as denied.
    async fn check(&self) -> Result<(), Error> {
        self.write("_index/check", Vec::new(), None).await?;
        self.read("_index/missing").await.map(drop)
    }
}
