//! Samples a real runtime on the host, by stopping its threads under ptrace.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;

use guest_walker::{
    End, Frame, Mapping, ModuleId, PAGE_SIZE, Process, Registers, UnwindTable, UserUnwinder,
    VirtAddr,
};
use nix::sys::ptrace;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use runtimes::{Register, Role, Runtime, Runtimes};
use walker_harness::host_process::{HostProcess, registers};

use crate::capture::{CapturedWalk, Capturing};
use crate::stack::{DEPTH, Namer, ScriptStack};

pub struct Live {
    child: Child,
    process: HostProcess,
    recognised: Recognised,
    unwinder: UserUnwinder,
    namer: Namer,
    /// Of each thread at its last sample.
    last: HashMap<Pid, Registers>,
    random: fastrand::Rng,
}

/// A thread that is held, and has just been walked.
pub struct Stop<'a> {
    pub tid: Pid,
    pub stack: ScriptStack,
    pub end: End,
    /// Those of the reader, which are what it costs.
    pub reads: u64,
    frames: Vec<Frame>,
    registers: Registers,
    thread_pointer: VirtAddr,
    live: &'a mut Live,
}

#[derive(Default)]
struct Recognised(HashMap<ModuleId, Option<Arc<Runtime>>>);

impl Register for Recognised {
    fn runtime_in(&self, module: ModuleId) -> Option<Arc<Runtime>> {
        self.0.get(&module)?.clone()
    }
}

impl Live {
    pub fn start(command: &mut Command) -> Self {
        let child = (command.spawn()).unwrap_or_else(|error| panic!("{command:?}: {error}"));
        // `spawn` returns a moment before the child has memory of its own.
        let program = || fs::read_link(format!("/proc/{}/exe", child.id())).ok();
        while program() == std::env::current_exe().ok() {
            std::thread::yield_now();
        }
        Self {
            process: HostProcess::open(Pid::from_raw(child.id().cast_signed())),
            child,
            recognised: Recognised::default(),
            unwinder: UserUnwinder::default(),
            namer: Namer::default(),
            last: HashMap::new(),
            random: fastrand::Rng::with_seed(1),
        }
    }

    /// The runtimes that the process has loaded so far.
    pub fn runtimes(&self) -> impl Iterator<Item = (ModuleId, &Runtime)> {
        (self.recognised.0.iter()).filter_map(|(&module, found)| Some((module, found.as_deref()?)))
    }

