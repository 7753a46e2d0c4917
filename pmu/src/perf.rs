//! One of the host's perf events on the calling thread, counting only while its guest runs.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};

use libc::c_int;
use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use perf_event_open_sys::perf_event_open;

use crate::cores::HYBRID_TYPES;
use crate::event::{Counter, Rings};
use crate::scaling::{Reading, Scaler};

/// A period that is not reached in days.
const NEVER: u64 = 1 << 56;
/// Some Intel processors refuse a shorter period.
const MIN_PERIOD: u64 = 128;
const F_SETSIG: c_int = 10;
const F_SETOWN_EX: c_int = 15;
const F_OWNER_TID: c_int = 0;

pub(crate) struct PerfCounter {
    /// One for each kind of core. Each counts while the thread runs on its kind.
    parts: Vec<Part>,
    /// The host's clocks ignore `exclude_host`, so they are enabled around each run instead.
    is_clock: bool,
    enabled: bool,
    scaler: Scaler,
}

struct Part {
    file: File,
    count: u64,
    /// Events until the next signal; 0 once it has passed.
    armed: u64,
}

fn checked(result: c_int) -> io::Result<c_int> {
    match result {
        ..0 => Err(io::Error::last_os_error()),
        _ => Ok(result),
    }
}

impl Counter {
    /// The `type` and `config` that `perf_event_open` knows this counter by.
    pub fn perf_id(self) -> (u32, u64) {
        let hardware = |id: u32| (abi::PERF_TYPE_HARDWARE, id.into());
        let cache = |level: u32, operation: u32, result: u32| {
            (
                abi::PERF_TYPE_HW_CACHE,
                (level | operation << 8 | result << 16).into(),
            )
        };
        let (data, code, last) = (
            abi::PERF_COUNT_HW_CACHE_L1D,
            abi::PERF_COUNT_HW_CACHE_L1I,
            abi::PERF_COUNT_HW_CACHE_LL,
        );
        let (read, write) = (
            abi::PERF_COUNT_HW_CACHE_OP_READ,
            abi::PERF_COUNT_HW_CACHE_OP_WRITE,
        );
        let (access, miss) = (
            abi::PERF_COUNT_HW_CACHE_RESULT_ACCESS,
            abi::PERF_COUNT_HW_CACHE_RESULT_MISS,
        );
        match self {
            Self::Cycles | Self::EstimatedCycles => hardware(abi::PERF_COUNT_HW_CPU_CYCLES),
            Self::RefCycles | Self::TscTicks => hardware(abi::PERF_COUNT_HW_REF_CPU_CYCLES),
            Self::Instructions => hardware(abi::PERF_COUNT_HW_INSTRUCTIONS),
            Self::Branches => hardware(abi::PERF_COUNT_HW_BRANCH_INSTRUCTIONS),
            Self::BranchMisses => hardware(abi::PERF_COUNT_HW_BRANCH_MISSES),
            Self::CacheReferences => hardware(abi::PERF_COUNT_HW_CACHE_REFERENCES),
            Self::CacheMisses => hardware(abi::PERF_COUNT_HW_CACHE_MISSES),
            Self::L1DataLoads => cache(data, read, access),
            Self::L1DataLoadMisses => cache(data, read, miss),
            Self::L1DataStores => cache(data, write, access),
            Self::L1DataStoreMisses => cache(data, write, miss),
            Self::L1InstructionMisses => cache(code, read, miss),
            Self::LastLevelLoads => cache(last, read, access),
            Self::LastLevelLoadMisses => cache(last, read, miss),
            Self::TaskClock => (
                abi::PERF_TYPE_SOFTWARE,
                abi::PERF_COUNT_SW_TASK_CLOCK.into(),
            ),
            Self::Raw(code) => (abi::PERF_TYPE_RAW, code),
        }
    }
}

