//! Framing: a preamble, then compressed chunks whose checksums form a chain.

use std::io::{self, Read, Write};

use super::{FORMAT_VERSION, MAGIC};

/// The most bytes that a chunk may hold, stored or expanded.
const MAX_CHUNK: usize = 16 << 20;

/// A chunk expands to at most this many times its stored size, so a small file can never
/// demand much memory. The writer pads the rare chunk that compresses better.
const MAX_EXPANSION: usize = 64;

const COMPRESSION_LEVEL: i32 = 6;
const ZSTD_SKIPPABLE_FRAME: u32 = 0x184D_2A50;
const PREAMBLE_LEN: usize = 12;
const CHUNK_HEADER_LEN: usize = 12;

/// Why a file cannot be opened at all.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is empty; `vmprof record` makes a recording")]
    Empty,
    #[error("it is not a vmprof recording; `vmprof record` makes one")]
    NotARecording,
    #[error(
        "it has format version {0}, and this vmprof reads versions up to {FORMAT_VERSION}; \
         install a newer vmprof"
    )]
    NewerVersion(u32),
    #[error("its header is unreadable ({0}); record it again")]
    Header(Fault),
}

/// What is wrong with a chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("the file is cut short")]
    Cut,
    #[error("a chunk has an impossible size")]
    Size,
    #[error("a checksum does not match")]
    Checksum,
    #[error("a chunk does not decompress")]
    Compression,
    #[error("a record is malformed")]
    Record,
    #[error("reading failed: {0}")]
    Io(io::ErrorKind),
}

/// Seeding each checksum with the last one exposes a dropped, repeated or foreign chunk.
fn checksum(previous: u32, lengths: &[u8], stored: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(previous);
    hasher.update(lengths);
    hasher.update(stored);
    hasher.finalize()
}

fn length_field(length: usize) -> io::Result<[u8; 4]> {
    u32::try_from(length)
        .ok()
        .filter(|_| length <= MAX_CHUNK)
        .map(u32::to_le_bytes)
        .ok_or_else(|| io::Error::other("a chunk of the recording is larger than 16 MiB"))
}

pub(crate) struct ChunkWriter<W> {
    out: W,
    compressor: zstd::bulk::Compressor<'static>,
    chain: u32,
}

impl<W: Write> ChunkWriter<W> {
    pub fn new(mut out: W) -> io::Result<Self> {
        let preamble = [&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat();
        out.write_all(&preamble)?;
        Ok(Self {
            out,
            compressor: zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?,
            chain: crc32fast::hash(&preamble),
        })
    }

    pub fn write(&mut self, records: &[u8]) -> io::Result<()> {
        let mut stored = self.compressor.compress(records)?;
        let padding = records
            .len()
            .div_ceil(MAX_EXPANSION)
            .saturating_sub(stored.len());
        if padding > 0 {
            stored.extend(ZSTD_SKIPPABLE_FRAME.to_le_bytes());
            stored.extend(length_field(padding)?);
            stored.resize(stored.len() + padding, 0);
        }
        let lengths = [length_field(stored.len())?, length_field(records.len())?].concat();
        self.chain = checksum(self.chain, &lengths, &stored);
        self.out
            .write_all(&[&lengths[..], &self.chain.to_le_bytes(), &stored].concat())?;
        self.out.flush()
    }

    pub fn into_inner(self) -> W {
        self.out
    }
}

pub(crate) struct ChunkReader<R> {
    input: R,
    decompressor: zstd::bulk::Decompressor<'static>,
    stored: Vec<u8>,
    expanded: Vec<u8>,
    chain: u32,
    pub version: u32,
    /// Where the next chunk starts in the file.
    pub position: u64,
}

/// Reads `length` bytes, or all that are left. The buffer grows only as bytes arrive.
fn read_up_to(input: impl Read, length: usize, into: &mut Vec<u8>) -> io::Result<()> {
    into.clear();
    input.take(length as u64).read_to_end(into).map(drop)
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

impl<R: Read> ChunkReader<R> {
    pub fn new(mut input: R) -> Result<Self, OpenError> {
        let mut preamble = Vec::new();
        read_up_to(&mut input, PREAMBLE_LEN, &mut preamble)?;
        if preamble.is_empty() {
            return Err(OpenError::Empty);
        }
        if preamble
            .iter()
            .zip(MAGIC)
            .any(|(&found, wanted)| found != wanted)
        {
            return Err(OpenError::NotARecording);
        }
        if preamble.len() < PREAMBLE_LEN {
            return Err(OpenError::Header(Fault::Cut));
        }
        let version = word(&preamble, MAGIC.len());
        if version > FORMAT_VERSION {
            return Err(OpenError::NewerVersion(version));
        }
        Ok(Self {
            input,
            decompressor: zstd::bulk::Decompressor::new()?,
            stored: Vec::new(),
            expanded: Vec::new(),
            chain: crc32fast::hash(&preamble),
            version,
            position: PREAMBLE_LEN as u64,
        })
    }

    /// The next chunk's records, or `None` where the file ends between chunks.
    pub fn next(&mut self) -> Result<Option<&[u8]>, Fault> {
        let failed = |error: io::Error| Fault::Io(error.kind());
        let mut header = Vec::new();
        read_up_to(&mut self.input, CHUNK_HEADER_LEN, &mut header).map_err(failed)?;
        match header.len() {
            0 => return Ok(None),
            CHUNK_HEADER_LEN => {}
            _ => return Err(Fault::Cut),
        }
        let (stored_len, expanded_len) = (word(&header, 0) as usize, word(&header, 4) as usize);
        if stored_len > MAX_CHUNK || expanded_len > MAX_CHUNK.min(stored_len * MAX_EXPANSION) {
            return Err(Fault::Size);
        }
        read_up_to(&mut self.input, stored_len, &mut self.stored).map_err(failed)?;
        if self.stored.len() < stored_len {
            return Err(Fault::Cut);
        }
        self.chain = checksum(self.chain, &header[..8], &self.stored);
        if self.chain != word(&header, 8) {
            return Err(Fault::Checksum);
        }
        self.expanded.resize(expanded_len, 0);
        match self
            .decompressor
            .decompress_to_buffer(&self.stored, &mut self.expanded[..])
        {
            Ok(length) if length == expanded_len => {}
            _ => return Err(Fault::Compression),
        }
        self.position += (CHUNK_HEADER_LEN + stored_len) as u64;
        Ok(Some(&self.expanded))
    }
}
