//! Runs the sampler over an attached VM, until that or the caller has had enough.

use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use guest_walker::{GuestKernel, PhysicalMemory, Walker};
use protocol::{CodeSource, Progress};
use sampler::{Clock, Gatherer, Sampler, Sampling, Sink};

use crate::Vm;
use crate::guest::Guest;
use crate::loader::Loader;
use crate::ticking::{Flags, Ticking};
use crate::vcpu::{Held, Vcpu};
use crate::watch::{Ending, Watch};

const POLL_NS: u64 = 100_000_000;
/// A walk ends at the first code that is new. Few stacks pass through so many files.
const MOST_WALKS: usize = 32;

/// Hears of the run. Every time is in nanoseconds from [`Sampled::new`].
pub trait Observer {
    fn sink(&self) -> impl Sink;

    /// Comes before the first sample. Returns when to stop at the latest.
    fn started(&self, time_ns: u64) -> u64;

    /// Accounts for every sample before it. Returns whether to go on.
    fn progress(&self, progress: Progress) -> bool;
}

/// What each vCPU and every other thread is doing.
pub struct Dump {
    /// For [`sampler::Samples`].
    pub samples: Vec<u8>,
    /// Those whose threads stayed out of the guest.
    pub absent_vcpus: Vec<u8>,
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
            loader: Loader::new(code),
            started: Instant::now(),
        };
        let sampler = Sampler::new(guest, Some(kernel.clone()));
        Self { sampler, kernel }
    }

    /// Has new code read on another thread for as long as `work` lasts.
    fn with_loader<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        let guest = self.sampler.machine();
        thread::scope(|scope| {
            let load = || guest.loader.run(&Walker::new(self.kernel.clone()), guest);
            thread::Builder::new()
                .name("loader".into())
                .spawn_scoped(scope, load)?;
            // The scope would otherwise wait for the loader for ever.
            let done = panic::catch_unwind(AssertUnwindSafe(work));
            guest.loader.end();
            Ok(done.unwrap_or_else(|it| panic::resume_unwind(it)))
        })
    }

    /// Does `walk` again for as long as it meets new code. Also says whether it met any.
    fn with_all_code<T>(
        &self,
        gatherer: &mut Gatherer<Guest<S>>,
        mut walk: impl FnMut(&mut Gatherer<Guest<S>>) -> T,
    ) -> (T, bool) {
        let mut walks = 0;
        loop {
            let walked = walk(gatherer);
            walks += 1;
            if !self.sampler.machine().loader.wait_for_better_answers() {
                return (walked, walks > 1);
            }
            gatherer.forget_code();
            if walks == MOST_WALKS {
                return (walked, true);
            }
        }
    }

    /// What each vCPU is doing, if `hold` can stop it.
    fn describe_vcpus(
        &self,
        gatherer: &mut Gatherer<Guest<S>>,
        hold: fn(&Vcpu) -> Option<Held>,
        sink: &mut impl Sink,
    ) -> Vec<Option<Vec<u8>>> {
        let guest = self.sampler.machine();
        let describe = |(cpu, vcpu)| {
            let held = hold(vcpu)?;
            guest.refresh();
            Some(gatherer.describe_vcpu(cpu, &held.snapshot.state))
        };
        let described = (0..=u8::MAX).zip(&guest.vm.vcpus).map(describe).collect();
        gatherer.send_sites(sink);
        described
    }

    pub fn dump(&self, sink: &mut impl Sink) -> io::Result<Dump> {
        let mut gatherer = Gatherer::new(&self.sampler);
        self.with_loader(|| {
            let walk_vcpus =
                |it: &mut Gatherer<_>| self.describe_vcpus(it, Vcpu::hold_patiently, sink);
            let (vcpus, _) = self.with_all_code(&mut gatherer, walk_vcpus);
            let (sleepers, _) = self.with_all_code(&mut gatherer, |it| it.describe_sleepers());
            gatherer.send_sites(sink);
            let absent = (0..=u8::MAX).zip(&vcpus).filter(|it| it.1.is_none());
            Dump {
                absent_vcpus: absent.map(|it| it.0).collect(),
                samples: vcpus
                    .into_iter()
                    .flatten()
                    .flatten()
                    .chain(sleepers)
                    .collect(),
            }
        })
    }

    /// Reads the code that the guest is busy in, so that its first samples are whole.
    fn warm_up(&self, gatherer: &mut Gatherer<Guest<S>>, plan: &Sampling, sink: &mut impl Sink) {
        const QUIET_ROUNDS: usize = 16;
        let mut quiet = 0;
        for _ in 0..4 * QUIET_ROUNDS {
            let walk = |it: &mut Gatherer<_>| self.describe_vcpus(it, Vcpu::hold_if_in_guest, sink);
            let (_, met_new_code) = self.with_all_code(gatherer, walk);
            quiet = if met_new_code { 0 } else { quiet + 1 };
            if quiet == QUIET_ROUNDS {
                break;
            }
            thread::sleep(Duration::from_millis(2));
        }
        if plan.sleepers.is_some() {
            self.with_all_code(gatherer, |it| it.describe_sleepers());
        }
    }

    /// `plan` may have timers and sleepers, and nothing that changes the guest.
    pub fn record(
        &self,
        plan: &Sampling,
        delay_ns: u64,
        observer: &impl Observer,
    ) -> io::Result<Ending> {
        self.with_loader(|| self.sample(plan, delay_ns, observer))?
    }

    fn sample(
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
                if guest.loader.has_better_answers() {
                    gatherer.forget_code();
                }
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