fn attributes(counter: Counter, rings: Rings) -> perf_event_attr {
    let mut attr = perf_event_attr::default();
    (attr.type_, attr.config) = counter.perf_id();
    attr.size = abi::PERF_ATTR_SIZE_VER5;
    attr.read_format =
        (abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_TOTAL_TIME_RUNNING).into();
    // Only a sampling event can be given a period later.
    attr.__bindgen_anon_1.sample_period = NEVER;
    attr.set_disabled(1);
    attr.set_exclude_host(1);
    // With the host excluded, these two mean the guest's rings.
    attr.set_exclude_user((rings == Rings::Kernel).into());
    attr.set_exclude_kernel((rings == Rings::User).into());
    attr
}

/// The events that together count on every kind of core. A raw code means something else on each
/// kind, so it stays on the large cores, whose type is that of raw events.
fn on_each_kind(attr: perf_event_attr, hybrid_types: &[u32]) -> Vec<perf_event_attr> {
    let is_generic = [abi::PERF_TYPE_HARDWARE, abi::PERF_TYPE_HW_CACHE].contains(&attr.type_);
    if !is_generic || hybrid_types.is_empty() {
        return vec![attr];
    }
    let on_kind = |&pmu: &u32| {
        let mut attr = attr;
        attr.config |= u64::from(pmu) << abi::PERF_PMU_TYPE_SHIFT;
        attr
    };
    hybrid_types.iter().map(on_kind).collect()
}

/// An event that counts nothing. Linux patches its scheduler for the first event on any task, and
/// again after the last, so while this is open no other event makes it do either.
pub fn hold_perf_hooks() -> io::Result<impl Sized> {
    PerfCounter::open(Counter::TaskClock, Rings::Both)
}

/// A timer that stands still while the thread that made it does not run, and signals that thread.
pub struct RunningTimer(PerfCounter);

impl RunningTimer {
    pub fn new(signal: c_int) -> io::Result<Self> {
        let counter = PerfCounter::open(Counter::TaskClock, Rings::Both)?;
        counter.signal_this_thread(signal).map(|()| Self(counter))
    }

    /// It fires after each `period_ns` from now on.
    pub fn start(&mut self, period_ns: u64) -> io::Result<()> {
        // The rest of an earlier period does not carry over.
        self.0.parts.iter_mut().for_each(|part| part.armed = 0);
        self.0.start(Some(period_ns))
    }

    pub fn stop(&mut self) -> io::Result<()> {
        self.0.stop()
    }

    /// The nanoseconds that it has counted since the last call.
    pub fn collect(&mut self) -> io::Result<u64> {
        self.0.collect()
    }
}

impl Part {
    fn open(mut attr: perf_event_attr) -> io::Result<Self> {
        let (this_thread, any_cpu, no_group) = (0, -1, -1);
        let flags = abi::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: `attr` is initialised, and is at least as long as the size that it states.
        let fd = unsafe { perf_event_open(&mut attr, this_thread, any_cpu, no_group, flags) };
        let fd = checked(fd)?;
        Ok(Self {
            // SAFETY: the descriptor is new, so nothing else owns it.
            file: unsafe { File::from_raw_fd(fd) },
            count: 0,
            armed: NEVER,
        })
    }

    fn signal_this_thread(&self, signal: c_int) -> io::Result<()> {
        let fd = self.file.as_raw_fd();
        // SAFETY: the descriptor is open, and the one pointer is to a live `f_owner_ex`, which is
        // two ints. nix wraps neither F_SETOWN_EX nor F_SETSIG.
        unsafe {
            let owner = [F_OWNER_TID, libc::gettid()];
            checked(libc::fcntl(fd, F_SETOWN_EX, owner.as_ptr()))?;
            checked(libc::fcntl(fd, F_SETSIG, signal))?;
            checked(libc::fcntl(fd, libc::F_SETFL, libc::O_ASYNC))?;
        }
        Ok(())
    }

    fn arm(&mut self, wanted: u64) -> io::Result<()> {
        let is_armed = wanted == self.armed || wanted.min(self.armed) > NEVER / 2;
        if !is_armed {
            // SAFETY: this request reads one u64 through its argument.
            checked(unsafe {
                libc::ioctl(self.file.as_raw_fd(), abi::PERIOD as _, &raw const wanted)
            })?;
            self.armed = wanted;
        }
        Ok(())
    }

