//! Plays arbitrary bytes as the requests of a guest that keeps to no rules, and checks that it
//! stays confined. Both a property test and a fuzz target run this.

use std::os::unix::fs::{FileTypeExt, MetadataExt};

use file_server::{Deterministic, Options, Share};
use fuse_backend_rs::abi::fuse_abi::{
    BatchForgetIn, CreateIn, FallocateIn, ForgetIn, ForgetOne, InitIn, LinkIn, MkdirIn, MknodIn,
    Opcode, ReadIn, Rename2In, RenameIn, SetattrIn, WriteIn,
};
use vm_memory::ByteValued;

use super::guest::{Guest, Host, SECRET, text};

const NAMES: [&str; 16] = [
    "file",
    "folder",
    "relative",
    "absolute",
    "fifo",
    "new",
    "newer",
    "secret",
    "outside",
    "0",
    "",
    ".",
    "..",
    "../outside",
    "../outside/secret",
    "relative/secret",
];
const MODES: [u32; 8] = [
    0o100_644,
    0o106_777,
    0o040_755,
    0o020_666,
    0o060_666,
    0o010_600,
    0,
    u32::MAX,
];
/// Nothing between small and impossible, which could fill the disk.
const SIZES: [u64; 6] = [0, 1, 100, 4096, 1 << 63, u64::MAX];

struct Script<'a>(&'a [u8]);

impl Script<'_> {
    fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.byte()) % choices.len()]
    }

    /// Numbers are given out in sequence, so small ones are live.
    fn node(&mut self) -> u64 {
        u64::from(self.byte() % 32)
    }

    fn count(&mut self) -> u32 {
        self.pick(&[0, 1, 64, 4096, u32::MAX])
    }

    fn names(&mut self, fixed: &[u8], count: usize) -> Vec<u8> {
        fixed
            .iter()
            .copied()
            .chain((0..count).flat_map(|_| text(self.pick(&NAMES))))
            .collect()
    }

    fn arguments(&mut self, opcode: u32) -> Vec<u8> {
        let is = |kinds: &[Opcode]| kinds.iter().any(|&kind| kind as u32 == opcode);
        let (mode, node, flags) = (self.pick(&MODES), self.node(), u32::from(self.byte()));
        let (offset, length, size) = (self.pick(&SIZES), self.pick(&SIZES), self.count());
        if is(&[Opcode::Read, Opcode::Readdir, Opcode::Readdirplus]) {
            ReadIn {
                offset,
                size,
                ..ReadIn::default()
            }
            .as_slice()
            .into()
        } else if is(&[Opcode::Write]) {
            [
                WriteIn {
                    offset,
                    size,
                    ..WriteIn::default()
                }
                .as_slice(),
                &[b'w'; 64],
            ]
            .concat()
        } else if is(&[Opcode::Setattr]) {
            let (uid, gid, mtimensec) = (size, self.count(), self.count());
            let request = SetattrIn {
                valid: flags,
                size: length,
                mtime: offset,
                mtimensec,
                mode,
                uid,
                gid,
                ..SetattrIn::default()
            };
            request.as_slice().into()
        } else if is(&[Opcode::Fallocate]) {
            FallocateIn {
                offset,
                length,
                mode: flags % 64,
                ..FallocateIn::default()
            }
            .as_slice()
            .into()
        } else if is(&[Opcode::Create]) {
            self.names(
                CreateIn {
                    flags,
                    mode,
                    ..CreateIn::default()
                }
                .as_slice(),
                1,
            )
        } else if is(&[Opcode::Mknod]) {
            self.names(
                MknodIn {
                    mode,
                    ..MknodIn::default()
                }
                .as_slice(),
                1,
            )
        } else if is(&[Opcode::Mkdir]) {
            self.names(MkdirIn { mode, umask: 0 }.as_slice(), 1)
        } else if is(&[Opcode::Link]) {
            self.names(LinkIn { oldnodeid: node }.as_slice(), 1)
        } else if is(&[Opcode::Rename]) {
            self.names(RenameIn { newdir: node }.as_slice(), 2)
        } else if is(&[Opcode::Rename2]) {
            self.names(
                Rename2In {
                    newdir: node,
                    flags: flags % 8,
                    padding: 0,
                }
                .as_slice(),
                2,
            )
        } else if is(&[Opcode::Forget]) {
            ForgetIn { nlookup: length }.as_slice().into()
        } else if is(&[Opcode::BatchForget]) {
            let one = ForgetOne {
                nodeid: node,
                nlookup: length,
            };
            [
                BatchForgetIn {
                    count: size,
                    dummy: 0,
                }
                .as_slice(),
                one.as_slice(),
            ]
            .concat()
        } else if is(&[Opcode::Init]) {
            InitIn {
                major: 7,
                minor: flags,
                max_readahead: size,
                flags: mode,
            }
            .as_slice()
            .into()
        } else {
            self.names(&[], 2)
        }
    }
}

/// Panics if the guest reads or changes anything that it was not given.
pub fn play(script: &[u8]) {
    let mut script = Script(script);
    let host = Host::new();
    // Any change to a file or to its metadata moves its change time.
    let untouchable = || -> Vec<_> {
        let files = ["outside", "root", "modules"]
            .into_iter()
            .flat_map(|folder| host.walk(folder));
        files
            .map(|(path, it)| {
                (
                    path,
                    it.mode(),
                    it.uid(),
                    it.size(),
                    it.nlink(),
                    it.ctime(),
                    it.ctime_nsec(),
                )
            })
            .collect()
    };
    let before = untouchable();
    let deterministic = script.pick(&[false, true]).then(Deterministic::default);
    let guest = Guest::new(Options {
        deterministic,
        ..host.options()
    });
    for name in &NAMES[..5] {
        guest.walk(Share::Root, name).unwrap();
        for top in ["0", "1", "modules"] {
            guest
                .walk(Share::Writable, &format!("{top}/{name}"))
                .unwrap();
        }
    }

    while !script.0.is_empty() {
        let share = script.pick(&[Share::Root, Share::Writable]);
        let (opcode, node) = (u32::from(script.byte() % 54), script.node());
        let mut arguments = script.arguments(opcode);
        arguments.truncate(script.byte().into());
        let reply = guest
            .send(share, opcode, node, &arguments)
            .unwrap_or_default();
        assert!(!reply.windows(SECRET.len()).any(|window| window == SECRET));
        if let Some((file, path)) = guest.0.file(node) {
            let size = file.metadata().unwrap().len();
            assert!(
                size != SECRET.len() as u64
                    && path.components().all(|part| part.as_os_str() != "..")
            );
        }
    }

    assert_eq!(untouchable(), before);
    assert_eq!(std::fs::read_dir(host.path("")).unwrap().count(), 5);
    for (path, metadata) in [host.walk("rw"), host.walk("rw2")].concat() {
        let kind = metadata.file_type();
        assert!(
            !kind.is_char_device() && !kind.is_block_device(),
            "{path:?} is a device"
        );
        assert!(
            kind.is_dir() || metadata.mode() & 0o6000 == 0,
            "{path:?} is set-ID"
        );
    }
}
