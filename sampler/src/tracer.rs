//! Turns a stopped vCPU into a sample.

use guest_walker::{
    End, FileKey, Frame, JitDumpFile, Modules, NewCode, Options, Registers, Task, VirtAddr, Walker,
};
use runtimes::Runtimes;
use rustc_hash::FxHashMap;
use simulator::Culprit;

use crate::rewind::{SPARE_FRAMES, rewind};
use crate::ring::Batch;
use crate::stack::Stack;
use crate::{
    CodeRegister, CpuState, Firing, Identified, Machine, Mode, SampleHeader, Sampler, StoppedVcpu,
    Work,
};

const KERNEL_CS: u16 = 0x10;
const USER_CS: u16 = 0x33;
/// Between two polls. Past it, a sample goes without its new sites, and says so.
const MAX_WAITING_SITES: usize = 16 << 10;

pub struct Code<'a, M>(pub &'a M);

impl<M: CodeRegister> Modules for Code<'_, M> {
    fn identify(&mut self, code: NewCode<'_>) -> Identified {
        self.0.identify(code, 0)
    }

    fn identify_member(&mut self, archive: NewCode<'_>, offset: u64) -> Option<Identified> {
        Some(self.0.identify(archive, offset))
    }

    fn found_jit_dump(&mut self, file: JitDumpFile) {
        self.0.found_jit_dump(file);
    }

    fn read_shared(&self, file: FileKey, offset: u64, into: &mut [u8]) -> Option<()> {
        self.0.read_shared(file, offset, into)
    }
}

/// One thread's walker, with room for a stack.
pub struct Tracer<'a, M> {
    pub shared: &'a Sampler<M>,
    pub walker: Walker,
    pub runtimes: Runtimes,
    pub stack: Stack,
    /// For one frame that is named apart from its stack.
    lone_frame: Vec<Frame>,
    follows_detours: bool,
    /// When each process was last read, by its pid, start and name.
    pub seen: FxHashMap<(u32, u64, [u8; 16]), u64>,
}

impl<'a, M: Machine> Tracer<'a, M> {
    /// `None` if the kernel cannot be walked.
    pub fn new(shared: &'a Sampler<M>) -> Option<Self> {
        let walker = Walker::new(shared.kernel.clone()?).with_mapping_offsets();
        Some(Self {
            shared,
            walker,
            runtimes: Runtimes::default(),
            stack: Stack::default(),
            lone_frame: Vec::with_capacity(1),
            follows_detours: false,
            seen: FxHashMap::default(),
        })
    }

    /// Spares the first deep stack an allocation.
    pub fn reserve_frames(&mut self) {
        let depth = self.shared.plan().depth + 2 * SPARE_FRAMES;
        self.stack.frames.reserve(depth);
        self.stack.scripts.reserve(depth);
    }

    /// Comes before each use of the walker that a detour would mislead.
    pub fn follow_detours(&mut self) {
        if let Some(hooks) = self.shared.hooks.get().filter(|_| !self.follows_detours) {
            self.walker.follow(hooks.detours.clone());
            self.follows_detours = true;
        }
    }

    pub fn options(&self) -> Options {
        Options {
            depth: self.shared.plan().depth,
            guest_user: self.shared.plan().guest_user,
        }
    }

