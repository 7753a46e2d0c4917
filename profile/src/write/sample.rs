//! A sample as a recorder is given it.

use std::num::NonZeroU32;

use crate::format::facts::{Mode, TaskId};
use crate::format::language::Language;
use crate::symbols::ModuleId;

#[derive(Clone, Copy, Debug)]
pub struct NewFrame {
    pub module: ModuleId,
    /// The guest's virtual address.
    pub address: u64,
    /// Where that is in the module, in the terms of its [`ModuleSource`](crate::ModuleSource).
    pub offset: u64,
    pub kernel: bool,
    pub is_return_address: bool,
}

/// A place in a script.
#[derive(Clone, Copy, Debug)]
pub struct ScriptLine<'a> {
    pub language: Language,
    /// Qualified as the language does it, and with no signature.
    pub function: &'a str,
    pub file: &'a str,
    pub line: Option<u32>,
}

/// The sampled thread, with the names that it had then. A name ends at its first NUL.
#[derive(Clone, Copy, Debug)]
pub struct NewThread<'a> {
    pub task: TaskId,
    /// Tells apart processes that had the same pid.
    pub process_start_ns: u64,
    pub process_name: &'a [u8],
    pub name: &'a [u8],
}

#[derive(Clone, Copy, Debug)]
pub struct NewSample<'a> {
    pub time_ns: u64,
    pub cpu: u16,
    /// An index into [`Header::events`](crate::Header::events). Sleeping samples take the first
    /// timer's, so that they share its profile.
    pub event: u16,
    pub weight: u64,
    pub late_ns: u64,
    pub mode: Mode,
    pub irqs_off: bool,
    /// `complete`, or why the walk stopped.
    pub end: &'a str,
    pub thread: NewThread<'a>,
    /// Leaf first. Each native frame is followed by the script frames that it executes,
    /// innermost first, so the first frame is native.
    pub frames: &'a [NewFrame],
}

/// What a sample's thread is doing, beside its stack.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct NewActivity<'a> {
    pub system_call: Option<&'a str>,
    /// For a sleeping sample, such as `futex` or `run-queue`.
    pub wait: Option<&'a str>,
    /// What it waits on, or a page fault's mapping.
    pub object: Option<&'a [u8]>,
    /// Of a futex or a page fault.
    pub address: Option<u64>,
    /// A number that the samples of one sleep share with its [`waker`](crate::Recorder::waker).
    pub sleep: Option<NonZeroU32>,
}
