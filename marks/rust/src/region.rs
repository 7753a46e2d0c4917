//! Named spans of a program's work.
//!
//! What a caller runs outside `skip` is counted in its region, so that part is inlined and small.

use std::process;

use crate::{guest, in_guest, name, skip};

/// Whose work a region counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Every process, and the kernel.
    Guest,
    /// The process that begins the region.
    Process,
    /// The thread that begins the region.
    Thread,
}

/// An open region. Regions nest and repeat, and one that is dropped ends as one iteration.
#[derive(Debug)]
#[must_use = "a region ends when it is dropped"]
pub struct Region {
    /// The mark that will end it, but for the count. There is none outside a guest.
    end_mark: Option<Box<str>>,
}

impl Region {
    /// Opens a region over the whole guest.
    #[inline(always)]
    pub fn begin(name: &str) -> Self {
        Self::begin_in(Scope::Guest, name)
    }

    /// Opens a region. Its name is cut at 1,024 bytes, and line ends in it become spaces.
    #[inline(always)]
    pub fn begin_in(scope: Scope, name: &str) -> Self {
        let end_mark = in_guest().then(|| skip(|| send_begin(scope, name)));
        Self { end_mark }
    }

    /// Closes the region, which did its work `iterations` times.
    #[inline(always)]
    pub fn end(mut self, iterations: u64) {
        self.close(iterations);
    }

    #[inline(always)]
    fn close(&mut self, iterations: u64) {
        if let Some(mark) = self.end_mark.take() {
            skip(|| send_end(mark, iterations));
        }
    }
}

impl Drop for Region {
    #[inline(always)]
    fn drop(&mut self) {
        self.close(1);
    }
}

/// Calls `work` once, in a region over the whole guest that counts as `iterations`.
#[inline(always)]
pub fn region<T>(name: &str, iterations: u64, work: impl FnOnce() -> T) -> T {
    let region = Region::begin(name);
    let result = work();
    region.end(iterations);
    result
}

/// Returns the matching end, so that any thread can send it.
#[inline(never)]
fn send_begin(scope: Scope, name: &str) -> Box<str> {
    let scope = match scope {
        Scope::Guest => String::new(),
        Scope::Process => format!("--pid {} ", process::id()),
        Scope::Thread => format!("--tid {} ", guest::thread_id()),
    };
    let name = name::fitted(name);
    guest::send(&format!("{scope}begin {name}"));
    format!("{scope}end {name}").into()
}

#[inline(never)]
fn send_end(mark: Box<str>, iterations: u64) {
    guest::send(&format!("{mark} --count {iterations}"));
}
