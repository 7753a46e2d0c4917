//! Turns a stopped vCPU into a sample.

use guest_walker::{End, Frame, Modules, NewCode, Options, Registers, Task, VirtAddr, Walker};
use simulator::Culprit;

use crate::rewind::{SPARE_FRAMES, rewind};
use crate::ring::Batch;
use crate::{
    CodeRegister, CpuState, Firing, Identified, Machine, Mode, SampleHeader, Sampler, StoppedVcpu,
    Work,
};

const KERNEL_CS: u16 = 0x10;
const USER_CS: u16 = 0x33;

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
    /// For one frame that is named apart from its stack.
    lone_frame: Vec<Frame>,
}

impl<'a, M: Machine> Tracer<'a, M> {
    /// `None` if the kernel cannot be walked.
    pub fn new(shared: &'a Sampler<M>) -> Option<Self> {
        let walker = Walker::new(shared.kernel.clone()?);
        Some(Self {
            shared,
            walker,
            frames: Vec::new(),
            lone_frame: Vec::with_capacity(1),
        })
    }

    /// Spares the first deep stack an allocation.
    pub fn reserve_frames(&mut self) {
        self.frames
            .reserve(self.shared.plan().depth + 2 * SPARE_FRAMES);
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
        // The culprit for which `frames` were walked, and how that ended.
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
            if wanted && is_the_guests(firing) && walked.is_none_or(|(last, _)| last != culprit) {
                let end = match &culprit {
                    Some(culprit) => self.walk_from(culprit, &state),
                    None => self.walk(&state, self.options()),
                };
                walked = Some((culprit, end));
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
            let mut header = header(&state, cpu, task.as_ref(), halted);
            match culprit.map(|it| it.mode) {
                Some(simulator::Mode::User) => (header.mode, header.irqs_off) = (Mode::User, false),
                Some(simulator::Mode::Kernel) => header.mode = Mode::Kernel,
                None => {}
            }
            let cpl = if header.mode == Mode::User { 3 } else { 0 };
            match walked.filter(|_| rings.includes(cpl)) {
                Some((_, end)) => {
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

    /// Walks the stack as it was at `culprit`.
    fn walk_from(&mut self, culprit: &Culprit, state: &CpuState) -> End {
        let Options { depth, guest_user } = self.options();
        let is_users = culprit.mode == simulator::Mode::User;
        let options = Options {
            depth: depth + SPARE_FRAMES,
            guest_user: guest_user || is_users,
        };
        let mut end = self.walk(state, options);
        let machine = &self.shared.machine;
        rewind(&mut self.frames, culprit, |rip| {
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
        });
        if !options.guest_user && state.registers.in_user_mode() {
            self.frames.retain(|frame| frame.kernel);
            end = End::Complete;
        }
        if self.frames.len() > depth {
            self.frames.truncate(depth);
            end = End::DepthLimit;
        }
        end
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
