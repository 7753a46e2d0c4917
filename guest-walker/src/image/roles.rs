//! The kernel's functions whose presence in a stack says what it waits for, or that it is an interrupt's.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::KernelSymbols;
use crate::Wait;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Role {
    Waits(Wait),
    EntersInterrupt,
}

/// By how their names start, which covers a compiler's clones.
#[rustfmt::skip]
const ROLES: &[(Role, &[&str])] = &[
    (Role::EntersInterrupt, &["asm_sysvec_", "asm_common_interrupt"]),
    (Role::Waits(Wait::KernelLock), &[
        "__mutex_lock", "rwsem_down_", "percpu_rwsem_wait", "__down_common", "__lock_sock",
        "locks_lock_inode_wait", "fcntl_setlk",
    ]),
    (Role::Waits(Wait::PageFault), &["exc_page_fault", "handle_mm_fault"]),
    (Role::Waits(Wait::Disk), &[
        "jbd2_", "submit_bio_wait", "balance_dirty_pages", "wb_wait_for_completion",
        "request_wait_answer", "fuse_simple_request", "__fuse_simple_request",
    ]),
    (Role::Waits(Wait::Pipe), &[
        "pipe_read", "pipe_write", "anon_pipe_read", "anon_pipe_write", "pipe_wait_", "fifo_open",
    ]),
    (Role::Waits(Wait::Socket), &[
        "sk_wait_data", "sk_stream_wait_", "sock_alloc_send_pskb", "unix_stream_read_generic",
        "inet_csk_accept", "__skb_wait_for_more_packets",
    ]),
    (Role::Waits(Wait::Timer), &["do_nanosleep", "timerfd_read"]),
    (Role::Waits(Wait::Futex), &["futex_wait"]),
    (Role::Waits(Wait::Poll), &["do_sys_poll"]),
];

/// Sorted by link address.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Roles(Vec<(Range<u64>, Role)>);

impl Roles {
    pub(super) fn find(functions: &KernelSymbols) -> Self {
        let with_roles = functions.symbols.iter().filter_map(|symbol| {
            let fits = |starts: &[&str]| starts.iter().any(|it| symbol.name.starts_with(it));
            let (role, _) = ROLES.iter().find(|(_, starts)| fits(starts))?;
            Some((symbol.address..symbol.address + symbol.size, *role))
        });
        Self(with_roles.collect())
    }

    pub fn at(&self, link_address: u64) -> Option<Role> {
        let after = self.0.partition_point(|it| it.0.start <= link_address);
        let (extent, role) = self.0[..after].last()?;
        extent.contains(&link_address).then_some(*role)
    }
}
