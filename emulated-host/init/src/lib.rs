//! What the emulated host's init shares with the program that starts it.
//!
//! It is a crate of its own so that the init, which is built statically, links nothing else.

mod stale_int3;
pub mod window;

use engine::Adaptations;
use serde::{Deserialize, Serialize};

/// The initramfs folder of modules, which are loaded in the order of their names.
pub const MODULES_DIR: &str = "/modules";
/// Where the initramfs holds the [`Settings`], in postcard.
pub const SETTINGS_PATH: &str = "/settings";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// Several vCPUs share the one CPU, for about so many nanoseconds at a time.
    pub turn_ns: Option<u64>,
    /// Start the CPUs that the kernel left off, and keep the engine from the first.
    pub spare_first_cpu: bool,
    pub preset_xcr0: bool,
    pub undo_stale_breakpoints: bool,
}

impl Settings {
    pub fn adaptations(self) -> Adaptations {
        Adaptations {
            preset_xcr0: self.preset_xcr0,
            turn_ns: self.turn_ns,
            take_priority: Some(take_priority),
            port_hook: (self.undo_stale_breakpoints).then_some(stale_int3::Int3Rescue::hook),
            board: None,
        }
    }
}

fn take_priority() -> std::io::Result<()> {
    let lowest = libc::sched_param { sched_priority: 1 };
    // SAFETY: the call only reads `lowest`.
    let status = unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &lowest) };
    Ok(nix::errno::Errno::result(status).map(drop)?)
}
