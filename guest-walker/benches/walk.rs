//! Times a whole warm sample over captured guest memory, and user unwinding beside framehop.

use std::hint::black_box;
use std::process::Command;
use std::time::Instant;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, Module, Unwinder};
use guest_walker::{
    End, Mapping, Options, PhysAddr, PhysicalMemory, Process, Registers, UnwindTable, UserUnwinder,
    VirtAddr, Walker,
};
use object::{Object, ObjectSection, ObjectSegment};
use walker_harness::allocations;
use walker_harness::host_process::HostProcess;
use walker_harness::qemu::{Guest, kernel};
use walker_harness::register::Register;
use walker_harness::traced::Traced;

#[global_allocator]
static ALLOCATOR: allocations::Counting = allocations::Counting;

/// Stops itself at the bottom of forty stacks, which pass through various parts of the interpreter.
const PYTHON: &str = "
import functools, json, os, re, signal
def stop(*_): os.kill(os.getpid(), signal.SIGUSR1)
ways = [lambda f: list(map(f, [0])), lambda f: sorted([0], key=f), lambda f: functools.partial(f)(0),
        lambda f: re.sub('a', lambda m: f(0) and '', 'a'), lambda f: json.dumps(..., default=f)]
def descend(path):
    ways[path[0] % 5](lambda _: descend(path[1:])) if path else stop()
