//! The guest kernel's console: its last lines, and where all of it goes.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};

use crate::messages::printable;

const KEPT_BYTES: usize = 32 << 10;
const PANIC: &str = "Kernel panic - not syncing: ";

pub struct Console {
    recent: Vec<u8>,
    file: Option<File>,
    to_stdout: bool,
}

impl Console {
    pub fn new(file: Option<&Path>, to_stdout: bool) -> Result<Self> {
        let create = |path: &Path| {
            File::create(path).with_context(|| format!("cannot write --console {}", path.display()))
        };
        Ok(Self {
            recent: Vec::new(),
            file: file.map(create).transpose()?,
            to_stdout,
        })
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.recent.extend_from_slice(bytes);
        if self.recent.len() > 2 * KEPT_BYTES {
            self.recent.drain(..self.recent.len() - KEPT_BYTES);
        }
        if self.to_stdout {
            let mut stdout = io::stdout().lock();
            // A reader that has gone loses only its own view of the console.
            self.to_stdout = stdout
                .write_all(bytes)
                .and_then(|()| stdout.flush())
                .is_ok();
        }
        self.file
            .as_mut()
            .map_or(Ok(()), |file| file.write_all(bytes))
    }

    fn lines(&self) -> Vec<String> {
        let text = String::from_utf8_lossy(&self.recent);
        text.lines()
            .map(|line| printable(line.trim_end()))
            .filter(|line| !line.is_empty())
            .collect()
    }

    /// What the kernel gave as its reason, if it has panicked.
    pub fn panic_reason(&self) -> Option<String> {
        self.lines()
            .iter()
            .rev()
            .find_map(|line| Some(line.split_once(PANIC)?.1.to_owned()))
    }

    /// Up to `count` lines, or none if the user has seen them already.
    pub fn last_lines(&self, count: usize) -> Vec<String> {
        let mut lines = if self.to_stdout {
            Vec::new()
        } else {
            self.lines()
        };
        lines.split_off(lines.len().saturating_sub(count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_bounded_and_a_panics_reason_stays_text() {
        let mut console = Console::new(None, false).unwrap();
        for _ in 0..10_000 {
            console.write(b"noise noise noise\r\n").unwrap();
        }
        console
            .write(b"[ 1.0] Kernel panic - not syncing: \x1b[2Jboom\r\nend\r\n")
            .unwrap();
        assert!(console.recent.len() <= 2 * KEPT_BYTES);
        assert_eq!(console.panic_reason().unwrap(), "\\u{1b}[2Jboom");
        assert_eq!(console.last_lines(1), ["end"]);
    }
}
