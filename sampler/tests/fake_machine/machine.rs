//! A machine whose clock moves only when it is told to, with a small kernel in its memory.

use std::convert::Infallible;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};

use guest_walker::{
    FileKey, GuestKernel, KernelTables, ModuleId, NewCode, PhysAddr, PhysicalMemory, Registers,
};
use runtimes::{Runtime, Site, SiteKey};
use sampler::{
    Alarm, Clock, CodeRegister, CpuState, Firing, Gatherer, Identified, Patcher, SampleHeader,
    Sampler, Samples, Sampling, Sink, StoppedVcpu, Tally, VcpuSampler, Vcpus,
};
use walker_harness::synthetic::{Kallsyms, ORCS, SyntheticKernel, function_address};

pub const VCPUS: u8 = 2;
/// The kernel's functions on the stack, each with an offset into it, from the leaf up.
pub const STACK: [(u64, u64); 3] = [(9, 7), (3, 5), (0, 5)];
const STACK_AT: usize = 0x8000;

/// The kernel runs at its physical address, as in its first instructions.
fn physical((function, offset): (u64, u64)) -> u64 {
    (function_address(function) & 0x7fff_ffff) + offset
}

static BOOTED: LazyLock<(KernelTables, Vec<u8>)> = LazyLock::new(|| {
    let kernel = SyntheticKernel::new(Kallsyms::V7_0, ORCS[3]);
    let mut memory = kernel.loaded();
    let stack = [0, physical(STACK[1]), 0, physical(STACK[2])].map(u64::to_le_bytes);
    memory[STACK_AT..][..32].copy_from_slice(stack.as_flattened());
    (KernelTables::build(&kernel.elf()).unwrap().0, memory)
});

#[derive(Default)]
pub struct Fake {
    now_ns: AtomicU64,
    pub kicks: AtomicU64,
}

impl Fake {
    /// One that measures from time 0.
    pub fn sampler(plan: Sampling) -> Sampler<Self> {
        let kernel = Arc::new(GuestKernel::new(BOOTED.0.clone()));
        let sampler = Sampler::new(Self::default(), Some(kernel));
        sampler.set_plan(plan);
        sampler.measure_from(Some(0));
        sampler
    }

    pub fn pass(&self, ns: u64) {
        self.now_ns.fetch_add(ns, SeqCst);
    }
}

impl PhysicalMemory for Fake {
    fn read(&self, at: PhysAddr, into: &mut [u8]) -> Option<()> {
        BOOTED.1[..].read(at, into)
    }

    fn read_u64(&self, at: PhysAddr) -> Option<u64> {
        BOOTED.1[..].read_u64(at)
    }
}

impl Patcher for Fake {
    fn write(&self, _: PhysAddr, _: &[u8]) {
        panic!("a plan with no kernel events wrote to the guest");
    }

    fn hurry(&self) {}
}

impl Clock for Fake {
    fn now_ns(&self) -> u64 {
        self.now_ns.load(SeqCst)
    }
}

impl Vcpus for Fake {
    fn count(&self) -> u8 {
        VCPUS
    }

    fn kick_all(&self) {
        self.kicks.fetch_add(1, SeqCst);
    }

    fn alarm(&self) -> io::Result<Box<dyn Alarm>> {
        Ok(Box::new(Silent))
    }
}

impl CodeRegister for Fake {
    fn identify(&self, _: NewCode<'_>, _: u64) -> Identified {
        (ModuleId::UNKNOWN, None)
    }

    fn found_jit_dump(&self, _: guest_walker::JitDumpFile) {}

    fn read_shared(&self, _: FileKey, _: u64, _: &mut [u8]) -> Option<()> {
        None
    }
}

impl runtimes::Register for Fake {
    fn runtime_in(&self, _: ModuleId) -> Option<Arc<Runtime>> {
        None
    }
}

/// Each test ends its vCPUs' sleeps itself.
struct Silent;