    /// Takes one sample for each of `firings`. Returns whether the vCPU is idle.
    pub fn sample<V: StoppedVcpu>(
        &mut self,
        cpu: u8,
        vcpu: &mut V,
        time_ns: u64,
        firings: &[Firing],
    ) -> Result<bool, V::Error> {
        let (state, is_held) = (vcpu.state(), vcpu.work() == Work::Held);
        let task = self.walker.task(&self.shared.machine, &state.registers);
        // Only the idle task halts for want of work, so the others are spared an ioctl.
        let may_be_idle =
            !state.registers.in_user_mode() && task.as_ref().is_none_or(|task| task.pid == 0);
        let halted = may_be_idle && vcpu.is_halted()?;
        let wanted = if halted {
            self.shared.plan().keep_idle
        } else {
            !is_held && self.shared.is_target(&self.walker, task.as_ref())
        };
        // An idle vCPU is idle however long it takes to tell.
        let is_the_guests = |firing: &Firing| halted || !firing.found_the_host;
        // The culprit for which `stack` was walked.
        let mut walked = None;
        for firing in firings {
            let Firing {
                event,
                rings,
                mut weight,
                late_ns,
                missed,
                found_the_host,
                culprit,
            } = *firing;
            if wanted && is_the_guests(firing) && walked != Some(culprit) {
                self.see_process(task.as_ref(), time_ns);
                match &culprit {
                    Some(culprit) => self.walk_from(culprit, &state),
                    None => self.walk(&state, self.options()),
                }
                walked = Some(culprit);
            }
            let mut batch = self.shared.rings[usize::from(cpu)].filling();
            if !is_the_guests(firing) {
                batch.tally.host_ticks += 1 + missed;
                continue;
            }
            batch.tally.taken += 1;
            if !found_the_host {
                batch.tally.missed_ticks += missed;
            } else if wanted {
                // The clock leapt over them while the guest slept, so they would have said the same.
                weight *= 1 + missed;
                batch.tally.host_ticks += missed;
            } else {
                batch.tally.taken += missed;
                batch.tally.idle += missed;
            }
            let mut header = self.header(&state, cpu, task.as_ref(), halted);
            match culprit.map(|it| it.mode) {
                Some(simulator::Mode::User) => {
                    (header.mode, header.irqs_off, header.call_abi) = (Mode::User, false, 0);
                }
                Some(simulator::Mode::Kernel) => header.mode = Mode::Kernel,
                None => {}
            }
            let cpl = if header.mode == Mode::User { 3 } else { 0 };
            match walked.filter(|_| rings.includes(cpl)) {
                Some(_) => {
                    let header = SampleHeader {
                        time_ns,
                        event,
                        weight,
                        late_ns,
                        ..header
                    };
                    batch.push(header, &self.stack);
                }
                None if halted => batch.tally.idle += 1,
                None => batch.tally.filtered += 1,
            }
        }
        Ok(halted)
    }

    /// Adds what a vCPU is doing to `into`, whoever's work that is.
    pub fn describe(&mut self, cpu: u8, state: &CpuState, options: Options, into: &mut Batch) {
        let task = self.walker.task(&self.shared.machine, &state.registers);
        self.walk(state, options);
        into.push(self.header(state, cpu, task.as_ref(), false), &self.stack);
    }

    /// Walks the stack as it was at `culprit`.
    fn walk_from(&mut self, culprit: &Culprit, state: &CpuState) {
        let Options { depth, guest_user } = self.options();
        let is_users = culprit.mode == simulator::Mode::User;
        let options = Options {
            depth: depth + SPARE_FRAMES,
            guest_user: guest_user || is_users,
        };
        self.walk(state, options);
        let machine = &self.shared.machine;
        let locate = |rip| {
            let registers = Registers {
                rip,
                cs: if is_users { USER_CS } else { KERNEL_CS },
                ..state.registers
            };
            let (options, frame) = (
                Options {
                    depth: 1,
                    ..options
                },
                &mut self.lone_frame,
            );
            (self.walker).walk(machine, &registers, options, &mut Code(machine), frame);
            let unknown = Frame::unknown(VirtAddr(rip), !is_users);
            frame.first().copied().unwrap_or(unknown)
        };
        (self.stack).change_leaf(|frames| rewind(frames, culprit, locate));
        if !options.guest_user && state.registers.in_user_mode() {
            self.stack.keep_kernel_only();
        }
        if self.stack.frames.len() > depth {
            self.stack.cut(depth);
        }
    }

    pub fn walk(&mut self, state: &CpuState, options: Options) {
        self.follow_detours();
        let machine = &self.shared.machine;
        let end = self.walker.walk_guided(
            machine,
            &state.registers,
            options,
            &mut Code(machine),
            &mut self.runtimes.guide(machine, options.depth),
            &mut self.stack.frames,
        );
        self.finish_walk(end);
    }

    pub fn finish_walk(&mut self, end: End) {
        self.stack.finish(end, &self.runtimes);
        if !self.runtimes.new_sites().is_empty() {
            let mut waiting = self.shared.new_sites.lock();
            if waiting.len() < MAX_WAITING_SITES {
                waiting.append(self.runtimes.new_sites());
            } else {
                self.runtimes.forget_sites();
            }
        }
    }

    pub fn header(
        &self,
        state: &CpuState,
        cpu: u8,
        task: Option<&Task>,
        halted: bool,
    ) -> SampleHeader {
        let (machine, registers) = (&self.shared.machine, &state.registers);
        let mode = match (halted, registers.in_user_mode()) {
            (true, _) => Mode::Idle,
            (false, true) => Mode::User,
            (false, false) => Mode::Kernel,
        };
        let header = SampleHeader {
            cpu,
            mode,
            irqs_off: state.irqs_off,
            ..SampleHeader::of(task)
        };
        header.in_call(task.and_then(|it| self.walker.call_number(machine, registers, it)))
    }
}
