//! Records the functions in the jitdumps that the agent relays.

use std::collections::HashMap;
use std::io::Write;

use guest_walker::{JitDump, JitLines, JitRecord};
use profile::{JitFunction, JitPlace, Recorder, SourceLine};

// Past these, a file is not read, or some of its lines are not.
const MAX_FILES: usize = 256;
const MAX_WAITING_LINE_BYTES: usize = 16 << 20;
const MAX_HELD_BYTES: usize = 256 << 20;

#[derive(Default)]
struct Followed {
    reader: JitDump,
    lines: WaitingLines,
}

/// For functions that are yet to be loaded, by their start.
#[derive(Default)]
struct WaitingLines {
    of: HashMap<u64, (Vec<(u32, SourceLine)>, usize)>,
    bytes: usize,
}

fn is_path(text: &str) -> bool {
    !text.is_empty() && !text.contains(char::is_control)
}

impl WaitingLines {
    fn add(&mut self, start: u64, lines: JitLines<'_>) {
        self.take(start);
        let (mut kept, mut bytes) = (Vec::new(), 0);
        for (address, line, file) in lines {
            // Node 20 writes stray memory for a file's name, so the entries after it are lost too.
            let Some(file) = str::from_utf8(file).ok().filter(|it| is_path(it)) else {
                return;
            };
            let size = size_of::<(u32, SourceLine)>() + file.len();
            if self.bytes + bytes + size > MAX_WAITING_LINE_BYTES {
                break;
            }
            bytes += size;
            let file = file.into();
            let distance = u32::try_from(address.wrapping_sub(start)).ok();
            kept.extend(
                distance
                    .filter(|_| line > 0)
                    .map(|at| (at, SourceLine { file, line })),
            );
        }
        if !kept.is_empty() {
            kept.sort_by_key(|&(distance, _)| distance);
            self.bytes += bytes;
            self.of.insert(start, (kept, bytes));
        }
    }

    fn take(&mut self, start: u64) -> Vec<(u32, SourceLine)> {
        let (lines, bytes) = self.of.remove(&start).unwrap_or_default();
        self.bytes -= bytes;
        lines
    }
}

/// By pid.
#[derive(Default)]
pub struct JitDumps(HashMap<u32, Followed>);

impl JitDumps {
    pub fn start(&mut self, pid: u32) {
        if self.0.len() < MAX_FILES || self.0.contains_key(&pid) {
            self.0.insert(pid, Followed::default());
        }
    }

    pub fn end(&mut self, pid: u32) {
        self.0.remove(&pid);
    }

    /// `clock_offset_ns` turns the guest's times into the recording's.
    pub fn read(
        &mut self,
        pid: u32,
        bytes: &[u8],
        clock_offset_ns: i64,
        recorder: &mut Recorder<impl Write>,
    ) {
        let held = self
            .0
            .values()
            .map(|it| it.reader.held_bytes() + it.lines.bytes);
        if held.sum::<usize>() > MAX_HELD_BYTES {
            self.end(pid);
        }
        let Some(Followed {
            reader,
            lines: waiting,
        }) = self.0.get_mut(&pid)
        else {
            return;
        };
        let place = |start, time_ns: Option<u64>| JitPlace {
            pid,
            start,
            time_ns: time_ns.map(|it| it.saturating_add_signed(clock_offset_ns)),
        };
        reader.read(bytes, |record| match record {
            JitRecord::Lines { start, lines } => waiting.add(start, lines),
            JitRecord::Load {
                time_ns,
                start,
                name,
                code,
            } => {
                let function = JitFunction {
                    name: name.into(),
                    code: code.into(),
                    lines: waiting.take(start),
                };
                recorder.jit_function(place(start, time_ns), function);
            }
            JitRecord::Move { time_ns, from, to } => recorder.jit_move(from, place(to, time_ns)),
            _ => {}
        });
    }
}
