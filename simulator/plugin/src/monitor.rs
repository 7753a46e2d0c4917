//! Stops the nested guest at the end of the running block.
//!
//! A plugin cannot interrupt its CPU, but QEMU's monitor can, and it runs on another thread. So the
//! plugin asks it for an NMI and waits for the answer. No instruction runs meanwhile, so the stop
//! comes at the same one however long that takes.
//!
//! It is the human monitor, since QEMU reads each byte of a command in a turn of its own.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

const PROMPT: &[u8] = b"(qemu)";

pub struct Monitor {
    stream: BufReader<UnixStream>,
    is_greeted: bool,
    answer: Vec<u8>,
}

impl Monitor {
    pub fn new(stream: UnixStream) -> Self {
        Self {
            stream: BufReader::new(stream),
            is_greeted: false,
            answer: Vec::new(),
        }
    }

    pub fn raise_nmi(&mut self) -> io::Result<()> {
        if !std::mem::replace(&mut self.is_greeted, true) {
            self.await_prompt()?;
        }
        self.stream.get_mut().write_all(b"nmi\n")?;
        // The one line is the command's echo.
        match self.await_prompt()? {
            1 => Ok(()),
            _ => Err(io::Error::other(self.answer.escape_ascii().to_string())),
        }
    }

    /// Returns how many lines came before it.
    fn await_prompt(&mut self) -> io::Result<usize> {
        self.answer.clear();
        while !self.answer.ends_with(PROMPT) {
            if self.stream.read_until(b')', &mut self.answer)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(self.answer.iter().filter(|&&byte| byte == b'\n').count())
    }
}
