//! vmprof: profiles a Linux guest from the hypervisor's side.
//!
//! Imports go one way: `cli`, then `session`, then `backend`, `guest` and `collect`, which know
//! nothing of each other, and then the files beside this one.

mod backend;
mod cli;
mod collect;
mod config;
mod embedded;
mod events;
mod guest;
mod limits;
mod messages;
mod session;
mod units;

use std::process::ExitCode;

fn main() -> ExitCode {
    if backend::is_engine_process() {
        backend::engine_main()
    } else {
        cli::main()
    }
}
