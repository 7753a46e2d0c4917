//! Runs the sampler over an attached VM, until that or the caller has had enough.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use guest_walker::{GuestKernel, PhysicalMemory};
use protocol::{CodeSource, KnownCode, Progress};
use sampler::{Clock, Gatherer, Sampler, Sampling, Sink};

use crate::Vm;
use crate::guest::Guest;
use crate::ticking::{Flags, Ticking};
use crate::vcpu::Vcpu;
use crate::watch::{Ending, Watch};

const POLL_NS: u64 = 100_000_000;
/// Each walk of a vCPU that meets new code lets it run on. Few stacks need so many.
const MOST_WALKS: usize = 32;

/// Hears of the run. Every time is in nanoseconds from [`Sampled::new`].
pub trait Observer {
    fn sink(&self) -> impl Sink;

    /// Comes before the first sample. Returns when to stop at the latest.
    fn started(&self, time_ns: u64) -> u64;

    /// Accounts for every sample before it. Returns whether to go on.
    fn progress(&self, progress: Progress) -> bool;
}

pub struct Sampled<S> {
    sampler: Sampler<Guest<S>>,
    kernel: Arc<GuestKernel>,
}

impl<S: CodeSource + Sync> Sampled<S> {
    /// `kernel` is one that `vm` has [located](Vm::locate).
    pub fn new(vm: Vm, kernel: Arc<GuestKernel>, code: S) -> Self {
        let guest = Guest {
            vm,
            code: KnownCode::new(code),
            started: Instant::now(),
        };
        let sampler = Sampler::new(guest, Some(kernel.clone()));
        Self { sampler, kernel }
    }

    fn vcpus(&self) -> impl Iterator<Item = (u8, &Vcpu)> {
        (0..=u8::MAX).zip(&self.sampler.machine().vm.vcpus)
    }

    /// What each vCPU is doing, for [`sampler::Samples`]. Also says whether any met new code.
    fn describe_vcpus(
        &self,
        gatherer: &mut Gatherer<Guest<S>>,
        sink: &mut impl Sink,
    ) -> (Vec<u8>, bool) {
        let (mut described, mut met_new_code) = (Vec::new(), false);
        for (cpu, vcpu) in self.vcpus() {
            let walks = std::iter::from_fn(|| vcpu.hold_patiently()).take(MOST_WALKS);
            let mut whole_walks = walks.filter_map(|held| {
                self.sampler.machine().refresh();
                let sample = gatherer.describe_vcpu(cpu, &held.snapshot.state, sink);
                met_new_code |= held.has_run_on();
                (!held.has_run_on()).then_some(sample)
            });
            described.extend(whole_walks.next().unwrap_or_default());
        }
        (described, met_new_code)
    }

    /// What each vCPU and every other thread is doing, for [`sampler::Samples`].
    pub fn dump(&self, sink: &mut impl Sink) -> Vec<u8> {
        let mut gatherer = Gatherer::new(&self.sampler);
        let (on_vcpus, _) = self.describe_vcpus(&mut gatherer, sink);
        [on_vcpus, gatherer.describe_sleepers(sink)].concat()
    }

    /// Reads the code that the guest is busy in, so that its first samples are not lost to that.
    fn warm_up(&self, gatherer: &mut Gatherer<Guest<S>>, plan: &Sampling, sink: &mut impl Sink) {
        const QUIET_ROUNDS: usize = 16;
        let mut quiet = 0;
        for _ in 0..4 * QUIET_ROUNDS {
            let (_, met_new_code) = self.describe_vcpus(gatherer, sink);
            quiet = if met_new_code { 0 } else { quiet + 1 };
            if quiet == QUIET_ROUNDS {
                break;
            }
            thread::sleep(Duration::from_millis(2));
        }
        if plan.sleepers.is_some() {
            gatherer.describe_sleepers(sink);
        }
    }

    /// `plan` may have timers and sleepers, and nothing that changes the guest.
    pub fn record(
        &self,
        plan: &Sampling,
        delay_ns: u64,
        observer: &impl Observer,
    ) -> io::Result<Ending> {
        let (guest, flags) = (self.sampler.machine(), Flags::default());
        let (mut gatherer, mut watch) = (
            Gatherer::new(&self.sampler),
            Watch::new(guest, self.kernel.clone()),
        );
        self.sampler.set_plan(plan.clone());
        gatherer.follow_plan();
        self.warm_up(&mut gatherer, plan, &mut observer.sink());

        let start_ns = guest.now_ns().saturating_add(delay_ns);
        self.sampler.measure_from(Some(start_ns));
        let end_ns = observer.started(start_ns);
        let poll = |gatherer: &mut Gatherer<_>| {
            guest.refresh();
            let (tally, pauses_ns) = gatherer.gather(&mut observer.sink());
            observer.progress(Progress {
                time_ns: guest.now_ns(),
                tally,
                pauses_ns,
                totals: Vec::new(),
            })
        };
        let ending = thread::scope(|scope| {
            let spawn = |&cpu: &u8| {
                let ticking = Ticking {
                    shared: &self.sampler,
                    kernel: self.kernel.clone(),
                    cpu,
                    keeps_idle: plan.keep_idle,
                    flags: &flags,
                };
                let thread = thread::Builder::new().name(format!("vcpu-{cpu}"));
                thread.spawn_scoped(scope, move || ticking.run())
            };
            let threads = Vec::from_iter(plan.cpus.iter().map(spawn));
            let mut poll_ns = guest.now_ns() + POLL_NS;
            let ending = loop {
                gatherer.sweep();
                let now_ns = guest.now_ns();
                if now_ns >= end_ns || threads.iter().any(Result::is_err) {
                    break Ending::AsAsked;
                }
                // One sweep can fill much of a batch.
                if now_ns >= poll_ns || gatherer.has_swept_much() {
                    poll_ns = now_ns + POLL_NS;
                    if let Some(ending) = watch.ending(&flags, now_ns) {
                        break ending;
                    } else if !poll(&mut gatherer) {
                        break Ending::AsAsked;
                    }
                }
                let due_ns = gatherer
                    .sweep_due_ns()
                    .unwrap_or(u64::MAX)
                    .min(poll_ns)
                    .min(end_ns);
                thread::sleep(Duration::from_nanos(due_ns.saturating_sub(guest.now_ns())));
            };
            flags.is_over.store(true, Relaxed);
            threads.iter().flatten().for_each(|it| it.thread().unpark());
            for thread in threads {
                thread?
                    .join()
                    .map_err(|_| io::Error::other("vmprof panicked"))??;
            }
            io::Result::Ok(ending)
        })?;
        poll(&mut gatherer);
        Ok(ending)
    }
}
