//! What a detour is asked to do, and why it may be refused.

use serde::{Deserialize, Serialize};

use crate::KernelTables;
use crate::image::hooks::COUNTDOWNS;

/// A function to watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hook {
    /// Its link address.
    pub function: u64,
    pub trigger: Trigger,
    /// The caller knows that it always starts with the kernel's GS and with no use for the flags.
    pub is_vetted: bool,
}

/// When a hook exits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Trigger {
    /// When it has taken the CPU's countdown of this number below zero.
    Countdown(u8),
    /// The same for `do_syscall_64`, counting only the calls with one number.
    SystemCall { countdown: u8, number: u16 },
    /// When the first argument is a task whose [`watch_flag`](crate::Detours::watch_flag) is 1.
    WatchedTask,
}

impl Hook {
    /// How many countdowns each CPU has.
    pub const COUNTDOWNS: u8 = COUNTDOWNS;

    /// What can be told before the kernel runs.
    pub fn check_place(&self, tables: &KernelTables) -> Result<(), Unhookable> {
        let (facts, function) = (&tables.facts, &self.function);
        let is_uninstrumented = facts.hooks.uninstrumented.contains(function)
            || facts.landmarks.entry_text.contains(function);
        if facts.landmarks.init_text.contains(function) {
            Err(Unhookable::Freed)
        } else if is_uninstrumented && !self.is_vetted {
            Err(Unhookable::Uninstrumented)
        } else if !tables.is_compiled_function(*function) && !self.is_vetted {
            Err(Unhookable::NotCompiled)
        } else {
            Ok(())
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum HookError {
    #[error(
        "this kernel has no room for them, or lacks CONFIG_KALLSYMS_ALL or CONFIG_DEBUG_INFO_BTF"
    )]
    NoRoom,
    /// With the hook's position.
    #[error("{1}")]
    Unsafe(usize, Unhookable),
}

/// Why a function cannot take a detour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum Unhookable {
    #[error("it runs only while the kernel boots")]
    Freed,
    #[error("it can run while the kernel is half entered")]
    Uninstrumented,
    #[error(
        "it is not known to be a whole function in C, so the kernel may copy it or rely on any register"
    )]
    NotCompiled,
    #[error("the kernel rewrites its first instructions, or knows them by their address")]
    KnownSite,
    #[error("it jumps back into its first instructions")]
    JumpedInto,
    #[error("its first instructions cannot be moved")]
    Immovable,
}
