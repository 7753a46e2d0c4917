//! The thread that stops one vCPU at each tick.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use guest_walker::{GuestKernel, PhysicalMemory, Registers, VirtAddr, Walker};
use protocol::CodeSource;
use sampler::{Absence, Clock, CpuState, Sampler, StoppedVcpu, VcpuSampler};

use crate::guest::Guest;
use crate::priority;
use crate::threads::Activity;
use crate::vcpu::{Held, Vcpu};

const HLT: u8 = 0xf4;
const MWAIT: [u8; 3] = [0x0f, 0x01, 0xc9];

/// What the threads tell each other.
#[derive(Default)]
pub struct Flags {
    pub is_over: AtomicBool,
    /// The first vCPU has been seen outside 64-bit mode.
    pub was_reset: AtomicBool,
}

struct Stopped<'a, S> {
    held: Held,
    guest: &'a Guest<S>,
}

impl<S> StoppedVcpu for Stopped<'_, S> {
    type Error = Infallible;

    fn state(&mut self) -> CpuState {
        self.held.snapshot.state
    }

    /// KVM would tell only its VMM, but a vCPU that has halted stands just after that instruction.
    fn is_halted(&mut self) -> Result<bool, Infallible> {
        let registers = self.state().registers;
        let code = [3, 2, 1].map(|back| {
            let at = registers.translate(self.guest, VirtAddr(registers.rip.wrapping_sub(back)))?;
            let mut byte = [0];
            self.guest.read(at, &mut byte).map(|()| byte[0])
        });
        Ok(!registers.in_long_mode() || code[2] == Some(HLT) || code == MWAIT.map(Some))
    }
}

pub struct Ticking<'a, S> {
    pub shared: &'a Sampler<Guest<S>>,
    pub kernel: Arc<GuestKernel>,
    pub cpu: u8,
    pub keeps_idle: bool,
    pub flags: &'a Flags,
}

impl<S: CodeSource> Ticking<'_, S> {
    /// Returns once it is unparked with [`Flags::is_over`] set.
    pub fn run(self) -> std::io::Result<()> {
        priority::raise();
        let (guest, mut sampler) = (
            self.shared.machine(),
            VcpuSampler::new(self.shared, self.cpu),
        );
        let vcpu = &guest.vm.vcpus[usize::from(self.cpu)];
        let (mut walker, mut last) = (Walker::new(self.kernel.clone()), None);
        let mut undisturbed_until_ns = 0;
        sampler.follow_plan()?;
        sampler.obey();
        while let Some(due_ns) = sampler
            .resume()
            .filter(|_| !self.flags.is_over.load(Relaxed))
        {
            if let Some(wait_ns @ 1..) =
                due_ns.max(undisturbed_until_ns).checked_sub(guest.now_ns())
            {
                std::thread::park_timeout(Duration::from_nanos(wait_ns));
                continue;
            }
            if guest.loader.has_better_answers() {
                sampler.forget_code();
            }
            let held = self.hold(vcpu, &mut walker, last.as_ref());
            // A thread that had to wait for a CPU in order to stop was not paused by that.
            let held_ns = sampler.exited();
            let held = match held {
                Ok(held) => held,
                Err(absence) => {
                    sampler.pass_ticks(absence);
                    continue;
                }
            };
            let registers = last.insert(held.snapshot.state.registers);
            if self.cpu == 0 && !registers.in_long_mode() {
                self.flags.was_reset.store(true, Relaxed);
            }
            guest.vm.memory.refresh_for_another_walk();
            let Ok(()) = sampler.kicked(&mut Stopped { held, guest }, std::iter::empty());
            sampler.end_pause();
            // However high the rate, the guest keeps half of its time.
            undisturbed_until_ns = 2 * guest.now_ns() - held_ns;
        }
        Ok(())
    }

    /// An idle vCPU is not woken. `last` has the registers from its last stop.
    fn hold(
        &self,
        vcpu: &Vcpu,
        walker: &mut Walker,
        last: Option<&Registers>,
    ) -> Result<Held, Absence> {
        let guest = self.shared.machine();
        // A busy vCPU can sleep too, as when the host fetches a page for it.
        let mut is_idle = |last: &Registers| {
            guest.refresh();
            walker.task(guest, last).is_none_or(|task| task.pid == 0)
        };
        match vcpu.thread.activity() {
            Activity::AsleepIn(_) if !self.keeps_idle && last.is_some_and(&mut is_idle) => {
                Err(Absence::Idle)
            }
            Activity::AsleepIn(_) | Activity::Running => vcpu.hold().ok_or(Absence::AtHostsWork),
            Activity::Elsewhere if vcpu.page.has_halted() => Err(Absence::Idle),
            Activity::Elsewhere | Activity::Gone => Err(Absence::AtHostsWork),
        }
    }
}
