//! The engine's one way out: calls to the front end.

use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use vm_memory::bitmap::BitmapSlice;
use vm_memory::{ReadVolatile, VolatileMemoryError, VolatileSlice};

use crate::protocol::{Blob, CHUNK_BYTES, Call};

/// The front end could not answer. It knows why, and tells the user itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the front end refused a request")]
pub struct Refused;

impl From<Refused> for io::Error {
    fn from(refused: Refused) -> Self {
        Self::other(refused)
    }
}

pub trait FrontEnd: Send + Sync {
    /// Makes a call, and lends the answer to `answered`, which must make no call of its own.
    fn call(
        &self,
        call: Call,
        payload: &[u8],
        answered: &mut dyn FnMut(&[u8]),
    ) -> Result<(), Refused>;
}

/// Typed calls.
#[derive(Clone)]
pub struct Link(pub Arc<dyn FrontEnd>);

impl Link {
    /// For calls with no answer, whose failure the front end acts on by itself.
    pub fn tell(&self, call: Call, payload: &[u8]) {
        let _ = self.0.call(call, payload, &mut |_| {});
    }

    pub fn ask<T: DeserializeOwned>(&self, call: Call, payload: &[u8]) -> Result<T, Refused> {
        let mut value = None;
        self.0.call(call, payload, &mut |answer| {
            value = postcard::from_bytes(answer).ok()
        })?;
        value.ok_or(Refused)
    }

    pub fn open(&self, blob: Blob, size: u64) -> BlobReader<'_> {
        BlobReader {
            link: self,
            blob,
            size,
            position: 0,
        }
    }

    pub fn fetch(&self, blob: Blob, size: u64) -> Result<Vec<u8>, Refused> {
        let mut bytes = Vec::with_capacity(usize::try_from(size).map_err(|_| Refused)?);
        let mut reader = self.open(blob, size);
        while reader.next_chunk(usize::MAX, |chunk| bytes.extend_from_slice(chunk))? > 0 {}
        Ok(bytes)
    }
}

/// A blob as a file.
pub struct BlobReader<'a> {
    link: &'a Link,
    blob: Blob,
    size: u64,
    position: u64,
}

impl BlobReader<'_> {
    fn next_chunk(&mut self, most: usize, mut take: impl FnMut(&[u8])) -> Result<usize, Refused> {
        let left = usize::try_from(self.size.saturating_sub(self.position)).unwrap_or(usize::MAX);
        let length = most.min(left).min(CHUNK_BYTES);
        if length > 0 {
            let call = Call::Read {
                blob: self.blob,
                offset: self.position,
                length,
            };
            self.link.0.call(call, &[], &mut take)?;
            self.position += length as u64;
        }
        Ok(length)
    }
}

impl Read for BlobReader<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        Ok(self.next_chunk(into.len(), |chunk| {
            into[..chunk.len()].copy_from_slice(chunk)
        })?)
    }
}

impl ReadVolatile for BlobReader<'_> {
    /// Fills all of `into` that the blob can: vm-memory takes a short read for the end.
    fn read_volatile<B: BitmapSlice>(
        &mut self,
        into: &mut VolatileSlice<B>,
    ) -> Result<usize, VolatileMemoryError> {
        let mut filled = 0;
        loop {
            let rest = into.offset(filled)?;
            match self.next_chunk(rest.len(), |chunk| rest.copy_from(chunk)) {
                Ok(0) => return Ok(filled),
                Ok(length) => filled += length,
                Err(refused) => return Err(VolatileMemoryError::IOError(refused.into())),
            }
        }
    }
}

impl Seek for BlobReader<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(offset) => self.size.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
