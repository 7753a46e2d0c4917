//! Reads in the kernel's log of the deaths that a parent may never tell of.

use std::fs::{File, OpenOptions};
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;

use agent::protocol::{Death, FromAgent};
use anyhow::Result;

use crate::port::Port;

/// A read fails unless the whole record fits.
const MAX_RECORD: usize = 8192;

pub struct Deaths {
    log: File,
    /// Each cause is reported once.
    reported: Vec<Death>,
}

impl Deaths {
    /// `None` for a kernel that keeps no log.
    pub fn watch() -> Option<Self> {
        let mut options = OpenOptions::new();
        options.read(true).custom_flags(libc::O_NONBLOCK);
        let mut log = options.open("/dev/kmsg").ok()?;
        log.seek(SeekFrom::End(0)).ok()?;
        let reported = Vec::new();
        Some(Self { log, reported })
    }

    pub fn relay(&mut self, port: &mut Port) -> Result<()> {
        let mut record = [0; MAX_RECORD];
        loop {
            let length = match self.log.read(&mut record) {
                Ok(length @ 1..) => length,
                // The log has overtaken us, and goes on from its oldest record.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => continue,
                _ => return Ok(()),
            };
            if let Some((cause, name)) = parse(&String::from_utf8_lossy(&record[..length]))
                && !self.reported.contains(&cause)
            {
                self.reported.push(cause);
                let name = name.to_owned();
                port.send(&FromAgent::Died { cause, name })?;
            }
        }
    }
}

impl AsFd for Deaths {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.log.as_fd()
    }
}

/// The cause and the process's name. A cgroup's own limit on memory is no fault of the machine's.
fn parse(record: &str) -> Option<(Death, &str)> {
    let (_, text) = record.split_once(';')?;
    if let Some(trap) = text.strip_prefix("traps: ") {
        let (process, _) = trap.split_once("] trap invalid opcode ")?;
        return Some((Death::IllegalInstruction, process.rsplit_once('[')?.0));
    }
    let (_, victim) = (text.strip_prefix("Out of memory")?).split_once(": Killed process ")?;
    let (name, _) = victim.split_once('(')?.1.rsplit_once(") total-vm:")?;
    Some((Death::OutOfMemory, name))
}
