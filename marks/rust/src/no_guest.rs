//! Stands in for `guest` on targets that no guest runs.

#[inline(always)]
pub fn is_present() -> bool {
    false
}

pub fn send(_mark: &str) {}

pub fn hold() {}

pub fn release() {}

pub fn thread_id() -> i64 {
    0
}
