//! Reads ORC's compressed streams one chunk at a time, so that a whole footer is never inflated at once.

use flate2::{FlushDecompress, Status};

use super::{Error, MAX_FOOTER_BYTES};

/// A chunk's header has 23 bits for its length, and a block that does not compress is stored as it is.
const MAX_BLOCK_SIZE: u64 = 1 << 23;

pub(super) enum Codec {
    Zlib(flate2::Decompress),
    Snappy,
    Lz4,
    Zstd(zstd::bulk::Decompressor<'static>),
}

impl Codec {
    /// From a `CompressionKind`. Gives `None` for no compression.
    pub fn from_id(id: u64) -> Result<Option<Self>, Error> {
        Ok(Some(match id {
            0 => return Ok(None),
            // ORC's zlib is raw deflate, with no header.
            1 => Self::Zlib(flate2::Decompress::new(false)),
            2 => Self::Snappy,
            4 => Self::Lz4,
            5 => Self::Zstd(zstd::bulk::Decompressor::default()),
            _ => return Err(Error::UnsupportedCompression),
        }))
    }

    /// Gives how much of `block` was filled, or `None` if the chunk is damaged or does not fit.
    fn inflate(&mut self, chunk: &[u8], block: &mut [u8]) -> Option<usize> {
        match self {
            Self::Zlib(decoder) => {
                decoder.reset(false);
                let status = decoder
                    .decompress(chunk, block, FlushDecompress::Finish)
                    .ok()?;
                (status == Status::StreamEnd).then_some(decoder.total_out() as usize)
            }
            Self::Snappy => snap::raw::Decoder::new().decompress(chunk, block).ok(),
            Self::Lz4 => lz4_flex::block::decompress_into(chunk, block).ok(),
            Self::Zstd(decoder) => decoder.decompress_to_buffer(chunk, block).ok(),
        }
    }
}

/// The bytes of a message, whether or not they are stored compressed.
pub(super) struct Input<'a> {
    /// The chunks that have not been opened, and their codec.
    chunks: Option<(&'a [u8], Codec)>,
    block_size: usize,
    /// The current chunk if it was stored as it is. Otherwise it is at the start of `block`.
    stored: Option<&'a [u8]>,
    block: Vec<u8>,
    /// The length of the current chunk, and how much of it has been read.
    length: usize,
    offset: usize,
    /// The total length of the chunks before the current one.
    before: u64,
}

impl<'a> Input<'a> {
    pub fn plain(bytes: &'a [u8]) -> Self {
        Self {
            chunks: None,
            block_size: 0,
            stored: Some(bytes),
            block: Vec::new(),
            length: bytes.len(),
            offset: 0,
            before: 0,
        }
    }

    pub fn compressed(chunks: &'a [u8], codec: Codec, block_size: u64) -> Self {
        Self {
            chunks: Some((chunks, codec)),
            block_size: block_size.min(MAX_BLOCK_SIZE) as usize,
            ..Self::plain(&[])
        }
    }

    /// How many bytes have been read or skipped.
    pub fn position(&self) -> u64 {
        self.before + self.offset as u64
    }

    /// If it is not at the end, the current chunk has a byte to read afterwards.
    pub fn is_at_end(&mut self) -> Result<bool, Error> {
        while self.offset == self.length {
            if !self.open_next_chunk()? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn byte(&mut self) -> Result<u8, Error> {
        self.skip(1)?;
        let chunk = self.stored.unwrap_or(&self.block);
        chunk.get(self.offset - 1).copied().ok_or(Error::Damaged)
    }

    pub fn skip(&mut self, mut count: u64) -> Result<(), Error> {
        while count > 0 {
            if self.is_at_end()? {
                return Err(Error::Damaged);
            }
            let step = count.min((self.length - self.offset) as u64);
            self.offset += step as usize;
            count -= step;
        }
        Ok(())
    }

    /// Gives false if there is none.
    fn open_next_chunk(&mut self) -> Result<bool, Error> {
        let Some((chunks @ [_, ..], codec)) = &mut self.chunks else {
            return Ok(false);
        };
        let (&[low, middle, high], rest) = chunks.split_first_chunk().ok_or(Error::Damaged)?;
        let header = u32::from_le_bytes([low, middle, high, 0]) as usize;
        let (chunk, rest) = rest.split_at_checked(header >> 1).ok_or(Error::Damaged)?;
        *chunks = rest;

        self.before += self.length as u64;
        self.offset = 0;
        self.stored = (header & 1 == 1).then_some(chunk);
        if self.stored.is_some() {
            self.length = chunk.len();
        } else {
            if self.block.is_empty() {
                self.block = vec![0; self.block_size];
            }
            self.length = codec
                .inflate(chunk, &mut self.block)
                .ok_or(Error::Damaged)?;
        }
        if self.before + self.length as u64 > MAX_FOOTER_BYTES {
            return Err(Error::TooLarge);
        }
        Ok(true)
    }
}
