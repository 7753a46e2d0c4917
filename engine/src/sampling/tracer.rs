//! Turns a stopped vCPU into a sample.

use guest_walker::{End, Frame, Options, PhysAddr, PhysicalMemory, Registers, Task, Walker};
use vmm::{GuestRam, StoppedVcpu};

use super::{Batch, Firing, Shared};
use crate::protocol::{Mode, SampleHeader, Target};

const RFLAGS_IF: u64 = 1 << 9;

/// The guest's RAM, as the walker reads it.
pub struct Ram(pub GuestRam);

impl PhysicalMemory for Ram {
    #[inline]
    fn read(&self, at: PhysAddr, into: &mut [u8]) -> Option<()> {
        self.0.read(at.0, into)
    }

    #[inline]
    fn read_u64(&self, at: PhysAddr) -> Option<u64> {
        self.0.read_u64(at.0)
    }
}

/// What a walk needs of a vCPU.
#[derive(Clone, Copy)]
pub struct CpuState {
    pub registers: Registers,
    irqs_off: bool,
}

impl CpuState {
    pub fn of(vcpu: &mut StoppedVcpu) -> Self {
        let (regs, sregs) = vcpu.registers();
        let registers = Registers {
            rax: regs.rax,
            rbx: regs.rbx,
            rcx: regs.rcx,
            rdx: regs.rdx,
            rsi: regs.rsi,
            rdi: regs.rdi,
            rsp: regs.rsp,
            rbp: regs.rbp,
            r8: regs.r8,
            r9: regs.r9,
            r10: regs.r10,
            r11: regs.r11,
            r12: regs.r12,
            r13: regs.r13,
            r14: regs.r14,
            r15: regs.r15,
            rip: regs.rip,
            cs: sregs.cs.selector,
            cr3: sregs.cr3,
            cr4: sregs.cr4,
            efer: sregs.efer,
            gs_base: sregs.gs.base,
            gdt_base: sregs.gdt.base,
        };
        Self {
            registers,
            irqs_off: regs.rflags & RFLAGS_IF == 0,
        }
    }

    fn header(&self, cpu: u8, task: Option<&Task>, halted: bool) -> SampleHeader {
        let mode = match (halted, self.registers.in_user_mode()) {
            (true, _) => Mode::Idle,
            (false, true) => Mode::User,
            (false, false) => Mode::Kernel,
        };
        SampleHeader {
            cpu,
            mode,
            irqs_off: self.irqs_off,
            ..SampleHeader::of(task)
        }
    }
}

/// One thread's walker, with room for a stack.
pub struct Tracer<'a> {
    pub(super) shared: &'a Shared,
    pub(super) walker: Walker,
    pub(super) frames: Vec<Frame>,
}

impl<'a> Tracer<'a> {
    /// `None` if the kernel cannot be walked.
    pub fn new(shared: &'a Shared) -> Option<Self> {
        let walker = Walker::new(shared.kernel.clone()?);
        Some(Self {
            shared,
            walker,
            frames: Vec::new(),
        })
    }

    /// Spares the first deep stack an allocation.
    pub fn reserve_frames(&mut self) {
        self.frames.reserve(self.shared.sampling().depth);
    }

    pub(super) fn options(&self) -> Options {
        Options {
            depth: self.shared.sampling().depth,
            guest_user: self.shared.sampling().guest_user,
        }
    }

    pub(super) fn is_target(&mut self, task: Option<&Task>) -> bool {
        let Shared { ram, orders, .. } = self.shared;
        match (self.shared.sampling().target, task) {
            (Target::WholeGuest, _) => true,
            (_, None) => false,
            (Target::Workload, Some(task)) => self.walker.descends_from_init(ram, task),
            (Target::Command, Some(task)) => task.pid == orders.command_pid(),
        }
    }

    /// Takes one sample for each of `firings`, from one walk. Returns whether the vCPU is idle.
    pub fn sample(
        &mut self,
        cpu: u8,
        vcpu: &mut StoppedVcpu,
        time_ns: u64,
        firings: &[Firing],
    ) -> vmm::Result<bool> {
        let state = CpuState::of(vcpu);
        let task = self.walker.task(&self.shared.ram, &state.registers);
        // Only the idle task halts for want of work, so the others are spared an ioctl.
        let may_be_idle =
            !state.registers.in_user_mode() && task.as_ref().is_none_or(|task| task.pid == 0);
        let halted = may_be_idle && vcpu.is_halted()?;
        let wanted = if halted {
            self.shared.sampling().keep_idle
        } else {
            self.is_target(task.as_ref())
        };
        // An idle vCPU is idle however long it takes to tell.
        let is_the_guests = |firing: &Firing| halted || !firing.found_the_host;
        let end = (wanted && firings.iter().any(is_the_guests))
            .then(|| self.walk(&state, self.options()));

        let cpl = if state.registers.in_user_mode() { 3 } else { 0 };
        let mut batch = self.shared.rings[usize::from(cpu)].filling();
        for firing in firings {
            let Firing {
                event,
                rings,
                mut weight,
                late_ns,
                missed,
                found_the_host,
            } = *firing;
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
            match end.filter(|_| rings.includes(cpl)) {
                Some(end) => {
                    let header = state.header(cpu, task.as_ref(), halted);
                    let header = SampleHeader {
                        time_ns,
                        event,
                        weight,
                        late_ns,
                        ..header
                    };
                    batch.push(header, &self.frames, end);
                }
                None if halted => batch.tally.idle += 1,
                None => batch.tally.filtered += 1,
            }
        }
        Ok(halted)
    }

    /// Adds what a vCPU is doing to `into`, whoever's work that is.
    pub(super) fn describe(
        &mut self,
        cpu: u8,
        state: &CpuState,
        options: Options,
        into: &mut Batch,
    ) {
        let task = self.walker.task(&self.shared.ram, &state.registers);
        let end = self.walk(state, options);
        into.push(state.header(cpu, task.as_ref(), false), &self.frames, end);
    }

    fn walk(&mut self, state: &CpuState, options: Options) -> End {
        let Shared { ram, code, .. } = self.shared;
        self.walker.walk(
            ram,
            &state.registers,
            options,
            &mut &*code,
            &mut self.frames,
        )
    }
}
