//! A task's open files: what sort each is, and what to call it.

use std::io::Write;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use super::path::Paths;
use super::{KernelView, TaskRef};
use crate::image::object_layout::{SocketLayout, UnixLayout};
use crate::memory::index;
use crate::{PhysicalMemory, VirtAddr, Wait};

const S_IFMT: u32 = 0o170_000;
const S_IFIFO: u32 = 0o010_000;
const S_IFDIR: u32 = 0o040_000;
const S_IFBLK: u32 = 0o060_000;
const S_IFREG: u32 = 0o100_000;
const S_IFSOCK: u32 = 0o140_000;

const AF_UNIX: u16 = 1;
const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
const AF_NETLINK: u16 = 16;
const IPPROTO_TCP: u16 = 6;
const IPPROTO_UDP: u16 = 17;
const UNIX_PATH_MAX: u32 = 108;

pub(super) struct OpenFile<'a, M: ?Sized> {
    view: &'a KernelView<'a, M>,
    file: VirtAddr,
    inode: VirtAddr,
    format: u32,
}

impl<'a, M: PhysicalMemory + ?Sized> OpenFile<'a, M> {
    pub fn of(task: TaskRef<'a, M>, descriptor: u32) -> Option<Self> {
        let (view, layouts) = (task.view, &task.view.tables.facts.layouts);
        let layout = layouts.objects.descriptors.as_ref()?;
        let table = view.pointer(task.pointer(layout.task_files)?.plus(layout.files_table))?;
        (descriptor < view.u32(table.plus(layout.table_length))?).then_some(())?;
        let files = view.pointer(table.plus(layout.table_files))?;
        let file = view.pointer(files.plus(8 * u64::from(descriptor)))?;
        let inode = view.pointer(file.plus(layouts.mapping.as_ref()?.file_inode))?;
        Some(Self {
            view,
            file,
            inode,
            format: view.u32(inode.plus(layout.inode_mode))? & S_IFMT,
        })
    }

    /// What it is to wait for such a file.
    pub fn wait(&self) -> Option<Wait> {
        match self.format {
            S_IFIFO => Some(Wait::Pipe),
            S_IFSOCK => Some(Wait::Socket),
            // An eventfd and its kind are regular files in newer kernels, as those in /proc are in all.
            S_IFREG if self.is_in(&["anon_inodefs", "proc", "tracefs", "debugfs"]) => None,
            S_IFREG | S_IFDIR | S_IFBLK => Some(Wait::Disk),
            _ => None,
        }
    }

    fn is_in(&self, file_systems: &[&str]) -> bool {
        let name = || {
            let layout = self.view.tables.facts.layouts.mapping.as_ref()?;
            let super_block = (self.view).pointer(self.inode.plus(layout.inode_super_block))?;
            Paths::new(self.view)?.file_system(super_block)
        };
        name().is_some_and(|name| file_systems.contains(&&*name))
    }

    /// As `/proc/PID/fd` would, but a socket by its addresses.
    pub fn write_name(&self, out: &mut Vec<u8>) -> Option<()> {
        let layouts = &self.view.tables.facts.layouts;
        let number = (self.view).u64(self.inode.plus(layouts.mapping.as_ref()?.inode_number))?;
        if self.format == S_IFSOCK {
            return (self.write_socket(layouts.objects.socket.as_ref()?, out))
                .or_else(|| write!(out, "socket:[{number}]").ok());
        }
        match &Paths::new(self.view)?.of_file(self.file)?[..] {
            b"/" if self.format == S_IFIFO => write!(out, "pipe:[{number}]").ok()?,
            [b'/', name @ ..] if self.is_in(&["anon_inodefs"]) => out.extend(name),
            path => out.extend(path),
        }
        Some(())
    }

    fn write_socket(&self, layout: &SocketLayout, out: &mut Vec<u8>) -> Option<()> {
        let view = self.view;
        let socket = view.pointer(self.file.plus(layout.file_socket))?;
        let sock = view.pointer(socket.plus(layout.socket_sock))?;
        let half = |member: u32| view.array(sock.plus(member)).map(u16::from_le_bytes);
        let v4 = |member: u32| view.array::<4>(sock.plus(member)).map(IpAddr::from);
        let v6 = |member: u32| Some(Ipv6Addr::from(view.array(sock.plus(member))?).to_canonical());
        let [own, peer] = match half(layout.family)? {
            AF_INET => layout.v4_addresses.map(v4),
            AF_INET6 => layout.v6_addresses?.map(v6),
            AF_UNIX => return self.write_unix(layout.unix.as_ref()?, sock, out),
            AF_NETLINK => return write!(out, "netlink").ok(),
            _ => return None,
        };
        let protocol = match half(layout.protocol)? {
            IPPROTO_TCP => "tcp",
            IPPROTO_UDP => "udp",
            _ => "ip",
        };
        let own = SocketAddr::new(own?, half(layout.own_port)?);
        match u16::from_be(half(layout.peer_port)?) {
            0 => write!(out, "{protocol} {own}").ok(),
            port => write!(out, "{protocol} {own} -> {}", SocketAddr::new(peer?, port)).ok(),
        }
    }

    /// A client's end has no name, so it gets its peer's.
    fn write_unix(&self, layout: &UnixLayout, sock: VirtAddr, out: &mut Vec<u8>) -> Option<()> {
        let view = self.view;
        let address_of = |sock: VirtAddr| view.pointer(sock.plus(layout.address));
        let address =
            address_of(sock).or_else(|| address_of(view.pointer(sock.plus(layout.peer))?))?;
        // Both count the two bytes of the family.
        let length = (view.u32(address.plus(layout.address_length))?).checked_sub(2)?;
        let mut path = vec![0; index(length.min(UNIX_PATH_MAX))];
        view.read(address.plus(layout.address_name).plus(2u32), &mut path)?;
        if *path.first()? == 0 {
            path[0] = b'@';
        }
        out.extend(b"unix ");
        out.extend(crate::flat::until_nul(&path));
        Some(())
    }
}
