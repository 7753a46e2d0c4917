//! Decodes each FUSE request and hands it to the code that answers it.

use std::os::unix::fs::MetadataExt;

use fuse_backend_rs::abi::fuse_abi::{
    BatchForgetIn, CreateIn, ForgetIn, ForgetOne, FsOptions, InHeader, InitIn, InitOut,
    KERNEL_VERSION, LinkIn, MkdirIn, MknodIn, Opcode, OpenIn, ROOT_ID, Rename2In, RenameIn,
    StatfsOut, WriteIn,
};
use nix::errno::Errno;
use nix::unistd::UnlinkatFlags;

use crate::creating::NewEntry;
use crate::nodes::NodeId;
use crate::state::State;
use crate::tree::Identity;
use crate::wire::{Arguments, MAX_TRANSFER, Reply};
use crate::{Owner, Share};

/// The protocol of Linux 5.4, the first with virtio-fs.
const MINOR_VERSION: u32 = 31;
/// From this version on, a write that bypasses the guest's cache also invalidates it.
const COHERENT_DIRECT_IO: u32 = 39;
/// `FUSE_TMPFILE`, which [`Opcode`] lacks. It has the arguments and the reply of `CREATE`.
const TMPFILE: u32 = 51;
const PAGE_SIZE: u32 = 4096;

/// The requests that get more than `ENOSYS`, which tells the guest not to send that kind again.
///
/// `Opcode::from` transmutes, which is unsound for the numbers that the protocol skips.
const HANDLED: [Opcode; 29] = {
    use Opcode::*;
    [
        Lookup,
        Read,
        Getattr,
        Readlink,
        Readdir,
        Readdirplus,
        Forget,
        BatchForget,
        Write,
        Create,
        Setattr,
        Mkdir,
        Mknod,
        Symlink,
        Link,
        Unlink,
        Rmdir,
        Rename,
        Rename2,
        Fallocate,
        Fsync,
        Fsyncdir,
        Statfs,
        Open,
        Release,
        Ioctl,
        Interrupt,
        Init,
        Destroy,
    ]
};

/// Each share calls its own top folder node 1.
fn node_of(share: Share, number: u64) -> NodeId {
    if (share, number) == (Share::Writable, ROOT_ID) {
        NodeId::SHELF
    } else {
        NodeId(number)
    }
}

impl State {
    pub(super) fn answer(&mut self, share: Share, request: &[u8], reply: &mut Vec<u8>) {
        reply.clear();
        let mut arguments = Arguments::new(request);
        let Ok(header) = arguments.take::<InHeader>() else {
            return;
        };
        self.nodes.sweep();
        let opcode = HANDLED
            .into_iter()
            .find(|&opcode| opcode as u32 == header.opcode)
            .or((header.opcode == TMPFILE).then_some(Opcode::Create));
        match opcode {
            Some(Opcode::Interrupt) => {}
            Some(opcode @ (Opcode::Forget | Opcode::BatchForget)) => {
                // These have no reply in which to report a malformed request.
                self.forget(share, opcode, &header, arguments).ok();
            }
            _ => {
                let mut reply = Reply::new(reply);
                let outcome = opcode.ok_or(Errno::ENOSYS).and_then(|opcode| {
                    self.dispatch(share, opcode, &header, arguments, &mut reply)
                });
                reply.finish(&header, outcome.inspect_err(|&it| self.note_failure(it)));
            }
        }
    }

