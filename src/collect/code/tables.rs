//! What a walk needs of a file: built ahead of need where possible, and kept on disk rather than in memory.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::sync_channel;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use guest_walker::{TABLE_FORMAT, UnwindTable};
use images::Cache;
use memmap2::Mmap;
use parking_lot::Mutex;
use profile::{DebugRoots, Image};
use runtimes::Runtime;

use super::elf::Program;

/// A smaller program's table is built about as quickly as it is read.
const CACHED_FROM_BYTES: u64 = 4 << 20;
/// A guest that reads programs by the thousand is not about to run them all.
const PREBUILD_BACKLOG: usize = 64;
const MAX_PREBUILT: usize = 2048;

/// Tells one version of a host file from the next.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileVersion {
    inode: (u64, u64),
    changed: (i64, i64),
    pub size: u64,
}

impl FileVersion {
    pub fn of(file: &File) -> Option<Self> {
        let found = file.metadata().ok()?;
        let (inode, changed) = (
            (found.dev(), found.ino()),
            (found.ctime(), found.ctime_nsec()),
        );
        Some(Self {
            inode,
            changed,
            size: found.len(),
        })
    }
}

/// A stretch of a file.
#[derive(Clone)]
pub struct Table {
    file: Arc<File>,
    start: u64,
    len: u64,
}

impl Table {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn read_exact_at(&self, into: &mut [u8], offset: u64) -> io::Result<()> {
        self.file
            .read_exact_at(into, self.start.saturating_add(offset))
    }
}

#[derive(Clone, Default)]
pub struct Walkable {
    pub table: Option<Table>,
    pub runtime: Option<Arc<Runtime>>,
}

pub struct Tables {
    cache: Cache,
    debug_roots: DebugRoots,
    /// The tables of this run that are not in the cache, end to end.
    spool: Arc<File>,
    spool_end: AtomicU64,
    of_host_files: Mutex<HashMap<FileVersion, Arc<OnceLock<Walkable>>>>,
}

impl Tables {
    pub fn new(cache: Cache, debug_roots: DebugRoots) -> Result<Arc<Self>> {
        let spool = tempfile::tempfile_in(cache.dir()).with_context(|| {
            format!(
                "cannot write in {}; set VMPROF_CACHE",
                cache.dir().display()
            )
        })?;
        let (spool_end, of_host_files) = Default::default();
        Ok(Arc::new(Self {
            cache,
            debug_roots,
            spool: Arc::new(spool),
            spool_end,
            of_host_files,
        }))
    }

    /// A function to call with each file that the guest reads, well before it can run it.
    pub fn prebuilder(self: &Arc<Self>) -> impl Fn(File, String) + Send + Sync + use<> {
        let (sender, files) = sync_channel::<(File, String)>(PREBUILD_BACKLOG);
        let tables = self.clone();
        std::thread::spawn(move || {
            for (file, path) in files.iter().take(MAX_PREBUILT) {
                tables.of_host_file(&file, &path);
            }
        });
        move |file, path| {
            if Program::read(&file).is_some() {
                // If there is no room, the table is built when it is needed.
                let _ = sender.try_send((file, path));
            }
        }
    }

    /// For a file that the guest cannot change. Waits if another thread is building its table.
    pub fn of_host_file(&self, file: &File, path: &str) -> Walkable {
        let Some(version) = FileVersion::of(file) else {
            return Walkable::default();
        };
        let slot = self
            .of_host_files
            .lock()
            .entry(version)
            .or_default()
            .clone();
        let prepare = || Walkable {
            table: (self.cached(file, path, version.size)).or_else(|| self.build(file, path)),
            runtime: runtime_in(file),
        };
        slot.get_or_init(prepare).clone()
    }

    /// For this run alone: a guest's build ids are not to be believed.
    pub fn of_guest_file(&self, file: &File, path: &str) -> Walkable {
        Walkable {
            table: self.build(file, path),
            runtime: runtime_in(file),
        }
    }

    fn cached(&self, file: &File, path: &str, size: u64) -> Option<Table> {
        let build_id = Program::read(file)
            .filter(|_| size >= CACHED_FROM_BYTES)?
            .build_id?;
        let debug_file = self.debug_file(file, path);
        // One build may come with its `.debug_frame`, with it in a debug file, or without it.
        let kind = if debug_file.is_some() {
            "debug-unwind"
        } else {
            "unwind"
        };
        let key = format!("{}-{size}-{TABLE_FORMAT}.{kind}", hex::encode(&build_id));
        let cached = self.cache.get_or_build(&key, || {
            tracing::info!("building the unwind table of {path:?}, for this run and later ones");
            table_bytes(file, debug_file.as_deref())
        });
        let file = File::open(cached.ok()?).ok()?;
        Some(Table {
            len: file.metadata().ok()?.len(),
            file: Arc::new(file),
            start: 0,
        })
    }

    fn build(&self, file: &File, path: &str) -> Option<Table> {
        tracing::debug!("building the unwind table of {path:?}");
        let bytes = table_bytes(file, self.debug_file(file, path).as_deref()).ok()?;
        let len = bytes.len() as u64;
        let start = self.spool_end.fetch_add(len, Relaxed);
        self.spool.write_all_at(&bytes, start).ok()?;
        Some(Table {
            file: self.spool.clone(),
            start,
            len,
        })
    }

    fn debug_file(&self, file: &File, path: &str) -> Option<Arc<File>> {
        match self
            .debug_roots
            .find(&file.try_clone().ok()?.into(), path.as_bytes())?
        {
            Image::File(found) => Some(found),
            Image::Bytes(_) => None,
        }
    }
}

pub fn map(file: &File) -> io::Result<Mmap> {
    // SAFETY: a program can be gigabytes of which little is needed. The guest cannot write to this
    // file, and installers and linkers replace programs rather than edit them.
    unsafe { Mmap::map(file) }
}

fn runtime_in(file: &File) -> Option<Arc<Runtime>> {
    Runtime::recognise(&map(file).ok()?).map(Arc::new)
}

fn table_bytes(file: &File, debug_file: Option<&File>) -> Result<Vec<u8>> {
    Ok(
        UnwindTable::build(&map(file)?, debug_file.map(map).transpose()?.as_deref())?
            .as_bytes()
            .to_vec(),
    )
}
