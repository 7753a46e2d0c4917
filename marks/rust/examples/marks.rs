//! Makes the marks that test_libraries.py expects of every language.

use vmprof_marks::{Region, Scope, region, skip};

fn main() {
    let name = std::env::args().nth(1).unwrap_or_default();
    region("outer", u64::MAX, || {
        let inner = Region::begin_in(Scope::Process, &name);
        skip(|| drop(Region::begin_in(Scope::Thread, "thread")));
        inner.end(10);
    });
}
