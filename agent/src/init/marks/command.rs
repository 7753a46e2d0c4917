//! The `vmprof-mark` command.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};

use super::requests::Request;
use super::syntax::{FIFO, MAX_LINE, SYNTAX, bounds_region, is_urgent, parse_line};
use crate::clock;

pub const COMMAND: &str = "vmprof-mark";
const WAITS: &str = "--waits ";
const RELAY_PATIENCE: Duration = Duration::from_secs(2);

pub fn command(arguments: &[String]) -> Result<ExitCode> {
    let text = arguments.join(" ").replace('\n', " ");
    if ["-h", "--help"].contains(&text.as_str()) {
        println!("usage: {COMMAND} {SYNTAX}");
        return Ok(ExitCode::SUCCESS);
    }
    let Some(mark) = parse_line(&text)
        .filter(|it| it.stamp.is_none())
        .and_then(|it| it.mark)
    else {
        eprintln!("usage: {COMMAND} {SYNTAX}");
        return Ok(ExitCode::from(2));
    };
    let mut fifo = OpenOptions::new().write(true).open(FIFO).context(FIFO)?;
    let mut line = format!("@{} {text}\n", clock::now());
    anyhow::ensure!(
        line.len() <= MAX_LINE,
        "a mark, with its time, is at most {MAX_LINE} bytes"
    );
    let waits = is_urgent(&mark) || bounds_region(&mark);
    if waits && line.len() + WAITS.len() <= MAX_LINE {
        line.insert_str(line.len() - text.len() - 1, WAITS);
    }
    Request::Disown.make();
    fifo.write_all(line.as_bytes()).context(FIFO)?;
    if waits {
        wait_until_relayed(&mut fifo)?;
    }
    // Counting may have begun with this very mark.
    Request::Disown.make();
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
