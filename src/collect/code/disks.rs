//! Files in the guest's ext4 disk images.

use std::error::Error;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bootsector::pio::Slice;
use ext4_view::{Ext4, Ext4Read};
use profile::{DebugStore, Image};

/// Of a debug file, which is copied out.
const MAX_BYTES: u64 = 4 << 30;
/// The guest writes its own table of partitions.
const MAX_TABLE_BYTES: u64 = 1 << 20;
const MAX_PARTITIONS: usize = 128;

#[derive(Clone)]
pub struct Disks {
    pub images: Vec<PathBuf>,
    pub scratch_dir: PathBuf,
}

/// Where the superblock has the flags that ask for the journal to be replayed, and for checksums.
const STRICTNESS: [(u64, u8); 2] = [(1024 + 0x60, 0x04), (1024 + 0x65, 0x04)];

struct Partition {
    image: File,
    start: u64,
    /// While a file system is mounted, its journal need not be in a state to be read. What is found
    /// without it is checked all the same, by the guest's pages or by a build id.
    is_lenient: bool,
}

impl Ext4Read for Partition {
    fn read(&mut self, at: u64, into: &mut [u8]) -> Result<(), Box<dyn Error + Send + Sync>> {
        (self.image).read_exact_at(into, self.start.saturating_add(at))?;
        for (place, flag) in STRICTNESS.into_iter().filter(|_| self.is_lenient) {
            let byte =
                (place.checked_sub(at)).and_then(|it| into.get_mut(usize::try_from(it).ok()?));
            byte.into_iter().for_each(|byte| *byte &= !flag);
        }
        Ok(())
    }
}

/// That which fills a raw image, or those in its partitions.
fn file_systems(image: &Path) -> Vec<Ext4> {
    let Ok(file) = File::open(image) else {
        return Vec::new();
    };
    let table = Slice::new(&file, 0, Some(MAX_TABLE_BYTES));
    let partitions = bootsector::list_partitions(table, &Default::default()).unwrap_or_default();
    let starts = (partitions.iter().take(MAX_PARTITIONS)).map(|it| it.first_byte);
    let load = |start, is_lenient| {
        let image = file.try_clone().ok()?;
        Ext4::load(Box::new(Partition {
            image,
            start,
            is_lenient,
        }))
        .ok()
    };
    ([0].into_iter().chain(starts))
        .filter_map(|start| load(start, false).or_else(|| load(start, true)))
        .collect()
}

impl Disks {
    pub fn can_read(image: &Path) -> bool {
        !file_systems(image).is_empty()
    }

    /// Where the guest mounted each disk is unknown, so each tail of the path is tried.
    pub fn files_at<'a>(&'a self, path: &'a [u8]) -> impl Iterator<Item = ext4_view::File> + 'a {
        (self.images.iter().flat_map(|image| file_systems(image))).flat_map(move |image| {
            let starts = (0..path.len()).filter(|&at| path[at] == b'/');
            starts.filter_map(move |at| image.open(&path[at..]).ok())
        })
    }
}

impl DebugStore for Disks {
    fn at(&self, path: &Path) -> Option<Image> {
        let mut files = self.files_at(path.as_os_str().as_bytes());
        let mut found = files.find(|it| it.metadata().len() <= MAX_BYTES)?;
        let mut copy = tempfile::tempfile_in(&self.scratch_dir).ok()?;
        io::copy(&mut found, &mut copy).ok()?;
        Some(copy.into())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::process::Command;

    use super::*;

    #[test]
    fn a_file_is_found_in_a_partition_that_is_mounted() {
        let folder = tempfile::tempdir().unwrap();
        let script = "mkdir -p root/bin; echo text >root/bin/file
            mkfs.ext4 -q -d root part.img 8M; debugfs -w -R 'feature needs_recovery' part.img
            truncate -s 10M disk.img; printf 'label: gpt\\nstart=2048\\n' | sfdisk disk.img
            dd if=part.img of=disk.img bs=1M seek=1 conv=notrunc";
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", script])
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        let made = shell.current_dir(&folder).output().unwrap();
        assert!(made.status.success(), "{made:?}");

        let disks = Disks {
            images: vec![folder.path().join("disk.img")],
            scratch_dir: folder.path().into(),
        };
        let mut text = String::new();
        (disks.files_at(b"/mnt/bin/file").next().unwrap())
            .read_to_string(&mut text)
            .unwrap();
        assert_eq!(text, "text\n");
        assert!(!Disks::can_read(&folder.path().join("root/bin/file")));
    }
}
