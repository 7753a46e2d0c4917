//! The user's cache folder: entries appear whole or not at all, and one process builds each.

use std::fs::{self, File, TryLockError};
use std::io::{self};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};

use crate::error::{During, Error};

/// Held by whoever fetches a kernel or QEMU.
pub(crate) const FETCH_LOCK: &str = "fetch";
pub(crate) const DAY: Duration = Duration::from_secs(86_400);

pub(crate) fn path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

pub(crate) fn users_caches() -> Option<PathBuf> {
    (path_variable("XDG_CACHE_HOME").filter(|dir| dir.is_absolute()))
        .or_else(|| Some(std::env::home_dir()?.join(".cache")))
}

#[derive(Clone, Debug)]
pub struct Cache {
    dir: PathBuf,
}

impl Cache {
    /// `$VMPROF_CACHE`, else `$XDG_CACHE_HOME/vmprof`, else `~/.cache/vmprof`.
    pub fn open() -> Result<Self, Error> {
        let dir = path_variable("VMPROF_CACHE")
            .or_else(|| Some(users_caches()?.join("vmprof")))
            .ok_or(Error::NoCacheFolder)?;
        Self::at(&dir)
    }

    pub fn at(dir: &Path) -> Result<Self, Error> {
        fs::create_dir_all(dir).writing_cache(dir)?;
        let dir = dir.canonicalize().writing_cache(dir)?;
        Ok(Self { dir })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Removes the kernels, QEMU and all that was derived from files. It waits for any fetch.
    pub fn clear(&self) -> Result<(), Error> {
        let _lock = self.lock(FETCH_LOCK, || ())?;
        // Moved first, so that nothing is ever seen half removed.
        let doomed = self.staging(FETCH_LOCK)?;
        for name in ["names", "kernels", "qemu", "derived"] {
            let folder = self.dir.join(name);
            if folder.exists() {
                fs::rename(folder, doomed.path().join(name)).writing_cache(&self.dir)?;
            }
        }
        doomed.close().writing_cache(&self.dir)
    }

    /// Held until the file is dropped or its process dies.
    pub(crate) fn lock(&self, name: &str, on_wait: impl FnOnce()) -> Result<File, Error> {
        let acquire = || {
            let file = File::create(self.folder("locks")?.join(name))?;
            match file.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => {
                    on_wait();
                    file.lock()?;
                }
                Err(TryLockError::Error(cause)) => return Err(cause),
            }
            Ok(file)
        };
        acquire().writing_cache(&self.dir)
    }

    /// An empty scratch folder for the holder of the lock `name`. The fixed name means that what a
    /// killed process left behind is removed by the next one.
    pub(crate) fn staging(&self, name: &str) -> Result<tempfile::TempDir, Error> {
        let create = || {
            let folder = self.folder("staging")?;
            remove(&folder.join(name))?;
            let mut builder = tempfile::Builder::new();
            builder.prefix(name).rand_bytes(0).tempdir_in(folder)
        };
        create().writing_cache(&self.dir)
    }

    pub(crate) fn publish(&self, staged: &Path, path: &Path) -> Result<(), Error> {
        path.parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| fs::rename(staged, path))
            .writing_cache(&self.dir)
    }

    fn folder(&self, name: &str) -> io::Result<PathBuf> {
        let path = self.dir.join(name);
        fs::create_dir_all(&path)?;
        Ok(path)
    }
}

/// A short digest that changes when any of these files is replaced or edited.
pub(crate) fn fingerprint<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Result<String, Error> {
    let mut digest = Sha256::new();
    for path in paths {
        let meta = fs::metadata(path).during("read", path)?;
        digest.update(path.as_os_str().as_bytes());
        digest.update(meta.ino().to_le_bytes());
        digest.update(meta.size().to_le_bytes());
        digest.update(meta.mtime().to_le_bytes());
        digest.update(meta.mtime_nsec().to_le_bytes());
    }
    Ok(hex(&digest.finalize()[..12]))
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(crate) fn age(path: &Path) -> Option<Duration> {
    let modified = fs::metadata(path).and_then(|meta| meta.modified()).ok()?;
    Some(modified.elapsed().unwrap_or_default())
}

pub(crate) fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(meta) if meta.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}
