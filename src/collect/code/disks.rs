//! Files in the guest's ext4 disk images.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ext4_view::Ext4;
use profile::{DebugStore, Image};

/// Of a debug file, which is copied out.
const MAX_BYTES: u64 = 4 << 30;

#[derive(Clone)]
pub struct Disks {
    pub images: Vec<PathBuf>,
    pub scratch_dir: PathBuf,
}

impl Disks {
    /// Where the guest mounted each disk is unknown, so each tail of the path is tried.
    pub fn files_at<'a>(&'a self, path: &'a [u8]) -> impl Iterator<Item = ext4_view::File> + 'a {
        let images = (self.images.iter()).filter_map(|image| Ext4::load_from_path(image).ok());
        images.flat_map(move |image| {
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
