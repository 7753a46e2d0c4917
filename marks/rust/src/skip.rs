//! Leaves work out of the regions around it.

use crate::{guest, in_guest};

/// Runs `work`, and leaves what this thread does meanwhile out of every region.
///
/// It costs two system calls, far less than ending a region and beginning it again. Calls nest.
#[inline(always)]
pub fn skip<T>(work: impl FnOnce() -> T) -> T {
    let _hold = in_guest().then(Hold::new);
    work()
}

/// Releases on a panic too.
struct Hold;

impl Hold {
    #[inline(always)]
    fn new() -> Self {
        guest::hold();
        Self
    }
}

impl Drop for Hold {
    #[inline(always)]
    fn drop(&mut self) {
        guest::release();
    }
}
