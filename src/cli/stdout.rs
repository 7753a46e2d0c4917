//! What a subcommand prints in one piece.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};

/// A reader that has gone is no failure.
pub(super) fn print(text: &str) -> Result<ExitCode> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write to stdout")
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}