    /// After a moment, shows `look` each thread that has run since it was last seen. False once the process
    /// has ended.
    pub fn sample(&mut self, mut look: impl FnMut(&mut Stop)) -> bool {
        std::thread::sleep(Duration::from_micros(self.random.u64(50..400)));
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id()));
        for thread in threads.into_iter().flatten().flatten() {
            let status = fs::read_to_string(thread.path().join("stat")).unwrap_or_default();
            if status
                .rsplit(") ")
                .next()
                .is_some_and(|it| it.starts_with('R'))
            {
                let tid = thread.file_name().to_string_lossy().parse().unwrap();
                self.hold(Pid::from_raw(tid), &mut look);
            }
        }
        self.child.try_wait().is_ok_and(|status| status.is_none())
    }

    /// `None` if the thread ends first.
    fn hold(&mut self, tid: Pid, look: &mut impl FnMut(&mut Stop)) -> Option<()> {
        ptrace::seize(tid, ptrace::Options::empty()).ok()?;
        // A thread that is killed while it is traced must be waited for, or its process never ends.
        let _ = ptrace::interrupt(tid);
        let signal = match waitpid(tid, Some(WaitPidFlag::__WALL)).ok()? {
            WaitStatus::Stopped(_, signal) => Some(signal),
            WaitStatus::PtraceEvent(..) => None,
            _ => return None,
        };
        if let Ok(held) = ptrace::getregs(tid) {
            let registers = registers(&held);
            if self.last.insert(tid, registers) != Some(registers) {
                look(&mut self.walk(tid, registers, VirtAddr(held.fs_base)));
            }
        }
        let detached = ptrace::detach(tid, signal).ok();
        if detached.is_none() && tid.as_raw().cast_unsigned() != self.child.id() {
            let _ = waitpid(tid, Some(WaitPidFlag::__WALL));
        }
        detached
    }

    fn walk(&mut self, tid: Pid, registers: Registers, thread_pointer: VirtAddr) -> Stop<'_> {
        self.process.read_mappings();
        for (path, table) in &self.process.files {
            let recognise = || Runtime::recognise(&fs::read(path).ok()?).map(Arc::new);
            let module = ModuleId(ModuleId::FIRST_FREE.0 + table);
            self.recognised.0.entry(module).or_insert_with(recognise);
        }
        let mut thread = Thread::new(&mut self.process, thread_pointer);
        let (mut frames, runtimes) = (Vec::new(), &mut self.namer.runtimes);
        let end = {
            let guide = &mut runtimes.guide(&self.recognised, DEPTH);
            (self.unwinder).unwind_guided(&mut thread, &registers, guide, DEPTH, &mut frames)
        };
        Stop {
            tid,
            stack: self.namer.stack(end == End::Complete),
            end,
            reads: thread.reads.get(),
            frames,
            registers,
            thread_pointer,
            live: self,
        }
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        // Once it has been reaped, its pid is no longer ours to signal.
        if self.child.try_wait().is_ok_and(|status| status.is_none()) {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

impl Stop<'_> {
    /// Each native frame on a line, followed by what it executes.
    pub fn describe(&mut self) -> String {
        let (scripts, mut text) = (self.live.namer.frames(), String::new());
        for host in 0..=self.frames.len() {
            text += &match self.frames.get(host) {
                Some(frame) => format!("{}\n", self.live.process.describe(frame.address)),
                None => format!("({})\n", self.end),
            };
            for (_, role, site) in scripts.iter().filter(|frame| frame.0 == host) {
                let (function, file, line) = (&site.function, &site.file, site.line.unwrap_or(0));
                text += &match role {
                    Role::Stub => format!("    {function}\n"),
                    _ => format!("    {function} {file}:{line} {role:?}\n"),
                };
            }
        }
        text
    }

    /// Walks the thread again with nothing cached, and keeps all that the readers see.
    pub fn capture(&mut self) -> CapturedWalk {
        let (live, mut runtimes) = (&mut *self.live, Runtimes::default());
        let mut guide = Capturing::new(runtimes.guide(&live.recognised, DEPTH));
        let thread = &mut Thread::new(&mut live.process, self.thread_pointer);
        let (registers, frames) = (&self.registers, &mut Vec::new());
        (live.unwinder).unwind_guided(thread, registers, &mut guide, DEPTH, frames);
        guide.into_walk()
    }
}

type Page = Option<Box<[u8; PAGE_SIZE]>>;

/// One thread of the process, for one walk.
struct Thread<'a> {
    process: &'a mut HostProcess,
    pointer: VirtAddr,
    pages: RefCell<HashMap<u64, Page>>,
    reads: Cell<u64>,
}

impl<'a> Thread<'a> {
    fn new(process: &'a mut HostProcess, pointer: VirtAddr) -> Self {
        Self {
            process,
            pointer,
            pages: RefCell::default(),
            reads: Cell::new(0),
        }
    }
}

impl Process for Thread<'_> {
    fn read_u64(&self, at: VirtAddr) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read_code(at, &mut bytes)?;
        Some(u64::from_le_bytes(bytes))
    }

    fn read_code(&self, at: VirtAddr, into: &mut [u8]) -> Option<()> {
        let mut pages = self.pages.borrow_mut();
        crate::capture::by_block(at, into, |start| {
            let fetch = || {
                let mut page = Box::new([0; PAGE_SIZE]);
                self.process.read_code(VirtAddr(start), &mut *page)?;
                Some(page)
            };
            pages.entry(start).or_insert_with(fetch).as_deref().copied()
        })
    }

    fn read_data(&self, at: VirtAddr, into: &mut [u8]) -> Option<()> {
        self.reads.set(self.reads.get() + 1);
        self.read_code(at, into)
    }

    fn mapping(&mut self, at: VirtAddr) -> Option<Mapping> {
        self.process.mapping(at)
    }

    fn table(&self, number: u32) -> Option<&UnwindTable> {
        self.process.table(number)
    }

    fn next_file_code(&mut self, from: VirtAddr) -> Option<Mapping> {
        self.process.next_file_code(from)
    }

    fn thread_pointer(&self) -> Option<VirtAddr> {
        Some(self.pointer)
    }

    fn identity(&self) -> Option<u64> {
        self.process.identity()
    }
}
