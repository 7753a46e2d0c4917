//! The cache's entries that are made from other files. Each has a checksum beside it, and is made
//! again if it no longer matches.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::Cache;
use crate::cache::{DAY, age, remove};
use crate::error::{During, Error};

/// Each rebuild of a user's kernel leaves derived files behind, so unused ones expire.
const UNUSED_LIFETIME: Duration = Duration::from_secs(14 * 86_400);
const COARSEST_FILE_TIME_SECONDS: i64 = 2;
const READ_BYTES: usize = 256 << 10;

struct Entry {
    path: PathBuf,
    checksum_file: PathBuf,
}

#[derive(PartialEq, Eq)]
enum Condition {
    Whole,
    Absent,
    /// As an earlier release left it.
    Unchecked,
    Damaged,
}

impl Entry {
    /// Postpones its expiry too.
    fn examine(&self) -> Condition {
        if !mark_used(&self.path) {
            return Condition::Absent;
        }
        if !mark_used(&self.checksum_file) {
            return Condition::Unchecked;
        }
        let noted = fs::read_to_string(&self.checksum_file).unwrap_or_default();
        let (expected, checked_state) = noted.split_once(' ').unwrap_or((&noted, ""));
        // Reading a kernel takes a tenth of a start, so one that nothing has touched since it was last
        // read is believed. Postponing its expiry touches it once a day.
        let state = settled_state(&self.path);
        if state.as_deref() == Some(checked_state) {
            return Condition::Whole;
        }
        if !checksum(&self.path).is_ok_and(|found| found == expected) {
            return Condition::Damaged;
        }
        if let Some(state) = state {
            // In a read-only cache it is read each time.
            let _ = self.note(&format!("{expected} {state}"));
        }
        Condition::Whole
    }

    fn note(&self, text: &str) -> io::Result<()> {
        let folder = self.checksum_file.parent().unwrap_or(&self.path);
        let readable = Permissions::from_mode(0o666);
        let mut file = tempfile::Builder::new()
            .permissions(readable)
            .tempfile_in(folder)?;
        file.write_all(text.as_bytes())?;
        Ok(file.persist(&self.checksum_file).map(drop)?)
    }
}

impl Cache {
    /// The file that holds what `build` returns. `key` is a file name, and must cover everything
    /// that the contents depend on.
    pub fn get_or_build<E: From<Error>>(
        &self,
        key: &str,
        build: impl FnOnce() -> Result<Vec<u8>, E>,
    ) -> Result<PathBuf, E> {
        self.derived(key, |path| {
            Ok(write_durably(path, &build()?).writing_cache(self.dir())?)
        })
    }

    /// Like [`Self::get_or_build`], for a `build` that itself creates a file or folder.
    pub(crate) fn derived<E: From<Error>>(
        &self,
        key: &str,
        build: impl FnOnce(&Path) -> Result<(), E>,
    ) -> Result<PathBuf, E> {
        let name = key.replace('/', "%");
        let folder = self.dir().join("derived");
        let entry = Entry {
            path: folder.join(&name),
            checksum_file: folder.join(format!("{name}.crc32")),
        };
        let _lock = match entry.examine() {
            Condition::Whole => return Ok(entry.path),
            condition => match self.lock(&name, || ()) {
                // A read-only cache stays usable.
                Err(_) if condition == Condition::Unchecked => return Ok(entry.path),
                lock => lock?,
            },
        };
        match entry.examine() {
            Condition::Whole => return Ok(entry.path),
            Condition::Damaged => eprintln!(
                "vmprof: {} is damaged; making it again",
                entry.path.display()
            ),
            Condition::Absent | Condition::Unchecked => {}
        }
        remove_expired(&folder);
        let staging = self.staging(&name)?;
        let [staged, old] = ["entry", "old"].map(|it| staging.path().join(it));
        build(&staged)?;
        let sum = checksum(&staged).writing_cache(self.dir())?;
        // A rename replaces only a file with a file.
        if entry.path.is_dir() || staged.is_dir() && entry.path.exists() {
            self.publish(&entry.path, &old)?;
        }
        self.publish(&staged, &entry.path)?;
        entry.note(&sum).writing_cache(self.dir())?;
        Ok(entry.path)
    }
}

fn walk(path: &Path) -> impl Iterator<Item = walkdir::Result<walkdir::DirEntry>> {
    walkdir::WalkDir::new(path).sort_by_file_name().into_iter()
}

fn checksum(path: &Path) -> io::Result<String> {
    let (mut sum, mut buffer) = (crc32fast::Hasher::new(), vec![0; READ_BYTES]);
    for found in walk(path) {
        let found = found?;
        if found.depth() > 0 {
            sum.update(found.file_name().as_bytes());
        }
        if found.file_type().is_file() {
            let mut file = File::open(found.path())?;
            while let length @ 1.. = file.read(&mut buffer)? {
                sum.update(&buffer[..length]);
            }
        }
    }
    Ok(format!("{:08x}", sum.finalize()))
}

