//! Where a file's bytes are.
//!
//! Files are read, never mapped: the guest can shorten a file under `--rw` at any moment, which
//! would end a process that had mapped it.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

/// The most that is read, or decompressed, in one piece.
pub(super) const MAX_SECTION: u64 = 2 << 30;

/// Where an ELF file's bytes are.
#[derive(Clone, Debug)]
pub enum Image {
    File(Arc<File>),
    Bytes(Arc<[u8]>),
}

impl From<File> for Image {
    fn from(file: File) -> Self {
        Self::File(Arc::new(file))
    }
}

impl From<Vec<u8>> for Image {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(bytes.into())
    }
}

impl Image {
    /// Where it is on this machine, with no symbolic links.
    pub(super) fn real_path(&self) -> Option<PathBuf> {
        match self {
            Self::File(file) => {
                std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()
            }
            Self::Bytes(_) => None,
        }
    }

    pub(super) fn size(&self) -> u64 {
        match self {
            Self::File(file) => file.metadata().map_or(0, |metadata| metadata.len()),
            Self::Bytes(bytes) => bytes.len() as u64,
        }
    }

    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        match self {
            Self::File(file) => file.read_at(into, offset),
            Self::Bytes(bytes) => {
                let rest = usize::try_from(offset)
                    .ok()
                    .and_then(|offset| bytes.get(offset..));
                rest.unwrap_or_default().read(into)
            }
        }
    }

    /// A reader with a position of its own, since others share the descriptor.
    pub(super) fn reader(&self) -> impl Read + Seek + '_ {
        ImageReader {
            image: self,
            position: 0,
        }
    }

    pub(super) fn bytes(&self, offset: u64, length: u64) -> Option<Arc<[u8]>> {
        if length > MAX_SECTION || offset.checked_add(length)? > self.size() {
            return None;
        }
        let mut bytes: Arc<[u8]> = std::iter::repeat_n(0, usize::try_from(length).ok()?).collect();
        ImageReader {
            image: self,
            position: offset,
        }
        .read_exact(Arc::get_mut(&mut bytes)?)
        .ok()?;
        Some(bytes)
    }
}

struct ImageReader<'a> {
    image: &'a Image,
    position: u64,
}

impl Read for ImageReader<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = self.image.read_at(into, self.position)?;
        self.position += length as u64;
        Ok(length)
    }
}

impl Seek for ImageReader<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::End(step) => self.image.size().saturating_add_signed(step),
            SeekFrom::Current(step) => self.position.saturating_add_signed(step),
        };
        Ok(self.position)
    }
}
