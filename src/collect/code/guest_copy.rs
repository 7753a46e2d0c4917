//! A file that only the guest has, put together from its page cache and its disks.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use sha2::{Digest, Sha256};

use super::disks::Disks;
use super::partial::Partial;

const MAX_BYTES: u64 = 4 << 30;
const PIECE_BYTES: usize = 4096;
/// These keep every page in memory, so one that is absent is a hole.
pub const IN_MEMORY: [&str; 5] = ["hugetlbfs", "tmpfs", "rootfs", "ramfs", "devtmpfs"];

pub struct GuestCopy {
    path: Vec<u8>,
    /// Where to look for it on the disks.
    stored_path: Vec<u8>,
    size: u64,
    file: File,
    in_memory: bool,
    received: Vec<Range<u64>>,
    damaged: bool,
    digest: Sha256,
}

impl GuestCopy {
    pub fn new(path: Vec<u8>, file_system: &str, size: u64, scratch_dir: &Path) -> Option<Self> {
        let file = tempfile::tempfile_in(scratch_dir)
            .ok()
            .filter(|_| size <= MAX_BYTES)?;
        file.set_len(size).ok()?;
        let digest = Sha256::new_with_prefix(size.to_le_bytes()).chain_update(&path);
        let in_memory = IN_MEMORY.contains(&file_system);
        Some(Self {
            stored_path: path.clone(),
            path,
            size,
            file,
            in_memory,
            received: Vec::new(),
            damaged: false,
            digest,
        })
    }

    pub fn stored_at(self, path: Option<Vec<u8>>) -> Self {
        Self {
            stored_path: path.unwrap_or(self.stored_path),
            ..self
        }
    }

    pub fn name(&self) -> String {
        String::from_utf8_lossy(&self.path).into_owned()
    }

    pub fn digest(&self) -> [u8; 32] {
        self.digest.clone().finalize().into()
    }

    /// Pages come in order. The last is padded.
    pub fn receive(&mut self, offset: u64, bytes: &[u8]) {
        let room = usize::try_from(self.size.saturating_sub(offset)).unwrap_or(usize::MAX);
        let bytes = &bytes[..bytes.len().min(room)];
        self.digest.update(offset.to_le_bytes());
        self.digest.update(bytes);
        self.damaged |= self.file.write_all_at(bytes, offset).is_err();
        let start = (self.received.pop_if(|last| last.end == offset)).map_or(offset, |it| it.start);
        self.received.push(start..offset + bytes.len() as u64);
    }

    /// The whole file, or else what there is of it.
    pub fn complete(self, disks: &Disks) -> Result<File, Partial> {
        let received: u64 = self
            .received
            .iter()
            .map(|range| range.end - range.start)
            .sum();
        let whole = self.in_memory
            || received == self.size
            || (disks.files_at(&self.stored_path))
                .any(|found| found.metadata().len() == self.size && self.fill(found).is_some());
        if whole && !self.damaged {
            Ok(self.file)
        } else {
            Err(Partial {
                file: self.file,
                held: if self.damaged {
                    Vec::new()
                } else {
                    self.received
                },
            })
        }
    }

    /// Fills the gaps from `candidate`, provided that it agrees with every page from the guest.
    fn fill(&self, mut candidate: impl Read) -> Option<()> {
        let (mut theirs, mut ours) = ([0; PIECE_BYTES], [0; PIECE_BYTES]);
        for offset in (0..self.size).step_by(PIECE_BYTES) {
            let length = usize::try_from(self.size - offset).ok()?.min(PIECE_BYTES);
            let (theirs, ours) = (&mut theirs[..length], &mut ours[..length]);
            candidate.read_exact(theirs).ok()?;
            let next = self.received.partition_point(|range| range.end <= offset);
            if self
                .received
                .get(next)
                .is_some_and(|range| range.contains(&offset))
            {
                self.file
                    .read_exact_at(ours, offset)
                    .ok()
                    .filter(|()| ours == theirs)?;
            } else {
                self.file.write_all_at(theirs, offset).ok()?;
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn second_page_of(file_system: &str, contents: &[u8]) -> GuestCopy {
        let size = contents.len() as u64;
        let mut copy =
            GuestCopy::new(b"/a".into(), file_system, size, &std::env::temp_dir()).unwrap();
        copy.receive(4096, &contents[4096..8192]);
        copy
    }

    #[test]
    fn an_absent_page_is_a_hole_only_in_memory() {
        let none = Disks {
            images: Vec::new(),
            scratch_dir: std::env::temp_dir(),
        };
        assert!(second_page_of("tmpfs", &[1; 9000]).complete(&none).is_ok());
        assert!(second_page_of("ext4", &[1; 9000]).complete(&none).is_err());
    }

    #[test]
    fn gaps_are_filled_only_from_a_file_that_agrees() {
        let mut copy = second_page_of("ext4", &[1; 9000]);
        assert_eq!(copy.fill(&[2; 9000][..]), None);
        assert_eq!(copy.fill(&[1; 9000][..]), Some(()));
        let mut filled = Vec::new();
        copy.file.read_to_end(&mut filled).unwrap();
        assert_eq!(filled, [1; 9000]);
    }
}