/// Text that any later write changes. There is none for files so new that a write might get the
/// same time.
fn settled_state(path: &Path) -> Option<String> {
    let settled = UNIX_EPOCH.elapsed().ok()?.as_secs().cast_signed() - COARSEST_FILE_TIME_SECONDS;
    let mut sum = crc32fast::Hasher::new();
    for found in walk(path) {
        let it = (found.ok()?.metadata().ok()).filter(|it| it.ctime() < settled)?;
        sum.update(format!("{:?}", (it.ino(), it.size(), it.ctime(), it.ctime_nsec())).as_bytes());
    }
    Some(format!("{:08x}", sum.finalize()))
}

/// Without the sync, a power cut could leave an empty file under the final name for good.
fn write_durably(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(bytes)?;
    file.sync_data()
}

/// Postpones the entry's expiry, and says whether it exists.
fn mark_used(path: &Path) -> bool {
    let age = age(path);
    if age > Some(DAY) {
        // A read-only cache is still usable, and nothing expires from it.
        let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
    }
    age.is_some()
}

fn remove_expired(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if age(&entry.path()) > Some(UNUSED_LIFETIME) {
            // Renamed first, so that a folder is never seen half removed under its key.
            let doomed = folder.join(format!(".expired-{}", entry.file_name().display()));
            let _ = fs::rename(entry.path(), &doomed).and_then(|()| remove(&doomed));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    fn put(cache: &Cache, key: &str) -> PathBuf {
        let build = || Ok::<_, Error>(key.as_bytes().to_vec());
        cache.get_or_build(key, build).unwrap()
    }

    #[test]
    fn racing_users_build_an_entry_once() {
        let dir = tempfile::tempdir().unwrap();
        let builds = AtomicU32::new(0);
        let build = || {
            builds.fetch_add(1, Ordering::Relaxed);
            std::thread::sleep(Duration::from_millis(50));
            Ok::<_, Error>(b"table".to_vec())
        };
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    let cache = Cache::at(dir.path()).unwrap();
                    let path = cache.get_or_build("key", build).unwrap();
                    assert_eq!(fs::read(path).unwrap(), b"table");
                });
            }
        });
        assert_eq!(builds.into_inner(), 1);
    }

    #[test]
    fn a_failed_or_killed_build_leaves_no_entry() {
        let dir = tempfile::tempdir().unwrap();
        let cache = Cache::at(dir.path()).unwrap();
        let failed = cache.get_or_build("key", || Err(Error::NoCacheFolder));
        assert!(failed.is_err());
        fs::create_dir_all(dir.path().join("staging/key/entry")).unwrap();
        assert_eq!(fs::read(put(&cache, "key")).unwrap(), b"key");
    }

    #[test]
    fn a_damaged_entry_is_made_again() {
        let dir = tempfile::tempdir().unwrap();
        let cache = Cache::at(dir.path()).unwrap();
        for damaged in ["kez", "ke", "", "key and more"] {
            fs::write(put(&cache, "key"), damaged).unwrap();
            assert_eq!(fs::read(put(&cache, "key")).unwrap(), b"key");
        }

        std::thread::sleep(Duration::from_secs(3));
        let believed = put(&cache, "key");
        assert!(
            fs::read_to_string(believed.with_extension("crc32"))
                .unwrap()
                .contains(' ')
        );
        fs::write(believed, "kez").unwrap();
        assert_eq!(fs::read(put(&cache, "key")).unwrap(), b"key");

        let file_in_folder = || {
            let make =
                |to: &Path| fs::create_dir(to).and_then(|()| fs::write(to.join("file"), "whole"));
            let folder = cache.derived("folder", |to| make(to).writing_cache(to));
            folder.unwrap().join("file")
        };
        fs::write(file_in_folder(), "wholE").unwrap();
        assert_eq!(fs::read(file_in_folder()).unwrap(), b"whole");
        fs::remove_file(file_in_folder()).unwrap();
        assert_eq!(fs::read(file_in_folder()).unwrap(), b"whole");
    }

    #[test]
    fn only_unused_entries_expire() {
        let dir = tempfile::tempdir().unwrap();
        let cache = Cache::at(dir.path()).unwrap();
        let [used, unused] = ["used", "unused"].map(|key| put(&cache, key));
        for path in [&used, &unused] {
            let long_ago = SystemTime::now() - 2 * UNUSED_LIFETIME;
            File::open(path).unwrap().set_modified(long_ago).unwrap();
        }
        put(&cache, "used");
        put(&cache, "new");
        assert!(used.exists() && !unused.exists());
    }
}
