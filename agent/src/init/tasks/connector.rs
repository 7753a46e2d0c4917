//! The kernel's process events connector: a netlink message for each fork, exec, rename and exit.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use agent::protocol::ByteBuf;
use anyhow::Result;
use nix::errno::Errno;
use nix::sys::socket::sockopt::RcvBufForce;
use nix::sys::socket::{MsgFlags, NetlinkAddr, bind, recv, send, setsockopt};

use crate::command::shell_status;
use crate::fields::Fields;

/// The kernel doubles this, and charges each event most of a kilobyte.
const BUFFER_BYTES: usize = 4 << 20;
/// So that a flood of events cannot starve the command's streams.
const MAX_BATCH: usize = 512;
/// `struct nlmsghdr`, then `struct cn_msg`.
const HEADERS: u32 = 16 + 20;
/// In `struct proc_event`, after `what` and `cpu`.
const TIME_OFFSET: usize = 8;
const DATA_OFFSET: usize = 16;

#[derive(Debug)]
pub struct Event {
    pub time_ns: u64,
    pub pid: u32,
    pub tid: u32,
    pub kind: Kind,
}

#[derive(Debug)]
pub enum Kind {
    Fork {
        parent_pid: u32,
        parent_tid: u32,
    },
    /// The kernel gives neither field.
    Exec {
        name: Option<ByteBuf>,
        argv: Vec<ByteBuf>,
    },
    Rename(ByteBuf),
    Exit {
        status: u8,
    },
}

pub struct Connector {
    socket: OwnedFd,
    has_overflowed: bool,
    drops_reported: u32,
}

impl Connector {
    pub fn open() -> Result<Self> {
        let kind = libc::SOCK_DGRAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
        // SAFETY: the call touches no memory. nix has no name for this protocol.
        let fd = Errno::result(unsafe {
            libc::socket(libc::AF_NETLINK, kind, libc::NETLINK_CONNECTOR)
        })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        let socket = unsafe { OwnedFd::from_raw_fd(fd) };
        setsockopt(&socket, RcvBufForce, &BUFFER_BYTES)?;
        bind(fd, &NetlinkAddr::new(0, libc::CN_IDX_PROC))?;
        let netlink_header = [HEADERS + 4, libc::NLMSG_DONE.cast_unsigned(), 0, 0];
        let connector_header = [libc::CN_IDX_PROC, libc::CN_VAL_PROC, 0, 0, 4];
        let words = netlink_header
            .into_iter()
            .chain(connector_header)
            .chain([libc::PROC_CN_MCAST_LISTEN]);
        send(
            fd,
            &words.flat_map(u32::to_le_bytes).collect::<Vec<_>>(),
            MsgFlags::empty(),
        )?;
        // A connector without process events takes the request too, but does not acknowledge it.
        recv(fd, &mut [0; 128], MsgFlags::MSG_PEEK)?;
        Ok(Self {
            socket,
            has_overflowed: false,
            drops_reported: 0,
        })
    }

    /// The events that wait, and how many the kernel has dropped after them.
    pub fn receive(&mut self) -> Result<(Vec<Event>, u64)> {
        let mut events = Vec::new();
        let mut message = [0; 128];
        while events.len() < MAX_BATCH || self.has_overflowed {
            match recv(self.socket.as_raw_fd(), &mut message, MsgFlags::empty()) {
                Ok(length) => {
                    events.extend(parse(Fields(&message[..length]).from(HEADERS as usize)))
                }
                // The kernel now drops every event until the socket is empty.
                Err(Errno::ENOBUFS) => self.has_overflowed = true,
                Err(Errno::EAGAIN) => break,
                Err(errno) => return Err(errno.into()),
            }
        }
        let lost = if std::mem::take(&mut self.has_overflowed) {
            self.new_drops()?
        } else {
            0
        };
        Ok((events, lost))
    }

    fn new_drops(&mut self) -> Result<u64> {
        let mut counters = [0u32; libc::SK_MEMINFO_DROPS as usize + 1];
        let mut length = libc::socklen_t::try_from(size_of_val(&counters))?;
        let (fd, into) = (self.socket.as_raw_fd(), counters.as_mut_ptr().cast());
        // SAFETY: the kernel writes at most `length` bytes, which is the size of `counters`.
        Errno::result(unsafe {
            libc::getsockopt(
                fd,
                libc::SOL_SOCKET,
                libc::SO_MEMINFO,
                into,
                &raw mut length,
            )
        })?;
        let [.., drops] = counters;
        Ok(drops
            .wrapping_sub(std::mem::replace(&mut self.drops_reported, drops))
            .max(1)
            .into())
    }
}

impl AsFd for Connector {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn parse(event: Fields) -> Option<Event> {
    let data = event.from(DATA_OFFSET);
    // What the kernel calls a pid is a tid, and its tgid is a pid.
    let (task, kind) = match event.u32(0) {
        libc::PROC_EVENT_FORK => (
            data.from(8),
            Kind::Fork {
                parent_tid: data.u32(0),
                parent_pid: data.u32(4),
            },
        ),
        libc::PROC_EVENT_EXEC => (
            data,
            Kind::Exec {
                name: None,
                argv: Vec::new(),
            },
        ),
        libc::PROC_EVENT_COMM => (data, Kind::Rename(ByteBuf::from(data.text(8)))),
        libc::PROC_EVENT_EXIT => (
            data,
            Kind::Exit {
                status: shell_status(data.u32(8).cast_signed()),
            },
        ),
        _ => return None,
    };
    Some(Event {
        time_ns: event.u64(TIME_OFFSET),
        tid: task.u32(0),
        pid: task.u32(4),
        kind,
    })
}
