//! The user's snapshots: each is one file, which appears whole or not at all and is never changed.

mod file;

use std::fs::{self, DirBuilder, File, Metadata};
use std::hash::{Hash, Hasher};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

pub use file::{Manifest, Snapshot, State};
use images::Cache;
use nix::unistd::geteuid;
use twox_hash::XxHash3_64;

const PARTIAL: &str = ".partial";
/// A file that is being saved is written to all the time. One that is not was left by a killed run.
const PARTIAL_LIFETIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Key {
    /// Of the user's options.
    pub name: u64,
    /// Of the programs and files that were booted.
    pub stamp: u64,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unusable {
    #[error("does not exist")]
    Absent,
    #[error("is stale, since vmprof, a kernel, QEMU or this machine has changed")]
    Stale,
    #[error("is damaged")]
    Damaged,
}

pub fn digest(value: impl Hash) -> u64 {
    let mut hasher = XxHash3_64::new();
    value.hash(&mut hasher);
    hasher.finish()
}

pub struct StoredSnapshot {
    /// `None` if it cannot be read.
    pub description: Option<String>,
    /// On the disk.
    pub bytes: u64,
    pub last_used: SystemTime,
}

pub struct Snapshots {
    dir: PathBuf,
    limit_bytes: u64,
}

fn disk_bytes(metadata: &Metadata) -> u64 {
    metadata.blocks() * 512
}

impl Snapshots {
    /// The calling user's, of which the least recently used go once they exceed `limit_bytes`.
    pub fn of(cache: &Cache, limit_bytes: u64) -> Self {
        Self {
            dir: cache.dir().join(format!("snapshots-{}", geteuid())),
            limit_bytes,
        }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The most recently used first.
    pub fn list(&self) -> Vec<StoredSnapshot> {
        let describe = |(path, metadata): (PathBuf, Metadata)| {
            let snapshot = File::open(&path).ok().and_then(Snapshot::read);
            Some(StoredSnapshot {
                description: snapshot.map(|snapshot| snapshot.manifest.description),
                bytes: disk_bytes(&metadata),
                last_used: metadata.modified().ok()?,
            })
        };
        let whole = self.files().filter(|(path, _)| !is_partial(path));
        whole.filter_map(describe).collect()
    }

    /// A run that is using one keeps it until it ends.
    pub fn clear(&self) -> io::Result<()> {
        match fs::remove_dir_all(&self.dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    pub(crate) fn open(&self, key: Key) -> Result<Snapshot, Unusable> {
        self.check_private().map_err(|_| Unusable::Absent)?;
        let file = File::open(self.path(key));
        let snapshot = Snapshot::read(file.map_err(|_| Unusable::Absent)?);
        let snapshot = snapshot.ok_or(Unusable::Damaged)?;
        if snapshot.manifest.stamp != key.stamp {
            return Err(Unusable::Stale);
        }
        // Without this it is only evicted sooner.
        let _ = snapshot.file.set_modified(SystemTime::now());
        Ok(snapshot)
    }

    pub(crate) fn save(&self, key: Key, ram: &File, manifest: &Manifest) -> io::Result<()> {
        let mut folder = DirBuilder::new();
        folder.recursive(true).mode(0o700).create(&self.dir)?;
        self.check_private()?;
        self.trim();
        let partial = tempfile::Builder::new()
            .suffix(PARTIAL)
            .tempfile_in(&self.dir)?;
        Snapshot::write(partial.as_file(), ram, manifest)?;
        if disk_bytes(&partial.as_file().metadata()?) > self.limit_bytes {
            return Err(io::Error::other("it is larger than the limit"));
        }
        partial.persist(self.path(key))?;
        self.trim();
        Ok(())
    }

    fn path(&self, key: Key) -> PathBuf {
        self.dir.join(format!("{:016x}", key.name))
    }

    /// Whoever could plant a snapshot would run code with all that the user shares with a guest.
    fn check_private(&self) -> io::Result<()> {
        let folder = fs::symlink_metadata(&self.dir)?;
        if folder.uid() == geteuid().as_raw() && folder.mode() & 0o022 == 0 {
            Ok(())
        } else {
            Err(io::Error::other("others can write to that folder"))
        }
    }

    /// The most recently used first.
    fn files(&self) -> impl Iterator<Item = (PathBuf, Metadata)> {
        let entries = fs::read_dir(&self.dir).into_iter().flatten().flatten();
        let mut files: Vec<_> = entries
            .filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)))
            .collect();
        files.sort_by_key(|(_, metadata)| metadata.modified().ok());
        files.into_iter().rev()
    }

    fn trim(&self) {
        let mut total_bytes = 0;
        for (path, metadata) in self.files() {
            let is_spent = if is_partial(&path) {
                let age = metadata.modified().ok().and_then(|at| at.elapsed().ok());
                age > Some(PARTIAL_LIFETIME)
            } else {
                total_bytes += disk_bytes(&metadata);
                total_bytes > self.limit_bytes
            };
            if is_spent {
                // Another run may have been quicker.
                let _ = fs::remove_file(path);
            }
        }
    }
}

fn is_partial(path: &Path) -> bool {
    path.to_string_lossy().ends_with(PARTIAL)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{FileExt, PermissionsExt};

    use super::*;
    use crate::command::memory_file;

    const RAM_BYTES: u64 = 64 << 20;
    const USED_BYTES: usize = 1 << 20;

    fn save(snapshots: &Snapshots, name: u64) -> io::Result<Key> {
        let ram = memory_file("ram", RAM_BYTES)?;
        ram.write_all_at(&vec![7; USED_BYTES], 4096)?;
        ram.write_all_at(&vec![0; 8 * USED_BYTES], 8 << 20)?;
        let key = Key { name, stamp: 5 };
        let manifest = Manifest {
            description: name.to_string(),
            stamp: key.stamp,
            ..Manifest::default()
        };
        snapshots.save(key, &ram, &manifest).map(|()| key)
    }

    fn store(limit_bytes: u64) -> (tempfile::TempDir, Snapshots) {
        let dir = tempfile::tempdir().unwrap();
        let snapshots = Snapshots::of(&Cache::at(dir.path()).unwrap(), limit_bytes);
        (dir, snapshots)
    }

    #[test]
    fn a_change_anywhere_in_the_file_is_noticed() {
        let (_dir, snapshots) = store(u64::MAX);
        let key = save(&snapshots, 1).unwrap();
        let is_whole = || snapshots.open(key).is_ok_and(|it| it.is_whole());
        let file = File::options()
            .read(true)
            .write(true)
            .open(snapshots.path(key));
        let file = file.unwrap();
        let length = file.metadata().unwrap().len();
        for at in [0, 5000, 9 << 20].into_iter().chain(RAM_BYTES..length) {
            let mut byte = [0];
            file.read_exact_at(&mut byte, at).unwrap();
            file.write_all_at(&[!byte[0]], at).unwrap();
            assert!(!is_whole(), "{at}");
            file.write_all_at(&byte, at).unwrap();
            assert!(is_whole(), "{at}");
        }
        let stale = snapshots.open(Key { stamp: 6, ..key });
        assert_eq!(stale.err(), Some(Unusable::Stale));
        for length in [length - 1, 4096, 3, 0] {
            file.set_len(length).unwrap();
            assert!(!is_whole(), "{length}");
        }
    }

    #[test]
    fn the_least_recently_used_and_what_a_killed_run_left_make_room() {
        let (_dir, snapshots) = store(5 * USED_BYTES as u64 / 2);
        let [first, _] = [1, 2].map(|name| save(&snapshots, name).unwrap());
        let left = snapshots.dir().join(format!("killed{PARTIAL}"));
        let long_ago = SystemTime::now() - 2 * PARTIAL_LIFETIME;
        File::create(&left).unwrap().set_modified(long_ago).unwrap();
        snapshots.open(first).unwrap();
        save(&snapshots, 3).unwrap();
        let kept = snapshots.list().into_iter().flat_map(|it| it.description);
        let mut kept: Vec<_> = kept.collect();
        kept.sort();
        assert_eq!(kept, ["1", "3"]);
        assert!(!left.exists());

        let (_dir, small) = store(4096);
        assert!(save(&small, 1).is_err() && small.files().count() == 0);
    }

    #[test]
    fn snapshots_are_private_and_a_folder_that_is_not_is_not_trusted() {
        let (_dir, snapshots) = store(u64::MAX);
        let key = save(&snapshots, 1).unwrap();
        let mode = |path: &Path| path.metadata().unwrap().mode() & 0o777;
        assert_eq!(mode(snapshots.dir()), 0o700);
        assert_eq!(mode(&snapshots.path(key)), 0o600);
        fs::set_permissions(snapshots.dir(), fs::Permissions::from_mode(0o777)).unwrap();
        assert_eq!(snapshots.open(key).err(), Some(Unusable::Absent));
        assert!(save(&snapshots, 2).is_err());
    }
}
