//! One vCPU's kernel events: keeps their countdowns set, and takes their samples.

use guest_walker::{Options, PhysAddr, VirtAddr};

use crate::countdown::{Countdown, NEVER};
use crate::tracer::{Code, Tracer};
use crate::{CpuState, KernelEvent, KernelEventKind, Machine, Mode, SampleHeader, Sampling};

/// `exc_page_fault` and its caller, which a fault's sample leaves out.
const FAULT_HANDLER_FRAMES: usize = 2;

#[derive(Default)]
pub struct VcpuEvents {
    countdowns: Vec<Countdown>,
    /// Of each, once this CPU is up.
    words: Vec<PhysAddr>,
    /// What the words were last set for.
    is_counting: Option<bool>,
}

fn read(machine: &impl Machine, word: PhysAddr) -> i64 {
    machine.read_u64(word).map_or(NEVER, u64::cast_signed)
}

impl VcpuEvents {
    pub fn new(plan: &Sampling, cpu: u8) -> Self {
        let countdown = |event: &KernelEvent| {
            let seed = plan.seed_for(event.event, cpu);
            Countdown::new(event.period.filter(|_| plan.cpus.contains(&cpu)), seed)
        };
        Self {
            countdowns: plan.kernel_events.iter().map(countdown).collect(),
            ..Self::default()
        }
    }

    pub fn is_set_for(&self, measuring: bool) -> bool {
        self.countdowns.is_empty() || self.is_counting == Some(measuring)
    }

    /// Starts or stops counting, unless the CPU has yet to get its variables.
    pub fn set_for(
        &mut self,
        measuring: bool,
        tracer: &mut Tracer<impl Machine>,
        state: &CpuState,
    ) {
        let machine = &tracer.shared.machine;
        let word = |(number, _)| tracer.walker.countdown(machine, &state.registers, number);
        let Some(words) = (0..).zip(&self.countdowns).map(word).collect() else {
            return;
        };
        self.words = words;
        let was_counting = self.is_counting.replace(measuring) == Some(true);
        for (countdown, &word) in self.countdowns.iter_mut().zip(&self.words) {
            if was_counting {
                countdown.stop(read(machine, word));
            }
            let value = if measuring { countdown.start() } else { NEVER };
            machine.write(word, &value.to_le_bytes());
        }
    }

    /// How often each has occurred while measuring.
    pub fn counts<'a>(&'a self, machine: &'a impl Machine) -> impl Iterator<Item = u64> + 'a {
        self.countdowns.iter().enumerate().map(|(at, countdown)| {
            let word = self
                .words
                .get(at)
                .filter(|_| self.is_counting == Some(true));
            countdown.count(word.map_or(0, |&it| read(machine, it)))
        })
    }

    /// The weight of the sample that an exit is for. An interrupt may have had it first.
    pub fn overflow(&mut self, number: u8, machine: &impl Machine, now_ns: u64) -> Option<u64> {
        let at = usize::from(number);
        let word = *self
            .words
            .get(at)
            .filter(|_| self.is_counting == Some(true))?;
        let (weight, value) = self.countdowns[at].overflow(read(machine, word), now_ns)?;
        machine.write(word, &value.to_le_bytes());
        Some(weight)
    }
}

impl<M: Machine> Tracer<'_, M> {
    /// Walks the whole stack of an event, and gives its header. `None` if it is not the target's.
    pub fn describe_event(
        &mut self,
        cpu: u8,
        state: &CpuState,
        kind: KernelEventKind,
        time_ns: u64,
    ) -> Option<SampleHeader> {
        let (machine, depth) = (&self.shared.machine, self.shared.plan().depth);
        let task = self.walker.task(machine, &state.registers);
        (self.shared.is_target(&self.walker, task.as_ref())).then_some(())?;
        self.see_process(task.as_ref(), time_ns);
        let mut header = self.header(state, cpu, task.as_ref(), false);
        let is_fault = kind == KernelEventKind::PageFault && depth > 0;
        let options = Options {
            depth: depth + FAULT_HANDLER_FRAMES * usize::from(is_fault),
            guest_user: true,
        };
        self.walk(state, options);
        if is_fault {
            let faulting = self.stack.frames.get(FAULT_HANDLER_FRAMES).copied();
            if let Some(faulting) = faulting.filter(|it| !it.is_return_address) {
                (self.stack).change_leaf(|frames| drop(frames.drain(..FAULT_HANDLER_FRAMES)));
                header.mode = if faulting.kernel {
                    Mode::Kernel
                } else {
                    Mode::User
                };
                header.irqs_off = false;
            }
            let (at, object) = (VirtAddr(state.cr2), &mut self.stack.object);
            task.and_then(|it| {
                (self.walker).describe_memory(machine, &it, at, &mut Code(machine), object)
            });
        }
        Some(header)
    }
}
