//! Stops the nested guest at the end of the running block.
//!
//! A plugin cannot interrupt its CPU, but QEMU's monitor can, and it runs on another thread. So the
//! plugin asks it for an NMI and waits for the answer. No instruction runs meanwhile, so the stop
//! comes at the same one however long that takes.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

pub struct Monitor {
    stream: BufReader<UnixStream>,
    is_greeted: bool,
    line: String,
}

impl Monitor {
    pub fn new(stream: UnixStream) -> Self {
        Self {
            stream: BufReader::new(stream),
            is_greeted: false,
            line: String::new(),
        }
    }

    pub fn raise_nmi(&mut self) -> io::Result<()> {
        // Until it is greeted the monitor sends no news, which nobody would read.
        if !std::mem::replace(&mut self.is_greeted, true) {
            self.execute(br#"{"execute":"qmp_capabilities"}"#)?;
        }
        self.execute(br#"{"execute":"inject-nmi"}"#)
    }

    fn execute(&mut self, command: &[u8]) -> io::Result<()> {
        self.stream.get_mut().write_all(command)?;
        loop {
            self.line.clear();
            match (self.stream.read_line(&mut self.line)?, &self.line) {
                (0, _) => return Err(io::ErrorKind::UnexpectedEof.into()),
                (_, line) if line.starts_with(r#"{"return""#) => return Ok(()),
                (_, line) if line.starts_with(r#"{"error""#) => {
                    return Err(io::Error::other(line.trim_end().to_owned()));
                }
                _ => {}
            }
        }
    }
}
