//! Marks regions of a program for vmprof. Outside a guest, every call does nothing.
//!
//! ```
//! use vmprof_marks::{Region, skip};
//!
//! let region = Region::begin("sort");
//! for _ in 0..100 {
//!     let mut numbers = skip(|| vec![3, 1, 2]);
//!     numbers.sort();
//! }
//! region.end(100);
//! ```

#[cfg_attr(
    not(all(
        target_os = "linux",
        target_arch = "x86_64",
        target_pointer_width = "64"
    )),
    path = "no_guest.rs"
)]
mod guest;
mod name;
mod region;
mod skip;

pub use region::{Region, Scope, region};
pub use skip::skip;

/// Whether this program runs under vmprof.
#[inline(always)]
pub fn in_guest() -> bool {
    guest::is_present()
}
