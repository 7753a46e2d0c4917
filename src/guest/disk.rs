//! A raw disk image, with its writes kept or diverted to a scratch file.

use std::fs::{File, TryLockError};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::config::DiskOption;

const SECTOR_BYTES: usize = 512;
const MAX_BYTES: u64 = 16 << 40;
const QCOW_MAGIC: [u8; 4] = *b"QFI\xfb";

pub struct Disk {
    image: File,
    bytes: u64,
    scratch: Option<Scratch>,
}

/// A sparse file with no name, holding the sectors that the guest has written.
struct Scratch {
    file: File,
    /// One bit for each sector.
    written: Vec<u8>,
}

impl Scratch {
    fn holds(&self, sector: usize) -> bool {
        self.written[sector / 8] >> (sector % 8) & 1 == 1
    }
}

impl Disk {
    /// Discarded writes go to `scratch_dir`, so that they still cost real I/O.
    pub fn open(option: &DiskOption, scratch_dir: &Path) -> Result<Self> {
        Self::open_unnamed(option, scratch_dir)
            .with_context(|| format!("cannot use {} as a disk", option.path.display()))
    }

    fn open_unnamed(
        DiskOption { path, persist, .. }: &DiskOption,
        scratch_dir: &Path,
    ) -> Result<Self> {
        let kind = path.metadata()?.file_type();
        ensure!(
            kind.is_file() || kind.is_block_device(),
            "it is no file; name a raw image"
        );
        let mut image = File::options().read(true).write(*persist).open(path)?;
        let locked = if *persist {
            image.try_lock()
        } else {
            image.try_lock_shared()
        };
        if matches!(locked, Err(TryLockError::WouldBlock)) {
            bail!("it is in use, and one of its users writes to it; wait, or use a copy");
        }
        let bytes = image.seek(SeekFrom::End(0))?;
        ensure!(
            bytes >= SECTOR_BYTES as u64,
            "it is empty; give it a size with `truncate -s 1G`"
        );
        ensure!(bytes <= MAX_BYTES, "it is larger than the limit of 16T");
        let mut magic = [0; 4];
        image.read_exact_at(&mut magic, 0)?;
        ensure!(
            magic != QCOW_MAGIC,
            "it is qcow2; convert it with `qemu-img convert -O raw`"
        );

        let mut disk = Self {
            image,
            bytes,
            scratch: None,
        };
        if !persist {
            let written = vec![0; usize::try_from(bytes)?.div_ceil(SECTOR_BYTES * 8)];
            disk.scratch = Some(Scratch {
                file: tempfile::tempfile_in(scratch_dir)?,
                written,
            });
        }
        Ok(disk)
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The number of the first sector of an access, which must be of whole sectors of the disk.
    fn first_sector(&self, offset: u64, length: usize) -> io::Result<usize> {
        let inside = offset.saturating_add(length as u64) <= self.bytes;
        match usize::try_from(offset) {
            Ok(offset) if inside && (offset | length).is_multiple_of(SECTOR_BYTES) => {
                Ok(offset / SECTOR_BYTES)
            }
            _ => Err(io::ErrorKind::InvalidInput.into()),
        }
    }

    pub fn read(&self, mut offset: u64, mut into: &mut [u8]) -> io::Result<()> {
        let Some(scratch) = &self.scratch else {
            return self.image.read_exact_at(into, offset);
        };
        while !into.is_empty() {
            let first = self.first_sector(offset, into.len())?;
            let diverted = scratch.holds(first);
            let sectors = (first..).take(into.len() / SECTOR_BYTES);
            let alike = sectors
                .take_while(|&sector| scratch.holds(sector) == diverted)
                .count();
            let (run, rest) = into.split_at_mut(alike * SECTOR_BYTES);
            (if diverted { &scratch.file } else { &self.image }).read_exact_at(run, offset)?;
            offset += run.len() as u64;
            into = rest;
        }
        Ok(())
    }

    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let first = self.first_sector(offset, bytes.len())?;
        self.destination().write_all_at(bytes, offset)?;
        if let Some(scratch) = &mut self.scratch {
            for sector in (first..).take(bytes.len() / SECTOR_BYTES) {
                scratch.written[sector / 8] |= 1 << (sector % 8);
            }
        }
        Ok(())
    }

    pub fn flush(&self) -> io::Result<()> {
        self.destination().sync_data()
    }

    fn destination(&self) -> &File {
        self.scratch
            .as_ref()
            .map_or(&self.image, |scratch| &scratch.file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_are_read_back_but_reach_the_image_only_with_persist() {
        for persist in [false, true] {
            let folder = tempfile::tempdir().unwrap();
            let option = DiskOption {
                path: folder.path().join("disk"),
                persist,
                mount_point: None,
            };
            std::fs::write(&option.path, [1; 2048]).unwrap();
            let mut disk = Disk::open(&option, folder.path()).unwrap();
            disk.write(512, &[2; 1024]).unwrap();
            assert!(disk.write(1536, &[3; 1024]).is_err() && disk.write(1, &[3; 512]).is_err());

            let changed = [&[1; 512][..], &[2; 1024], &[1; 512]].concat();
            let mut seen = [0; 2048];
            disk.read(0, &mut seen).unwrap();
            assert_eq!(seen[..], changed);
            let kept = std::fs::read(&option.path).unwrap();
            assert_eq!(kept, if persist { changed } else { vec![1; 2048] });
            assert_eq!(Disk::open(&option, folder.path()).is_err(), persist);
        }
    }
}
