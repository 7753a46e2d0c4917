//! The guest as the sampler sees it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use guest_walker::{FileKey, JitDumpFile, ModuleId, NewCode, PhysAddr, PhysicalMemory};
use pmu::RunningTimer;
use protocol::{KnownCode, Link, calls};
use runtimes::Runtime;
use sampler::{Alarm, Identified};
use vmm::{MonotonicTime, Running};

use crate::Ram;
use crate::code::FrontEndsCode;
use crate::shared_pages::SharedPages;

/// Counts nanoseconds from the making of the machine.
#[derive(Clone, Copy)]
pub struct Clock(MonotonicTime);

impl Clock {
    pub fn start() -> Self {
        Self(MonotonicTime::now())
    }

    pub fn now_ns(self) -> u64 {
        MonotonicTime::now().nanos_since(self.0)
    }

    pub fn at(self, time_ns: u64) -> MonotonicTime {
        self.0 + Duration::from_nanos(time_ns)
    }
}

pub struct Guest {
    pub ram: Ram,
    pub clock: Clock,
    pub vcpus: u8,
    pub running: Arc<Running>,
    pub link: Link,
    pub code: KnownCode<FrontEndsCode>,
    pub shared_pages: SharedPages,
}

impl PhysicalMemory for Guest {
    #[inline]
    fn read(&self, at: PhysAddr, into: &mut [u8]) -> Option<()> {
        self.ram.read(at, into)
    }

    #[inline]
    fn read_u64(&self, at: PhysAddr) -> Option<u64> {
        self.ram.read_u64(at)
    }
}

impl sampler::Clock for Guest {
    fn now_ns(&self) -> u64 {
        self.clock.now_ns()
    }
}

impl sampler::Vcpus for Guest {
    fn count(&self) -> u8 {
        self.vcpus
    }

    fn kick_all(&self) {
        self.running.kick_all();
    }

    fn alarm(&self) -> io::Result<Box<dyn Alarm>> {
        Ok(Box::new(ThreadAlarm(
            RunningTimer::new(vmm::kick_signal())?,
        )))
    }
}

impl sampler::CodeRegister for Guest {
    fn identify(&self, code: NewCode<'_>, member: u64) -> Identified {
        self.code.identify(code, member)
    }

    fn found_jit_dump(&self, file: JitDumpFile) {
        self.link.tell(calls::FoundJitDump { file });
    }

    fn read_shared(&self, file: FileKey, offset: u64, into: &mut [u8]) -> Option<()> {
        self.shared_pages.read(file, offset, into)
    }
}

impl sampler::Patcher for Guest {
    fn write(&self, at: PhysAddr, bytes: &[u8]) {
        self.ram.0.write(at.0, bytes);
    }

    fn hurry(&self) {
        self.running.nudge();
    }
}

impl runtimes::Register for Guest {
    fn runtime_in(&self, module: ModuleId) -> Option<Arc<Runtime>> {
        self.code.runtime_in(module)
    }
}

struct ThreadAlarm(RunningTimer);

impl Alarm for ThreadAlarm {
    fn start(&mut self, after_ns: u64) -> io::Result<()> {
        self.0.start(after_ns)
    }

    fn stop(&mut self) -> io::Result<()> {
        self.0.stop()
    }
}
