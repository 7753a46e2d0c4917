//! Follows a file that grows, and may be written afresh or replaced.

use std::fs::{self, File, Metadata, OpenOptions};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::Result;

pub const PIECE_BYTES: usize = 64 << 10;
/// How much of what was read last must still be there.
const WITNESS_BYTES: usize = 256;

pub type FileIdentity = (u64, u64);

pub fn identity(path: impl AsRef<Path>) -> Option<FileIdentity> {
    fs::metadata(path).ok().as_ref().map(identity_of)
}

fn identity_of(metadata: &Metadata) -> FileIdentity {
    (metadata.dev(), metadata.ino())
}

pub struct Tail {
    path: PathBuf,
    identity: FileIdentity,
    file: File,
    /// Where the first byte not yet used is.
    offset: u64,
    witness: Vec<u8>,
    /// The size and the time of the last change, as they were last seen.
    seen: (u64, i64, i64),
}

impl Tail {
    pub fn open(path: impl Into<PathBuf>) -> Option<Self> {
        let path = path.into();
        let mut options = OpenOptions::new();
        options.read(true).custom_flags(libc::O_NONBLOCK);
        let metadata = fs::metadata(&path).ok().filter(Metadata::is_file)?;
        Some(Self {
            identity: identity_of(&metadata),
            file: options.open(&path).ok()?,
            path,
            offset: 0,
            witness: Vec::new(),
            seen: (0, 0, 0),
        })
    }

    /// Gives `take` each new piece and its offset. It answers how many bytes it has used; the rest come again.
    pub fn read(&mut self, mut take: impl FnMut(u64, &[u8]) -> Result<usize>) -> Result<()> {
        self.read_to_end(&mut take)?;
        if identity(&self.path).is_some_and(|now| now != self.identity)
            && let Some(replacement) = Self::open(&self.path)
        {
            *self = replacement;
            self.read_to_end(&mut take)?;
        }
        Ok(())
    }

    fn read_to_end(&mut self, take: &mut impl FnMut(u64, &[u8]) -> Result<usize>) -> Result<()> {
        let Ok(metadata) = self.file.metadata() else {
            return Ok(());
        };
        let now @ (size, ..) = (metadata.len(), metadata.mtime(), metadata.mtime_nsec());
        let before = std::mem::replace(&mut self.seen, now);
        if now != before && (size == before.0 || !self.has_witness()) {
            (self.offset, self.witness) = (0, Vec::new());
        }
        while self.offset < size {
            let mut piece = vec![0; PIECE_BYTES];
            let length = self.file.read_at(&mut piece, self.offset).unwrap_or(0);
            let used @ 1.. = take(self.offset, &piece[..length])? else {
                break;
            };
            self.offset += used as u64;
            self.witness = piece[used.saturating_sub(WITNESS_BYTES)..used].into();
        }
        Ok(())
    }

    fn has_witness(&self) -> bool {
        let found = &mut [0; WITNESS_BYTES][..self.witness.len()];
        let at = self.offset - self.witness.len() as u64;
        self.file.read_exact_at(found, at).is_ok() && *found == self.witness
    }
}
