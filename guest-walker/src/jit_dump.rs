//! Reads a jitdump, the file in which a JIT compiler describes its code for perf, as it grows.

use crate::flat::{u32_at, u64_at, until_nul};
use crate::memory::index;

const MAGIC: u32 = 0x4a69_5444;
const HEADER_BYTES: usize = 40;
/// Times are the processor's ticks, not the monotonic clock's.
const FLAG_ARCH_TIMESTAMP: u64 = 1;
/// What V8 puts in the header's padding.
const V8_PADDING: u32 = 0xdead_beef;
/// The size of an ELF header. V8 and LLVM add it to each line's address, because perf forgets to.
const PERF_LINE_SKEW: u64 = 0x40;
const RECORD_HEADER_BYTES: usize = 16;
/// Longer records are passed over.
const MAX_RECORD: usize = 16 << 20;

const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
const DEBUG_INFO: u32 = 2;
const UNWINDING_INFO: u32 = 4;

/// What a jitdump says. Times are on the guest's monotonic clock.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JitRecord<'a> {
    Load {
        time_ns: Option<u64>,
        start: u64,
        name: &'a [u8],
        code: &'a [u8],
    },
    Move {
        time_ns: Option<u64>,
        from: u64,
        to: u64,
    },
    /// For the function that is loaded at `start` next.
    Lines { start: u64, lines: JitLines<'a> },
    /// For the function that is loaded next, as if this followed its code at a multiple of 8 bytes.
    Unwinding { eh_frame: &'a [u8] },
}

/// Gives the address from which each line holds, its number and its file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JitLines<'a> {
    count: u64,
    skew: u64,
    rest: &'a [u8],
    file: &'a [u8],
}

impl<'a> Iterator for JitLines<'a> {
    type Item = (u64, u32, &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        const SAME_FILE: &[u8] = b"\xff";
        self.count = self.count.checked_sub(1)?;
        let (address, line) = (u64_at(self.rest, 0)?, u32_at(self.rest, 8)?);
        let file = until_nul(self.rest.get(16..)?);
        self.rest = self.rest.get(16 + file.len() + 1..)?;
        if file != SAME_FILE {
            self.file = file;
        }
        Some((address.wrapping_sub(self.skew), line, self.file))
    }
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    AtHeader,
    AtRecord {
        has_clock: bool,
        is_v8: bool,
    },
    /// It is no jitdump, or its records cannot be told apart any more.
    Lost,
}

/// Holds at most one record and one piece of the file.
#[derive(Default)]
pub struct JitDump {
    state: State,
    buffer: Vec<u8>,
    to_skip: usize,
}

impl JitDump {
    /// Takes the next bytes of the file, and gives `take` each record that they complete.
    pub fn read(&mut self, bytes: &[u8], mut take: impl FnMut(JitRecord<'_>)) {
        let mut buffer = std::mem::take(&mut self.buffer);
        buffer.extend_from_slice(bytes);
        let mut used = 0;
        loop {
            let skipped = self.to_skip.min(buffer.len() - used);
            (used, self.to_skip) = (used + skipped, self.to_skip - skipped);
            match self.step(&buffer[used..], &mut take) {
                Some(length) => self.to_skip = length,
                None => break,
            }
        }
        buffer.drain(..used);
        self.buffer = buffer;
    }

    pub fn held_bytes(&self) -> usize {
        self.buffer.capacity()
    }

    /// The length of what `bytes` start with, once enough of it is there.
    fn step(&mut self, bytes: &[u8], take: &mut impl FnMut(JitRecord<'_>)) -> Option<usize> {
        match self.state {
            State::AtHeader => {
                let has_clock = u64_at(bytes, 32)? & FLAG_ARCH_TIMESTAMP == 0;
                let is_v8 = u32_at(bytes, 16)? == V8_PADDING;
                let length = index(u32_at(bytes, 8)?);
                self.state = match u32_at(bytes, 0)? == MAGIC && length >= HEADER_BYTES {
                    true => State::AtRecord { has_clock, is_v8 },
                    false => State::Lost,
                };
                Some(length)
            }
            State::AtRecord { has_clock, is_v8 } => {
                let (time_ns, length) = (u64_at(bytes, 8)?, index(u32_at(bytes, 4)?));
                if length < RECORD_HEADER_BYTES {
                    self.state = State::Lost;
                } else if length <= MAX_RECORD {
                    let body = bytes.get(RECORD_HEADER_BYTES..length)?;
                    record(u32_at(bytes, 0)?, has_clock.then_some(time_ns), is_v8, body).map(take);
                }
                Some(length)
            }
            State::Lost => Some(bytes.len()).filter(|&length| length > 0),
        }
    }
}

fn record(kind: u32, time_ns: Option<u64>, is_v8: bool, body: &[u8]) -> Option<JitRecord<'_>> {
    Some(match kind {
        CODE_LOAD => {
            let name = until_nul(body.get(40..)?);
            JitRecord::Load {
                time_ns,
                start: u64_at(body, 16)?,
                name,
                code: (body.get(40 + name.len() + 1..)?).get(..index(u64_at(body, 24)?))?,
            }
        }
        CODE_MOVE => JitRecord::Move {
            time_ns,
            from: u64_at(body, 16)?,
            to: u64_at(body, 24)?,
        },
        DEBUG_INFO => {
            let start = u64_at(body, 0)?;
            // LLVM's first line is that of the function's first instruction.
            let is_skewed = is_v8 || u64_at(body, 16)?.wrapping_sub(start) == PERF_LINE_SKEW;
            let lines = JitLines {
                count: u64_at(body, 8)?,
                skew: if is_skewed { PERF_LINE_SKEW } else { 0 },
                rest: body.get(16..)?,
                file: &[],
            };
            JitRecord::Lines { start, lines }
        }
        // A search table comes last, which is of no use here.
        UNWINDING_INFO => JitRecord::Unwinding {
            eh_frame: (body.get(24..)?)
                .get(..index(u64_at(body, 0)?.checked_sub(u64_at(body, 8)?)?))?,
        },
        _ => return None,
    })
}
