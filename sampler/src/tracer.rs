//! Turns a stopped vCPU into a sample.

use guest_walker::{End, Frame, Modules, NewCode, Options, Task, Walker};

use crate::ring::Batch;
use crate::{
    CodeRegister, CpuState, Firing, Identified, Machine, Mode, SampleHeader, Sampler, StoppedVcpu,
    Target,
};

pub struct Code<'a, M>(pub &'a M);

impl<M: CodeRegister> Modules for Code<'_, M> {
    fn identify(&mut self, code: NewCode<'_>) -> Identified {
        self.0.identify(code)
    }
}

/// One thread's walker, with room for a stack.
pub struct Tracer<'a, M> {
    pub shared: &'a Sampler<M>,
    pub walker: Walker,
    pub frames: Vec<Frame>,
}

impl<'a, M: Machine> Tracer<'a, M> {
    /// `None` if the kernel cannot be walked.
    pub fn new(shared: &'a Sampler<M>) -> Option<Self> {
        let walker = Walker::new(shared.kernel.clone()?);
        Some(Self {
            shared,
            walker,
            frames: Vec::new(),
        })
    }

    /// Spares the first deep stack an allocation.
    pub fn reserve_frames(&mut self) {
        self.frames.reserve(self.shared.plan().depth);
    }

    pub fn options(&self) -> Options {
        Options {
            depth: self.shared.plan().depth,
            guest_user: self.shared.plan().guest_user,
        }
    }

    pub fn is_target(&mut self, task: Option<&Task>) -> bool {
        match (self.shared.plan().target, task) {
            (Target::WholeGuest, _) => true,
            (_, None) => false,
            (Target::Workload, Some(task)) => {
                self.walker.descends_from_init(&self.shared.machine, task)
            }
            (Target::Command, Some(task)) => task.pid == self.shared.command_pid(),
        }
    }

    /// Takes one sample for each of `firings`, from one walk. Returns whether the vCPU is idle.
    pub fn sample<V: StoppedVcpu>(
        &mut self,
        cpu: u8,
        vcpu: &mut V,
        time_ns: u64,
        firings: &[Firing],
    ) -> Result<bool, V::Error> {
        let state = vcpu.state();
        let task = self.walker.task(&self.shared.machine, &state.registers);
        // Only the idle task halts for want of work, so the others are spared an ioctl.
        let may_be_idle =
            !state.registers.in_user_mode() && task.as_ref().is_none_or(|task| task.pid == 0);
        let halted = may_be_idle && vcpu.is_halted()?;
        let wanted = if halted {
            self.shared.plan().keep_idle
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
                    let header = header(&state, cpu, task.as_ref(), halted);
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
    pub fn describe(&mut self, cpu: u8, state: &CpuState, options: Options, into: &mut Batch) {
        let task = self.walker.task(&self.shared.machine, &state.registers);
        let end = self.walk(state, options);
        into.push(header(state, cpu, task.as_ref(), false), &self.frames, end);
    }

    fn walk(&mut self, state: &CpuState, options: Options) -> End {
        let machine = &self.shared.machine;
        self.walker.walk(
            machine,
            &state.registers,
            options,
            &mut Code(machine),
            &mut self.frames,
        )
    }
}

fn header(state: &CpuState, cpu: u8, task: Option<&Task>, halted: bool) -> SampleHeader {
    let mode = match (halted, state.registers.in_user_mode()) {
        (true, _) => Mode::Idle,
        (false, true) => Mode::User,
        (false, false) => Mode::Kernel,
    };
    SampleHeader {
        cpu,
        mode,
        irqs_off: state.irqs_off,
        ..SampleHeader::of(task)
    }
}
