//! A stand-in for the guest's kernel, and a small host for it to work on.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use fuse_backend_rs::abi::fuse_abi::{EntryOut, InHeader, Opcode, OutHeader, ROOT_ID};
use nix::errno::Errno;
use nix::sys::stat::Mode;
use tempfile::TempDir;
use vm_memory::ByteValued;

use file_server::{FileServer, Folder, Options, Share};

/// The contents of `outside/secret`, which is not shared.
pub const SECRET: &[u8] = b"what the guest was not given";

/// `outside`, and the shared `root`, `rw`, `rw2` and `modules`, which all hold ways out.
pub struct Host(TempDir);

impl Default for Host {
    fn default() -> Self {
        Self::new()
    }
}

impl Host {
    pub fn new() -> Self {
        Self::under(&std::env::temp_dir())
    }

    pub(crate) fn in_memory() -> Self {
        Self::under(Path::new("/dev/shm"))
    }

    fn under(folder: &Path) -> Self {
        let host = Self(tempfile::tempdir_in(folder).unwrap());
        fs::create_dir(host.path("outside")).unwrap();
        fs::write(host.path("outside/secret"), SECRET).unwrap();
        for share in ["root", "rw", "rw2", "modules"] {
            host.make_share(share);
        }
        host
    }

    pub(crate) fn make_share(&self, name: &str) {
        let share = self.path(name);
        fs::create_dir(&share).unwrap();
        fs::create_dir(share.join("folder")).unwrap();
        fs::write(share.join("file"), "contents").unwrap();
        symlink("../outside", share.join("relative")).unwrap();
        symlink(self.path("outside/secret"), share.join("absolute")).unwrap();
        nix::unistd::mkfifo(&share.join("fifo"), Mode::S_IRWXU).unwrap();
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    pub fn options(&self) -> Options {
        let folder = |name| Folder {
            host: self.path(name),
            guest: Path::new("/mnt").join(name),
        };
        Options {
            root: Some(self.path("root")),
            writable: vec![folder("rw"), folder("rw2")],
            modules: Some(folder("modules")),
            ..Options::default()
        }
    }

    /// Every file beneath a folder, and the folder itself.
    pub fn walk(&self, relative: &str) -> Vec<(PathBuf, fs::Metadata)> {
        let mut unvisited = vec![self.path(relative)];
        let mut files = Vec::new();
        while let Some(path) = unvisited.pop() {
            let metadata = fs::symlink_metadata(&path).unwrap();
            if metadata.is_dir() {
                if metadata.permissions().mode() & 0o700 != 0o700 {
                    fs::set_permissions(&path, fs::Permissions::from_mode(0o700)).unwrap();
                }
                unvisited.extend(
                    fs::read_dir(&path)
                        .unwrap()
                        .map(|entry| entry.unwrap().path()),
                );
            }
            files.push((path, metadata));
        }
        files.sort_by(|(one, _), (other, _)| one.cmp(other));
        files
    }
}

pub struct Guest(pub FileServer);

impl Guest {
    pub fn new(options: Options) -> Self {
        Self(FileServer::new(options).unwrap())
    }

    /// Sends a request as uid and gid 0, and checks the reply's framing.
    pub fn send(
        &self,
        share: Share,
        opcode: u32,
        node: u64,
        arguments: &[u8],
    ) -> nix::Result<Vec<u8>> {
        let len = u32::try_from(size_of::<InHeader>() + arguments.len()).unwrap();
        let header = InHeader {
            len,
            opcode,
            unique: 77,
            nodeid: node,
            ..InHeader::default()
        };
        let mut reply = b"left from the last request".to_vec();
        self.0
            .handle(share, &[header.as_slice(), arguments].concat(), &mut reply);
        let unanswered = [Opcode::Forget, Opcode::BatchForget, Opcode::Interrupt];
        if unanswered.iter().any(|&kind| kind as u32 == opcode) {
            assert!(reply.is_empty());
            return Ok(reply);
        }
        let OutHeader { len, error, unique } = parse(&reply);
        assert_eq!((len as usize, unique), (reply.len(), 77));
        let body = reply.split_off(size_of::<OutHeader>());
        assert!(error == 0 || (error < 0 && body.is_empty()));
        if error == 0 {
            Ok(body)
        } else {
            Err(Errno::from_raw(-error))
        }
    }

    /// The entry at a path from the top of a share.
    pub fn walk(&self, share: Share, path: &str) -> nix::Result<EntryOut> {
        path.split('/').try_fold(
            EntryOut {
                nodeid: ROOT_ID,
                ..EntryOut::default()
            },
            |parent, name| {
                let entry: EntryOut =
                    parse(&self.send(share, Opcode::Lookup as u32, parent.nodeid, &text(name))?);
                if entry.nodeid == 0 {
                    Err(Errno::ENOENT)
                } else {
                    Ok(entry)
                }
            },
        )
    }
}

pub fn text(name: &str) -> Vec<u8> {
    [name.as_bytes(), b"\0"].concat()
}

pub fn parse<T: ByteValued + Default>(bytes: &[u8]) -> T {
    let mut value = T::default();
    (value.as_mut_slice()).copy_from_slice(&bytes[..size_of::<T>()]);
    value
}
