//! The thread that stops one vCPU at each tick.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use guest_walker::{GuestKernel, PhysicalMemory, Registers, VirtAddr, Walker};
use protocol::CodeSource;
use sampler::{Absence, Clock, CpuState, Sampler, StoppedVcpu, VcpuSampler};

use crate::guest::Guest;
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

    fn has_run_on(&self) -> bool {
        self.held.has_run_on()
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
        ask_to_be_woken_promptly();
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
            let stopped_ns = sampler.exited();
            let held = match self.hold(vcpu, &mut walker, last.as_ref()) {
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
            let held_ns = guest.now_ns();
            guest.vm.memory.refresh_for_another_walk();
            let mut stopped = Stopped { held, guest };
            let Ok(()) = sampler.kicked(&mut stopped, std::iter::empty());
            let has_run_on = stopped.has_run_on();
            drop(stopped);
            sampler.end_pause();
            // However high the rate, the guest keeps half of its time.
            let now_ns = guest.now_ns();
            undisturbed_until_ns = if has_run_on {
                stopped_ns
            } else {
                2 * now_ns - held_ns
            };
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
            Activity::AsleepIn(_) | Activity::Running => {
                (vcpu.hold().filter(|it| it.snapshot.is_the_guests())).ok_or(Absence::AtHostsWork)
            }
            Activity::Elsewhere if vcpu.page.has_halted() => Err(Absence::Idle),
            Activity::Elsewhere | Activity::Gone => Err(Absence::AtHostsWork),
        }
    }
}

/// From Linux 6.12, a thread that asks for a short slice preempts others when it wakes, and gets no more
/// time for it. Earlier kernels ignore the request.
fn ask_to_be_woken_promptly() {
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>().try_into().unwrap_or(0),
        sched_policy: 0,
        sched_flags: libc::SCHED_FLAG_KEEP_POLICY.cast_unsigned().into(),
        sched_nice: rustix::process::getpriority_process(None).unwrap_or(0),
        sched_priority: 0,
        sched_runtime: 100_000,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: no crate at hand wraps this call. It only reads `attributes`, whose size it is told.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
}
