//! Writes recordings whose true profile is known, with no guest.

use std::sync::Arc;

use profile::{
    Accounting, Clock, DebugRoots, Event, ExactCount, Header, Host, Mark, MarkKind, Mode, ModuleId,
    ModuleSource, NewActivity, NewFrame, NewSample, NewThread, Outcome, Provenance, Recorder,
    Recording, Scope, TaskId, Unit,
};

pub const MS: u64 = 1_000_000;
const START_NS: u64 = 5000 * MS;

pub fn header(host: Host) -> Header {
    Header {
        host,
        kernel: "6.12.0".into(),
        command: vec!["app".into()],
        vcpus: 2,
        events: vec![
            Event {
                name: "profile-1000".into(),
                unit: Unit::Nanoseconds,
            },
            Event {
                name: "cycles".into(),
                unit: Unit::Count,
            },
        ],
        guest_user: true,
        provenance: Provenance {
            vmprof: "0.1.0".into(),
            ..Provenance::default()
        },
        ..Header::default()
    }
}

pub fn read(file: &[u8]) -> Recording {
    Recording::read(file).unwrap()
}

/// Takes one sample a millisecond. Change `next` to change those that follow.
pub struct Builder {
    pub recorder: Recorder<Vec<u8>>,
    pub next: NewSample<'static>,
    pub activity: NewActivity<'static>,
    pub missed_ticks: u64,
    pub host_ticks: u64,
    functions: Vec<(String, ModuleId)>,
}

impl Builder {
    pub fn new(header: &Header) -> Self {
        Self::on(Recorder::create(Vec::new(), header, DebugRoots::default()).unwrap())
    }

    pub fn with_clock(header: &Header, clock: Clock) -> Self {
        Self::on(
            Recorder::create_with_clock(Vec::new(), header, clock, DebugRoots::default()).unwrap(),
        )
    }

    pub fn on(mut recorder: Recorder<Vec<u8>>) -> Self {
        recorder.start(START_NS);
        let task = TaskId { pid: 10, tid: 10 };
        let next = NewSample {
            time_ns: START_NS,
            cpu: 0,
            event: 0,
            weight: MS,
            late_ns: 0,
            mode: Mode::User,
            irqs_off: false,
            end: "complete",
            thread: NewThread {
                task,
                process_start_ns: 0,
                process_name: b"app",
                name: b"app",
            },
            frames: &[],
        };
        Self {
            recorder,
            next,
            activity: NewActivity::default(),
            missed_ticks: 0,
            host_ticks: 0,
            functions: Vec::new(),
        }
    }

    pub fn thread(
        &mut self,
        pid: u32,
        tid: u32,
        process_name: &'static [u8],
        name: &'static [u8],
    ) -> &mut Self {
        self.next.thread = NewThread {
            task: TaskId { pid, tid },
            process_start_ns: 0,
            process_name,
            name,
        };
        self
    }

    /// Names that start with `sys_` are the kernel's.
    pub(crate) fn frame(&mut self, name: &str, is_return_address: bool) -> NewFrame {
        let kernel = name.starts_with("sys_");
        let index = self
            .functions
            .iter()
            .position(|(known, _)| known == name)
            .unwrap_or(self.functions.len());
        let start = 0x1000 + 0x100 * index as u64;
        if index == self.functions.len() {
            let table = Arc::new([(start, 0x100, name)].into_iter().collect());
            let path: &[u8] = if kernel {
                b"[kernel]"
            } else {
                b"/opt/my app/bin"
            };
            let module = self.recorder.add_module(path, ModuleSource::Symbols(table));
            // xor eax, eax; L1: inc eax; jne L1; ret
            self.recorder
                .add_code(module, start, &[0x31, 0xc0, 0xff, 0xc0, 0x75, 0xfc, 0xc3]);
            self.functions.push((name.to_owned(), module));
        }
        let (module, offset) = (self.functions[index].1, start + 2);
        let address = offset
            + if kernel {
                0xffff_ffff_8100_0000
            } else {
                0x5555_0000_0000
            };
        NewFrame {
            module,
            address,
            offset,
            kernel,
            is_return_address,
        }
    }

    /// `stack` goes from the outermost function to the leaf.
    pub fn add(&mut self, count: usize, stack: &[&str]) -> &mut Self {
        let frames: Vec<_> = stack
            .iter()
            .rev()
            .enumerate()
            .map(|(depth, name)| self.frame(name, depth > 0))
            .collect();
        self.add_frames(count, &frames)
    }

    pub fn add_frames(&mut self, count: usize, frames: &[NewFrame]) -> &mut Self {
        let in_kernel =
            self.next.mode == Mode::User && frames.first().is_some_and(|leaf| leaf.kernel);
        for _ in 0..count {
            let mode = if in_kernel {
                Mode::Kernel
            } else {
                self.next.mode
            };
            let sample = NewSample {
                frames,
                mode,
                ..self.next
            };
            self.recorder.sample_with_activity(&sample, &self.activity);
            self.next.time_ns += MS;
        }
        self
    }

    pub fn mark(&mut self, kind: MarkKind) -> &mut Self {
        self.recorder.mark(Mark {
            time_ns: self.next.time_ns,
            task: TaskId::default(),
            kind,
        });
        self
    }

    /// A region of `iterations` around what `work` adds, which was counted as `count` in user mode.
    pub fn counted_region(
        &mut self,
        (scope, name): (Scope, &str),
        iterations: u64,
        count: u64,
        work: impl FnOnce(&mut Self),
    ) -> &mut Self {
        let mark = |builder: &mut Self, kind, user| {
            let (time_ns, task) = (builder.next.time_ns, TaskId::default());
            let counts = vec![ExactCount {
                user,
                ..ExactCount::zero(0)
            }];
            (builder.recorder).mark_with_counts(
                Mark {
                    time_ns,
                    task,
                    kind,
                },
                scope,
                counts,
            );
        };
        let (name, origin) = (name.to_owned(), u64::MAX - 5);
        mark(self, MarkKind::Begin { name: name.clone() }, origin);
        work(self);
        let end = MarkKind::End {
            name,
            count: Some(iterations),
        };
        mark(self, end, origin.wrapping_add(count));
        self
    }

    pub fn finish(self) -> Vec<u8> {
        self.finish_as(Outcome::default())
    }

    pub fn finish_as(mut self, outcome: Outcome) -> Vec<u8> {
        let mut accounting = Accounting {
            taken: self.recorder.written() + 3,
            idle: 3,
            missed_ticks: self.missed_ticks,
            ..Accounting::default()
        };
        accounting.pauses.add(4000, 10);
        self.recorder
            .accounting_with_host_ticks(&accounting, self.host_ticks);
        self.recorder
            .finish(Outcome {
                duration_ns: self.next.time_ns - START_NS,
                ..outcome
            })
            .unwrap()
    }
}
