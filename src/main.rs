//! vmprof: profiles a Linux guest from the hypervisor's side.

mod code;
mod commands;
mod embedded;
mod files;
mod host;
mod options;
mod read;
mod recording;
mod session;
mod top;
mod workload;

use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};

use clap::Parser;

/// Profiles a Linux guest from the hypervisor's side: whole stacks, with no PMU and no frame
/// pointers
#[derive(Parser)]
#[command(version, max_term_width = 100)]
#[command(after_help = "Example:\n  vmprof record --guest-user -- xz -k big.tar\n  vmprof report")]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    let runs_a_guest = commands::runs_a_guest(std::env::args_os().nth(1));
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() && runs_a_guest => {
            // Status 2 could be mistaken for the command's own.
            let _ = error.print();
            return session::FAILURE.into();
        }
        Err(error) => error.exit(),
    };
    cli.command.run().unwrap_or_else(|error| {
        say(&format!("{error:#}"));
        if runs_a_guest {
            session::FAILURE.into()
        } else {
            ExitCode::FAILURE
        }
    })
}

/// Prints one of vmprof's own messages. A closed stderr is no reason to fail.
fn say(message: &str) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "vmprof: {message}");
}

/// A panic on one thread ends the run, and must not keep the others from saving the recording.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
