//! The `vmprof-mark` command.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};

use super::syntax::{FIFO, MAX_LINE, SYNTAX, is_urgent, parse};
use crate::clock;

pub const COMMAND: &str = "vmprof-mark";
const RELAY_PATIENCE: Duration = Duration::from_secs(2);

pub fn command(arguments: &[String]) -> Result<ExitCode> {
    let text = arguments.join(" ").replace('\n', " ");
    if ["-h", "--help"].contains(&text.as_str()) {
        println!("usage: {COMMAND} {SYNTAX}");
        return Ok(ExitCode::SUCCESS);
    }
    let Some(mark) = parse(&text) else {
        eprintln!("usage: {COMMAND} {SYNTAX}");
        return Ok(ExitCode::from(2));
    };
    let mut fifo = OpenOptions::new().write(true).open(FIFO).context(FIFO)?;
    let line = format!("@{} {text}\n", clock::now());
    anyhow::ensure!(
        line.len() <= MAX_LINE,
        "a mark, with its time, is at most {MAX_LINE} bytes"
    );
    fifo.write_all(line.as_bytes()).context(FIFO)?;
    if is_urgent(&mark) {
        wait_until_relayed(&mut fifo)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The agent relays what it has read before it reads again. So once it has taken our line, and
/// then an empty one, the host has the mark.
fn wait_until_relayed(fifo: &mut File) -> Result<()> {
    let taken = |fifo: &File| {
        let mut unread: libc::c_int = 0;
        // SAFETY: FIONREAD writes one integer.
        unsafe { libc::ioctl(fifo.as_raw_fd(), libc::FIONREAD, &raw mut unread) };
        (unread == 0).then_some(())
    };
    clock::wait_for(RELAY_PATIENCE, || taken(fifo));
    fifo.write_all(b"\n")?;
    clock::wait_for(RELAY_PATIENCE, || taken(fifo));
    Ok(())
}