impl Alarm for Silent {
    fn start(&mut self, _: u64) -> io::Result<()> {
        Ok(())
    }

    fn stop(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// What a vCPU is found doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doing {
    Kernel,
    User,
    Nothing,
}

impl StoppedVcpu for Doing {
    type Error = Infallible;

    fn state(&mut self) -> CpuState {
        let registers = Registers {
            rip: physical(STACK[0]),
            rsp: STACK_AT as u64,
            efer: 1 << 10,
            cs: if *self == Self::User { 0x33 } else { 0x10 },
            ..Registers::default()
        };
        CpuState {
            cr2: 0,
            registers,
            irqs_off: false,
        }
    }

    fn is_halted(&mut self) -> Result<bool, Infallible> {
        Ok(*self == Self::Nothing)
    }
}

/// A vCPU that is in the guest, and is driven as a VMM would drive it.
pub struct Vcpu<'a> {
    machine: &'a Fake,
    pub sampler: VcpuSampler<'a, Fake>,
    /// What its timer is set for.
    pub deadline_ns: Option<u64>,
    /// How long each stop lasts.
    pub stop_ns: u64,
}

impl<'a> Vcpu<'a> {
    pub fn start(shared: &'a Sampler<Fake>, cpu: u8) -> Self {
        let mut vcpu = Self {
            machine: shared.machine(),
            sampler: VcpuSampler::new(shared, cpu),
            deadline_ns: None,
            stop_ns: 0,
        };
        vcpu.sampler.follow_plan().unwrap();
        vcpu.enter();
        vcpu
    }

    fn enter(&mut self) {
        self.sampler.obey();
        self.sampler.end_pause();
        self.deadline_ns = self.sampler.resume();
        self.sampler.set_alarm().unwrap();
    }

    pub fn kick(&mut self, mut doing: Doing, overflows: impl IntoIterator<Item = Firing>) {
        self.sampler.exited();
        self.sampler.obey();
        let Ok(()) = self.sampler.kicked(&mut doing, overflows.into_iter());
        self.machine.pass(self.stop_ns);
        self.enter();
    }

    /// Runs until `late_ns` after its deadline, if it has one that is yet to come.
    pub fn tick(&mut self, doing: Doing, late_ns: u64) {
        let left_ns = (self.deadline_ns.unwrap_or(0)).saturating_sub(self.machine.now_ns());
        self.machine.pass(left_ns + late_ns);
        self.kick(doing, []);
    }
}

/// All that a gatherer has given.
#[derive(Default)]
pub struct Gathered {
    /// Each with its frames' offsets.
    pub samples: Vec<(SampleHeader, Vec<u64>)>,
    pub tally: Tally,
    pub pauses_ns: Vec<u32>,
}

impl Gathered {
    pub fn of(sampler: &Sampler<Fake>) -> Self {
        let mut gathered = Self::default();
        gathered.add(&mut Gatherer::new(sampler));
        gathered
    }

    pub fn add(&mut self, gatherer: &mut Gatherer<Fake>) {
        let (tally, pauses_ns) = gatherer.gather(self);
        self.tally += tally;
        self.pauses_ns.extend(pauses_ns);
    }

    pub fn each<T>(&self, field: impl Fn(&SampleHeader) -> T) -> Vec<T> {
        self.samples
            .iter()
            .map(|(header, _)| field(header))
            .collect()
    }
}

impl Sink for Gathered {
    fn kernel_code(&mut self, _: u32, _: u64, _: &[u8]) {}

    fn sites(&mut self, _: Vec<(SiteKey, Site)>) {}

    fn processes(&mut self, _: Vec<sampler::SeenProcess>) {}

    fn dump(&mut self, samples: Samples) {
        self.samples(samples);
    }

    fn samples(&mut self, samples: Samples) {
        for (header, frames) in samples {
            self.samples
                .push((header, frames.iter().map(|frame| frame.offset).collect()));
        }
    }
}