for n in range(40): descend([n + i * (n // 5) for i in range(1 + n % 8)])
";

fn main() {
    whole_sample();
    beside_framehop();
    for path in [
        "/usr/lib/x86_64-linux-gnu/libc.so.6",
        "/usr/lib/x86_64-linux-musl/libc.so",
        "/usr/bin/python3",
        "/usr/lib/gcc/x86_64-linux-gnu/12/cc1plus",
    ] {
        let elf = std::fs::read(path).unwrap();
        let mut size = 0;
        let time = fastest(1, 5, || {
            size = UnwindTable::build(&elf, None).unwrap().as_bytes().len()
        });
        println!(
            "building the table of {path}: {:.0} ms, {} KiB",
            time / 1e6,
            size >> 10
        );
    }
}

/// Nanoseconds a call, in the fastest of `batches` batches: the one that was disturbed least.
fn fastest(calls: u32, batches: u32, mut call: impl FnMut()) -> f64 {
    let batch = |_| {
        let start = Instant::now();
        (0..calls).for_each(|_| call());
        start.elapsed().as_secs_f64() * 1e9 / f64::from(calls)
    };
    (0..batches).map(batch).fold(f64::INFINITY, f64::min)
}

fn whole_sample() {
    const FRAMES: usize = 32;
    let options = Options {
        depth: 1024,
        guest_user: true,
    };
    let mut guest = Guest::start(&kernel("6.12"), "max,la57=off", "", &["overlay"]);
    let (mut walker, mut register) = (
        Walker::new(guest.kernel.clone()),
        Register::new(guest.symbols.clone()),
    );
    let (mut frames, mut registers) = (Vec::new(), Registers::default());
    guest.run_to(guest.function("mark_steps_begin"));
    while frames.len() != FRAMES {
        guest.step(false);
        registers = guest.registers();
        assert_eq!(
            walker.walk(&guest.ram, &registers, options, &mut register, &mut frames),
            End::Complete
        );
    }
    let memory = guest.dump();
    drop(guest);

    let mut time = 0.0;
    let allocations = allocations::during(|| {
        time = fastest(1000, 1000, || {
            black_box(walker.task(&memory[..], black_box(&registers)));
            black_box(walker.walk(&memory[..], &registers, options, &mut register, &mut frames));
        });
    });
    assert_eq!(frames.len(), FRAMES);
    let in_kernel = frames.iter().filter(|frame| frame.kernel).count();
    println!(
        "one warm sample, {in_kernel} kernel and {} user frames: {time:.0} ns, {allocations} allocations",
        FRAMES - in_kernel
    );
}

struct Stack {
    registers: Registers,
    /// From RSP up.
    bytes: Vec<u8>,
}

impl Stack {
    #[inline]
    fn read(&self, at: u64) -> Option<u64> {
        self.bytes
            .read_u64(PhysAddr(at.wrapping_sub(self.registers.rsp)))
    }
}

/// A stopped process with a copy of one of its earlier stacks.
struct Replayed<'a>(&'a mut HostProcess, &'a Stack);

impl Process for Replayed<'_> {
    #[inline]
    fn read_u64(&self, at: VirtAddr) -> Option<u64> {
        self.1.read(at.0)
    }

    fn read_code(&self, at: VirtAddr, into: &mut [u8]) -> Option<()> {
        self.0.read_code(at, into)
    }

    fn mapping(&mut self, at: VirtAddr) -> Option<Mapping> {
        self.0.mapping(at)
    }

    fn table(&self, number: u32) -> Option<&UnwindTable> {
        self.0.table(number)
    }
}

fn beside_framehop() {
    let mut python = Traced::start(Command::new("/usr/bin/python3").args(["-c", PYTHON]));
    let stacks: Vec<Stack> = (0..40)
        .map(|_| {
            python.run_until_signal().unwrap();
            python.process.read_mappings();
            let registers = python.registers();
            let size = python
                .process
                .mapping(VirtAddr(registers.rsp))
                .unwrap()
                .end
                .0
                - registers.rsp;
            let mut bytes = vec![0; usize::try_from(size).unwrap()];
            python
                .process
                .read_code(VirtAddr(registers.rsp), &mut bytes)
                .unwrap();
            Stack { registers, bytes }
        })
        .collect();
    python.process.mappings.retain(|mapping| mapping.executable);

    let (peer, mut cache) = (framehop_for(&python.process), CacheX86_64::new());
    let mut by_framehop = |stack: &Stack, addresses: &mut Vec<u64>| {
        let Registers { rip, rsp, rbp, .. } = stack.registers;
        let mut read = |at| stack.read(at).ok_or(());
        let mut frames = peer.iter_frames(
            rip,
            UnwindRegsX86_64::new(rip, rsp, rbp),
            &mut cache,
            &mut read,
        );
        addresses.clear();
        while let Ok(Some(frame)) = frames.next() {
            addresses.push(frame.address());
        }
    };
    let mut unwinder = UserUnwinder::default();
    let mut by_walker = |stack: &Stack, frames: &mut Vec<_>| {
        frames.clear();
        unwinder.unwind(
            &mut Replayed(&mut python.process, stack),
            &stack.registers,
            1024,
            frames,
        )
    };

    let (mut frames, mut addresses, mut count) = (Vec::new(), Vec::new(), 0.0);
    for stack in &stacks {
        by_framehop(stack, &mut addresses);
        assert_eq!(by_walker(stack, &mut frames), End::Complete);
        assert!(
            frames
                .iter()
                .map(|frame| frame.address)
                .eq(addresses.iter().copied())
        );
        count += frames.len() as f64;
    }
    let ours = fastest(20, 1000, || {
        stacks
            .iter()
            .for_each(|stack| _ = black_box(by_walker(stack, &mut frames)))
    });
    let theirs = fastest(20, 1000, || {
        stacks
            .iter()
            .for_each(|stack| by_framehop(stack, black_box(&mut addresses)))
    });
    println!(
        "warm user unwinding, {count} frames of Python's stacks: {:.1} ns a frame; framehop {:.1} ns",
        ours / count,
        theirs / count
    );
}

fn framehop_for(process: &HostProcess) -> UnwinderX86_64<Vec<u8>> {
    let mut unwinder = UnwinderX86_64::new();
    for (path, table) in process
        .files
        .iter()
        .filter(|(path, _)| path.starts_with('/'))
    {
        let mapping = process
            .mappings
            .iter()
            .find(|mapping| mapping.table == Some(*table))
            .unwrap();
        let bytes = std::fs::read(path).unwrap();
        let elf = object::File::parse(&*bytes).unwrap();
        let section = |name| elf.section_by_name(name).unwrap();
        let range =
            |name| Some(section(name).address()..section(name).address() + section(name).size());
        let info = ExplicitModuleSectionInfo {
            base_svma: elf.segments().next().unwrap().address(),
            text_svma: range(".text"),
            eh_frame_svma: range(".eh_frame"),
            eh_frame: Some(section(".eh_frame").data().unwrap().to_vec()),
            eh_frame_hdr_svma: range(".eh_frame_hdr"),
            eh_frame_hdr: Some(section(".eh_frame_hdr").data().unwrap().to_vec()),
            ..ExplicitModuleSectionInfo::default()
        };
        unwinder.add_module(Module::new(
            path.clone(),
            mapping.start.0..mapping.end.0,
            mapping.start.0 - mapping.file_offset,
            info,
        ));
    }
    unwinder
}
