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

/// An image, and where in it a file system starts.
struct Partition(File, u64);

impl Ext4Read for Partition {
    fn read(&mut self, at: u64, into: &mut [u8]) -> Result<(), Box<dyn Error + Send + Sync>> {
        Ok(self.0.read_exact_at(into, self.1.saturating_add(at))?)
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
    ([0].into_iter().chain(starts))
        .filter_map(|start| Ext4::load(Box::new(Partition(file.try_clone().ok()?, start))).ok())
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
