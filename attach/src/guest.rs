//! The guest as the sampler sees it.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use guest_walker::{FileKey, JitDumpFile, ModuleId, NewCode, PhysAddr, PhysicalMemory};
use protocol::CodeSource;
use runtimes::Runtime;
use sampler::{Alarm, Identified};

use crate::Vm;
use crate::loader::Loader;

pub struct Guest<S> {
    pub vm: Vm,
    pub loader: Loader<S>,
    pub started: Instant,
}

impl<S> PhysicalMemory for Guest<S> {
    #[inline]
    fn read(&self, at: PhysAddr, into: &mut [u8]) -> Option<()> {
        self.vm.memory.read(at, into)
    }

    #[inline]
    fn read_u64(&self, at: PhysAddr) -> Option<u64> {
        self.vm.memory.read_u64(at)
    }

    fn refresh(&self) {
        self.vm.memory.refresh();
    }
}

impl<S> sampler::Clock for Guest<S> {
    fn now_ns(&self) -> u64 {
        self.started
            .elapsed()
            .as_nanos()
            .try_into()
            .unwrap_or(u64::MAX)
    }
}

impl<S> sampler::Vcpus for Guest<S> {
    fn count(&self) -> u8 {
        self.vm.vcpu_count()
    }

    /// Each vCPU's sampling starts after the only order has been given.
    fn kick_all(&self) {}

    fn alarm(&self) -> io::Result<Box<dyn Alarm>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl<S: CodeSource> sampler::CodeRegister for Guest<S> {
    fn identify(&self, code: NewCode<'_>, member: u64) -> Identified {
        self.loader.identify(code, member)
    }

    /// Only an agent could follow it.
    fn found_jit_dump(&self, _: JitDumpFile) {}

    fn read_shared(&self, _: FileKey, _: u64, _: &mut [u8]) -> Option<()> {
        None
    }
}

/// There is no way here to write to the guest's memory.
impl<S> sampler::Patcher for Guest<S> {
    fn write(&self, _: PhysAddr, _: &[u8]) {
        unreachable!("an attached guest takes no detours");
    }

    fn hurry(&self) {}
}

impl<S: CodeSource> runtimes::Register for Guest<S> {
    fn runtime_in(&self, module: ModuleId) -> Option<Arc<Runtime>> {
        self.loader.code.runtime_in(module)
    }
}
