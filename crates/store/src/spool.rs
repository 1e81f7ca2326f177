//! Holds records for later in one pass, in memory while they are few and in a nameless file beyond.

use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::SpooledTempFile;

use crate::Error;
use crate::encoding::encode;

const MAX_MEMORY_BYTES: usize = 256 << 10;
const MAX_PAGE_BYTES: u64 = 256 << 10;

/// A list of records that is written once and read in pages. Its methods may block.
pub struct Spool<T> {
    file: SpooledTempFile,
    folder: PathBuf,
    length: u64,
    records: PhantomData<T>,
}

impl<T> Spool<T> {
    pub(crate) fn new(folder: &Path) -> Self {
        Self {
            file: tempfile::spooled_tempfile_in(MAX_MEMORY_BYTES, folder),
            folder: folder.to_owned(),
            length: 0,
            records: PhantomData,
        }
    }
}

impl<T: Serialize + DeserializeOwned> Spool<T> {
    /// Adds a record at the end.
    pub fn push(&mut self, record: &T) -> Result<(), Error> {
        let encoded = encode(record);
        let frame = [&(encoded.len() as u64).to_le_bytes(), encoded.as_slice()].concat();
        let written = self
            .file
            .seek(SeekFrom::Start(self.length))
            .and_then(|_| self.file.write_all(&frame));
        written.map_err(Error::io(&self.folder))?;
        self.length += frame.len() as u64;
        Ok(())
    }

    /// Reads a page from `offset`, which starts at 0 and is moved past it. It is empty at the end.
    pub fn page(&mut self, offset: &mut u64) -> Result<Vec<T>, Error> {
        let end = self.length.min(*offset + MAX_PAGE_BYTES);
        let mut read = || {
            self.file.seek(SeekFrom::Start(*offset))?;
            let mut file = BufReader::new(&mut self.file);
            let mut page = Vec::new();
            while *offset < end {
                let mut length = [0; 8];
                file.read_exact(&mut length)?;
                let mut encoded = Vec::new();
                *offset += 8 + file
                    .by_ref()
                    .take(u64::from_le_bytes(length))
                    .read_to_end(&mut encoded)? as u64;
                page.push(postcard::from_bytes(&encoded).map_err(io::Error::other)?);
            }
            Ok(page)
        };
        read().map_err(Error::io(&self.folder))
    }
}
