//! Pages of the host's files that a process has mapped and never touched, such as names in a JVM's archive.

use guest_walker::{FileKey, PAGE_SIZE};
use parking_lot::Mutex;
use protocol::{Link, calls};
use rustc_hash::FxHashMap;

/// Past this many, all are forgotten, and asked for again when they are next needed.
const MAX_PAGES: usize = 2048;

type FileOffset = (FileKey, u64);

pub struct SharedPages {
    link: Link,
    /// One that cannot be had is empty.
    pages: Mutex<FxHashMap<FileOffset, Box<[u8]>>>,
}

impl SharedPages {
    pub fn new(link: Link) -> Self {
        let pages = Mutex::default();
        Self { link, pages }
    }

    pub fn read(&self, file: FileKey, offset: u64, into: &mut [u8]) -> Option<()> {
        let within = usize::try_from(offset).ok()? % PAGE_SIZE;
        let (mut pages, start) = (self.pages.lock(), offset - within as u64);
        if pages.len() >= MAX_PAGES {
            pages.clear();
        }
        let page = pages.entry((file, start)).or_insert_with(|| {
            let call = calls::SharedPage {
                inode: file.inode(),
                size: file.size(),
                offset: start,
            };
            (self.link.borrow_reply(call, |page| (*page.0).into())).unwrap_or_default()
        });
        into.copy_from_slice(page.get(within..)?.get(..into.len())?);
        Some(())
    }
}