    fn read(&mut self) -> io::Result<Reading> {
        let mut words = [[0; 8]; 3];
        self.file.read_exact(words.as_flattened_mut())?;
        let [count, enabled_ns, running_ns] = words.map(u64::from_ne_bytes);
        let before = std::mem::replace(&mut self.count, count);
        self.armed = self.armed.saturating_sub(count.saturating_sub(before));
        Ok(Reading {
            count,
            enabled_ns,
            running_ns,
        })
    }
}

impl PerfCounter {
    pub(crate) fn open(counter: Counter, rings: Rings) -> io::Result<Self> {
        let parts = on_each_kind(attributes(counter, rings), &HYBRID_TYPES);
        Ok(Self {
            parts: parts
                .into_iter()
                .map(Part::open)
                .collect::<Result<_, _>>()?,
            is_clock: counter == Counter::TaskClock,
            enabled: false,
            scaler: Scaler::default(),
        })
    }

    /// Sends `signal` to the calling thread at each overflow. No ring buffer is needed for that.
    pub(crate) fn signal_this_thread(&self, signal: c_int) -> io::Result<()> {
        (self.parts.iter()).try_for_each(|part| part.signal_this_thread(signal))
    }

    /// Counts from now on, with a signal after this many events. It comes late if the thread moves
    /// to another kind of core meanwhile.
    pub(crate) fn start(&mut self, signal_after: Option<u64>) -> io::Result<()> {
        let wanted = signal_after.unwrap_or(NEVER).clamp(MIN_PERIOD, NEVER);
        (self.parts.iter_mut()).try_for_each(|part| part.arm(wanted))?;
        self.set_enabled(true)
    }

    pub(crate) fn is_clock(&self) -> bool {
        self.is_clock
    }

    /// Frees the host's counter for others.
    pub(crate) fn stop(&mut self) -> io::Result<()> {
        self.set_enabled(false)
    }

    /// The events since the last call.
    pub(crate) fn collect(&mut self) -> io::Result<u64> {
        let mut whole = Reading::default();
        for part in &mut self.parts {
            whole = whole.with(part.read()?);
        }
        Ok(self.scaler.advance(whole))
    }

    /// The share of its time for which the host gave the event a counter.
    pub(crate) fn coverage(&self) -> f64 {
        self.scaler.coverage()
    }

    fn set_enabled(&mut self, enabled: bool) -> io::Result<()> {
        if self.enabled != enabled {
            let request = if enabled { abi::ENABLE } else { abi::DISABLE };
            for part in &self.parts {
                // SAFETY: neither request takes a pointer.
                checked(unsafe { libc::ioctl(part.file.as_raw_fd(), request as _, 0) })?;
            }
            self.enabled = enabled;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hybrid_host_counts_on_each_kind_of_core() {
        let configs = |counter, types: &[u32]| -> Vec<_> {
            let parts = on_each_kind(attributes(counter, Rings::Both), types);
            parts.iter().map(|attr| attr.config).collect()
        };
        let both = [0x4_0000_0001, 0xa_0000_0001];
        assert_eq!(configs(Counter::Instructions, &[4, 10]), both);
        assert_eq!(configs(Counter::Instructions, &[]), [1]);
        assert_eq!(configs(Counter::Raw(0xc0), &[4, 10]), [0xc0]);
        assert_eq!(configs(Counter::TaskClock, &[4, 10]), [1]);
    }

    #[test]
    fn events_count_the_guest_alone_in_the_chosen_ring() {
        let excluded = |rings| {
            let attr = attributes(Counter::Instructions, rings);
            [
                attr.exclude_host(),
                attr.exclude_guest(),
                attr.exclude_user(),
                attr.exclude_kernel(),
            ]
        };
        assert_eq!(excluded(Rings::Both), [1, 0, 0, 0]);
        assert_eq!(excluded(Rings::User), [1, 0, 0, 1]);
        assert_eq!(excluded(Rings::Kernel), [1, 0, 1, 0]);
    }
}
