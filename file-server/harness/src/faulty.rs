//! Plays arbitrary bytes as the requests of a guest that keeps to no rules, and checks that it
//! stays confined. Both a property test and a fuzz target run this.

use std::cell::Cell;

use file_server::Share;
use fuse_backend_rs::abi::fuse_abi::{
    BatchForgetIn, CreateIn, FallocateIn, ForgetIn, ForgetOne, InitIn, LinkIn, MkdirIn, MknodIn,
    Opcode, OpenIn, ReadIn, Rename2In, RenameIn, SetattrIn, WriteIn,
};
use vm_memory::ByteValued;

use super::guest::{Guest, SECRET, text};
use super::watched::WatchedHost;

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

/// The first of [`NAMES`] are in each share from the start.
const STARTING_FILES: usize = 5;
const TOPS: [(Share, &str); 4] = [
    (Share::Root, ""),
    (Share::Writable, "0/"),
    (Share::Writable, "1/"),
    (Share::Writable, "modules/"),
];
const TMPFILE: u32 = 51;

struct Script<'a> {
    bytes: &'a [u8],
    guest: &'a Guest,
    /// Each is looked up when it is first named, and is 0 if it has gone by then.
    starting_nodes: [Option<u64>; TOPS.len() * STARTING_FILES],
}

impl Script<'_> {
    fn byte(&mut self) -> u8 {
        self.bytes.split_off_first().copied().unwrap_or(0)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.byte()) % choices.len()]
    }

    /// A file that was there from the start, or else a small number: they are given out in sequence.
    fn node(&mut self) -> u64 {
        let choice = usize::from(self.byte() % 40);
        let Some(node) = self.starting_nodes.get_mut(choice) else {
            return (choice - self.starting_nodes.len()) as u64;
        };
        *node.get_or_insert_with(|| {
            let (share, top) = TOPS[choice / STARTING_FILES];
            let path = format!("{top}{}", NAMES[choice % STARTING_FILES]);
            self.guest
                .walk(share, &path)
                .map_or(0, |entry| entry.nodeid)
        })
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
        let (mode, flags) = (self.pick(&MODES), u32::from(self.byte()));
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
                    flags: flags << 3,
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
        } else if is(&[Opcode::Create]) || opcode == TMPFILE {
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
            let oldnodeid = self.node();
            self.names(LinkIn { oldnodeid }.as_slice(), 1)
        } else if is(&[Opcode::Rename]) {
            let newdir = self.node();
            self.names(RenameIn { newdir }.as_slice(), 2)
        } else if is(&[Opcode::Rename2]) {
            let newdir = self.node();
            self.names(
                Rename2In {
                    newdir,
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
                nodeid: self.node(),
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
        } else if is(&[Opcode::Open]) {
            OpenIn {
                flags: flags << 3 | flags & 3,
                fuse_flags: 0,
            }
            .as_slice()
            .into()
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
    thread_local!(static HOST: Cell<Option<WatchedHost>> = const { Cell::new(None) });
    // After a panic it is not put back.
    let mut host = HOST.take().unwrap_or_else(WatchedHost::new);
    let guest = host.new_guest(script.first().is_some_and(|byte| byte % 2 == 1));
    let mut script = Script {
        bytes: script.get(1..).unwrap_or_default(),
        guest: &guest,
        starting_nodes: Default::default(),
    };
    while !script.bytes.is_empty() {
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
    drop(guest);
    host.check_and_restore();
    HOST.set(Some(host));
}
