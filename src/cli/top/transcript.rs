//! The command's output, held back so that it cannot disturb the screen.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::Arc;

use agent::protocol::Stream;
use parking_lot::Mutex;
use profile::text::printable;

use crate::config::Capture;

const KEPT_BYTES: usize = 1 << 20;

#[derive(Default)]
struct Held {
    pieces: VecDeque<(Stream, Vec<u8>)>,
    bytes: usize,
    dropped: usize,
}

/// The last mebibyte of the command's stdout and stderr.
#[derive(Clone, Default)]
pub struct Transcript(Arc<Mutex<Held>>);

impl Transcript {
    pub fn capture(&self) -> Capture {
        let held = Arc::clone(&self.0);
        Arc::new(move |stream, bytes| {
            let mut held = held.lock();
            held.bytes += bytes.len();
            held.pieces.push_back((stream, bytes.to_vec()));
            while held.bytes > KEPT_BYTES
                && let Some((_, oldest)) = held.pieces.pop_front()
            {
                held.bytes -= oldest.len();
                held.dropped += oldest.len();
            }
        })
    }

    /// The last `count` lines, made safe to draw.
    pub(super) fn last_lines(&self, count: usize) -> Vec<String> {
        const ENOUGH_BYTES: usize = 4096;
        let held = self.0.lock();
        let backwards = held
            .pieces
            .iter()
            .rev()
            .flat_map(|(_, bytes)| bytes.iter().rev());
        let mut tail: Vec<u8> = backwards.take(ENOUGH_BYTES).copied().collect();
        tail.reverse();
        let text = String::from_utf8_lossy(&tail).replace('\t', " ");
        // A progress bar redraws its line after a carriage return.
        let visible = |line: &str| printable(line.rsplit('\r').next().unwrap_or(line)).into_owned();
        let lines: Vec<_> = text.lines().map(visible).collect();
        lines[lines.len().saturating_sub(count)..].to_vec()
    }

    /// Passes on what was held, once the terminal is the caller's again.
    pub(super) fn release(&self) -> io::Result<()> {
        let held = std::mem::take(&mut *self.0.lock());
        if held.dropped > 0 {
            crate::messages::say(&format!(
                "the first {} bytes of the command's output were not kept",
                held.dropped
            ));
        }
        for (stream, bytes) in held.pieces {
            match stream {
                Stream::Stdout => io::stdout()
                    .write_all(&bytes)
                    .and_then(|()| io::stdout().flush())?,
                Stream::Stderr => io::stderr().write_all(&bytes)?,
            }
        }
        Ok(())
    }
}
