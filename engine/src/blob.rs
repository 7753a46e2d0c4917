//! Reads the bytes that the front end holds, a chunk at a time.

use std::io::{self, Read, Seek, SeekFrom};

use protocol::{Blob, CHUNK_BYTES, Link, Refused, calls};
use vm_memory::bitmap::BitmapSlice;
use vm_memory::{ReadVolatile, VolatileMemoryError, VolatileSlice};

/// A blob as a file.
pub struct BlobReader<'a> {
    link: &'a Link,
    blob: Blob,
    size: u64,
    position: u64,
}

impl<'a> BlobReader<'a> {
    pub fn new(link: &'a Link, blob: Blob, size: u64) -> Self {
        Self {
            link,
            blob,
            size,
            position: 0,
        }
    }

    pub fn into_vec(mut self) -> Result<Vec<u8>, Refused> {
        let mut bytes = Vec::with_capacity(usize::try_from(self.size).map_err(|_| Refused)?);
        while self.next_chunk(usize::MAX, |chunk| bytes.extend_from_slice(chunk))? > 0 {}
        Ok(bytes)
    }

    fn next_chunk(&mut self, most: usize, mut take: impl FnMut(&[u8])) -> Result<usize, Refused> {
        let left = usize::try_from(self.size.saturating_sub(self.position)).unwrap_or(usize::MAX);
        let length = most.min(left).min(CHUNK_BYTES);
        if length > 0 {
            let call = calls::Read {
                blob: self.blob,
                offset: self.position,
                length,
            };
            self.link.borrow_reply(call, |chunk| take(&chunk.0))?;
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
