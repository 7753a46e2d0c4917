//! All that the plugin keeps. The machine has one CPU, so only that CPU's thread ever uses it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::FromRawFd;
use std::os::unix::net::UnixStream;

use memmap2::MmapOptions;
use simulator::{Block, Board, Scheduler, Setup, Simulator};

use crate::decode::Decoding;
use crate::monitor::Monitor;
use crate::qemu::{PluginId, Register, Score};
use crate::ram::Ram;

/// What the hooks of every block use.
pub struct Hot {
    pub simulator: Simulator<'static>,
    /// How many instructions of the running block would be left, were it to end now.
    pub unfinished: *mut usize,
}

/// The plugin, and what registers its hooks.
pub type Registration = (PluginId, extern "C" fn(PluginId));

pub struct Cold {
    pub setup: Setup,
    pub registration: Registration,
    /// Known once the timesheet has been opened.
    pub scheduler: Option<Scheduler>,
    pub board: &'static Board,
    pub monitor: Monitor,
    pub decoding: Decoding,
    /// Known from the first `VMRUN` on.
    pub machine: Option<Machine>,
    /// In QEMU's memory, the instructions after each `VMRUN`. That is where a guest's exit leads.
    pub exit_points: BTreeSet<usize>,
    pub is_in_guest: bool,
    /// The thread pointer of the outer machine's thread that is about to enter the guest.
    pub thread: u64,
    /// Translated code points to these.
    pub blocks: Vec<*mut Block>,
}

pub struct Machine {
    pub ram: Ram,
    pub unfinished: Score,
    pub rip: Register,
    pub cs: Register,
    pub fs_base: Register,
    pub gs_base: Register,
    pub rsp: Register,
    pub rax: Register,
    pub rdi: Register,
    pub rsi: Register,
}

static mut HOT: MaybeUninit<Hot> = MaybeUninit::uninit();
static mut COLD: MaybeUninit<Cold> = MaybeUninit::uninit();

/// Comes before any hook is registered.
pub fn create(setup: Setup, registration: Registration) -> io::Result<()> {
    // SAFETY: QEMU inherited both descriptors for the plugin, and opens the file for itself by name.
    let (file, monitor) = unsafe {
        (
            File::from_raw_fd(setup.board_fd),
            UnixStream::from_raw_fd(setup.monitor_fd),
        )
    };
    let mut options = MmapOptions::new();
    let mapping = options
        .offset(setup.board_offset)
        .len(size_of::<Board>())
        .map_raw(&file)?;
    // SAFETY: the mapping is never undone, and a board is atomics, for which any bytes will do.
    let board: &Board = unsafe { &*mapping.as_ptr().cast() };
    std::mem::forget((file, mapping));
    setup.models.into_iter().for_each(|it| board.announce(it));
    let hot = Hot {
        simulator: Simulator::new(setup.geometry, board),
        unfinished: std::ptr::null_mut(),
    };
    let cold = Cold {
        setup,
        registration,
        scheduler: None,
        board,
        monitor: Monitor::new(monitor),
        decoding: Decoding::new(),
        machine: None,
        exit_points: BTreeSet::new(),
        is_in_guest: false,
        thread: 0,
        blocks: Vec::new(),
    };
    // SAFETY: nothing else has run yet.
    unsafe { (HOT, COLD) = (MaybeUninit::new(hot), MaybeUninit::new(cold)) };
    Ok(())
}

/// # Safety
///
/// For a hook, while it holds no earlier result. No hook runs inside another.
#[inline(always)]
pub unsafe fn hot() -> &'static mut Hot {
    // SAFETY: `create` has filled it, and the caller has it alone.
    unsafe { &mut *(&raw mut HOT).cast() }
}

/// # Safety
///
/// As for [`hot`].
pub unsafe fn cold() -> &'static mut Cold {
    // SAFETY: `create` has filled it, and the caller has it alone.
    unsafe { &mut *(&raw mut COLD).cast() }
}