    fn dispatch(
        &mut self,
        share: Share,
        opcode: Opcode,
        header: &InHeader,
        mut arguments: Arguments,
        reply: &mut Reply,
    ) -> nix::Result<()> {
        let id = node_of(share, header.nodeid);
        let creator = Owner {
            uid: header.uid,
            gid: header.gid,
        };
        match opcode {
            Opcode::Init => reply.put(self.negotiate(share, arguments.take()?)?),
            Opcode::Lookup => reply.put(self.lookup(id, arguments.name()?)?),
            Opcode::Getattr => reply.put(self.get_attributes(id)?),
            Opcode::Readlink => self.read_link(id, reply)?,
            Opcode::Read => self.read(id, arguments.take()?, reply)?,
            Opcode::Readdir => self.list(id, arguments.take()?, false, reply)?,
            Opcode::Readdirplus => self.list(id, arguments.take()?, true, reply)?,
            Opcode::Statfs => reply.put(StatfsOut {
                st: self.file_system_statistics(id)?,
            }),
            Opcode::Setattr => reply.put(self.set_attributes(id, arguments.take()?)?),
            Opcode::Write => {
                let request: WriteIn = arguments.take()?;
                reply.put(self.write(id, request, arguments.bytes(request.size as usize)?)?);
            }
            Opcode::Create => {
                let CreateIn { mode, flags, .. } = arguments.take()?;
                let entry = if header.opcode == TMPFILE {
                    self.create_unnamed(id, mode, creator)?
                } else {
                    self.create_or_open(id, arguments.name()?, mode, flags.cast_signed(), creator)?
                };
                reply.put(entry);
                reply.put(self.open(NodeId(entry.nodeid), flags)?);
            }
            Opcode::Open if share == Share::Writable && self.follows_opens() => {
                reply.put(self.open(id, arguments.take::<OpenIn>()?.flags)?);
            }
            Opcode::Release => self.descriptors.released(id),
            Opcode::Mkdir => {
                let new = NewEntry::Folder {
                    mode: arguments.take::<MkdirIn>()?.mode,
                };
                reply.put(self.create(id, arguments.name()?, new, creator)?);
            }
            Opcode::Mknod => {
                let new = NewEntry::File {
                    mode: arguments.take::<MknodIn>()?.mode,
                };
                reply.put(self.create(id, arguments.name()?, new, creator)?);
            }
            Opcode::Symlink => {
                let (name, target) = (arguments.name()?, arguments.text()?);
                reply.put(self.create(id, name, NewEntry::Symlink { target }, creator)?);
            }
            Opcode::Link => {
                let file = node_of(share, arguments.take::<LinkIn>()?.oldnodeid);
                reply.put(self.link(file, id, arguments.name()?)?);
            }
            Opcode::Unlink => self.remove(id, arguments.name()?, UnlinkatFlags::NoRemoveDir)?,
            Opcode::Rmdir => self.remove(id, arguments.name()?, UnlinkatFlags::RemoveDir)?,
            Opcode::Rename => {
                let to = node_of(share, arguments.take::<RenameIn>()?.newdir);
                self.rename((id, arguments.name()?), (to, arguments.name()?), 0)?;
            }
            Opcode::Rename2 => {
                let Rename2In { newdir, flags, .. } = arguments.take()?;
                self.rename(
                    (id, arguments.name()?),
                    (node_of(share, newdir), arguments.name()?),
                    flags,
                )?;
            }
            Opcode::Fallocate => self.allocate(id, arguments.take()?)?,
            Opcode::Fsync | Opcode::Fsyncdir => self.sync(id)?,
            // Overlayfs asks for a file's flags when it copies it up, and expects this answer.
            Opcode::Ioctl => return Err(Errno::ENOTTY),
            Opcode::Destroy => {}
            _ => return Err(Errno::ENOSYS),
        }
        Ok(())
    }

    fn forget(
        &mut self,
        share: Share,
        opcode: Opcode,
        header: &InHeader,
        mut arguments: Arguments,
    ) -> nix::Result<()> {
        let mut forget = |number, count| {
            let id = node_of(share, number);
            if self.nodes.forget(id, count)
                && let Some(Ok(held)) = self.descriptors.close(id).map(|it| it.metadata())
                && held.nlink() == 0
            {
                self.attributes.deleted(Identity::of(&held));
            }
        };
        if matches!(opcode, Opcode::Forget) {
            forget(header.nodeid, arguments.take::<ForgetIn>()?.nlookup);
        } else {
            for _ in 0..arguments.take::<BatchForgetIn>()?.count {
                let ForgetOne { nodeid, nlookup } = arguments.take()?;
                forget(nodeid, nlookup);
            }
        }
        Ok(())
    }

    fn negotiate(&mut self, share: Share, guest: InitIn) -> nix::Result<InitOut> {
        if guest.major != KERNEL_VERSION || guest.minor < MINOR_VERSION {
            return Err(Errno::EPROTO);
        }
        let mut wanted = FsOptions::ASYNC_READ
            | FsOptions::BIG_WRITES
            | FsOptions::MAX_PAGES
            | FsOptions::PARALLEL_DIROPS
            | FsOptions::CACHE_SYMLINKS
            | FsOptions::DO_READDIRPLUS
            | FsOptions::READDIRPLUS_AUTO;
        if share == Share::Writable && !self.attributes.is_deterministic() {
            wanted |= FsOptions::AUTO_INVAL_DATA;
            self.appends_directly = guest.minor >= COHERENT_DIRECT_IO;
        }
        let flags = wanted.bits() & u64::from(guest.flags);
        Ok(InitOut {
            major: KERNEL_VERSION,
            minor: MINOR_VERSION,
            max_readahead: guest.max_readahead,
            flags: u32::try_from(flags).expect("masked by 32 bits"),
            max_write: MAX_TRANSFER,
            max_pages: u16::try_from(MAX_TRANSFER / PAGE_SIZE).expect("256 pages"),
            time_gran: 1,
            ..InitOut::default()
        })
    }
}
