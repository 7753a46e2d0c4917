//! A running VM whose vCPUs and memory have been found.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use guest_walker::{GuestKernel, PAGE_SIZE, PhysAddr, PhysicalMemory, RunningKernel, Walker};
use nix::unistd::Pid;

use crate::guardian::Guardian;
use crate::layout::{self, HostMemory, Layout};
use crate::memory::{GuestMemory, read_process};
use crate::process::Vmm;
use crate::run_page::{RunPage, Snapshot};
use crate::vcpu::Vcpu;
use crate::{Error, threads};

/// What is read through a vCPU's page tables can fail because their process has ended meanwhile.
const ATTEMPTS: usize = 3;

/// Dropping it undoes the one change that was made.
pub struct Vm {
    pub(crate) vmm: Vmm,
    pub(crate) vcpus: Vec<Vcpu>,
    pub(crate) memory: GuestMemory,
    _guardian: Guardian,
}

/// A process and its `pagemap`.
struct UsedPages(Pid, File);

impl HostMemory for UsedPages {
    fn read(&self, at: u64, into: &mut [u8]) -> Option<()> {
        const PRESENT_OR_SWAPPED: u64 = 3 << 62;
        let mut entry = [0; 8];
        (self.1.read_exact_at(&mut entry, at / PAGE_SIZE as u64 * 8)).ok()?;
        (u64::from_ne_bytes(entry) & PRESENT_OR_SWAPPED != 0)
            .then(|| read_process(self.0, at, into))?
    }
}

impl Vm {
    /// It forks, so it is best called while this process is small.
    pub fn attach(pid: i32) -> Result<Self, Error> {
        let vmm = Vmm::open(pid)?;
        // From Linux 6.14, such a vCPU would fail to run once it was asked for its registers.
        if let Some(sign) = vmm.descriptors.sign_of_encryption {
            return Err(Error::Encrypted(sign));
        }
        let vcpus = threads::find(&vmm)?
            .into_iter()
            .map(|(thread, descriptor)| {
                let page = RunPage::map(&vmm.borrow(descriptor)?)?;
                Ok(Vcpu::new(thread, page))
            });
        let vcpus = vcpus.collect::<Result<Vec<_>, Error>>()?;
        u8::try_from(vcpus.len()).map_err(|_| Error::TooManyVcpus(vcpus.len()))?;
        tracing::info!(vcpus = vcpus.len(), "found the vCPUs' threads");
        let mut vm = Self {
            _guardian: Guardian::start(vcpus.iter().map(|it| &it.page))?,
            memory: GuestMemory {
                process: Pid::from_raw(vmm.pid()),
                layout: Layout::default(),
            },
            vcpus,
            vmm,
        };
        let (areas, page_map) = (vm.vmm.areas()?, vm.vmm.open_page_map()?);
        let host = UsedPages(vm.memory.process, page_map);
        let layout = vm.attempt(|vcpus| layout::find(&host, &areas, vcpus))?;
        vm.memory.layout = layout.ok_or(Error::NoMemory)?;
        tracing::info!("found the guest's memory: {:x?}", vm.memory.layout);
        Ok(vm)
    }

    /// Gives `work` the registers of the vCPUs that run a 64-bit kernel, of which there is at least one.
    fn attempt<T>(&self, work: impl Fn(&[Snapshot]) -> Option<T>) -> Result<Option<T>, Error> {
        for _ in 0..ATTEMPTS {
            let held = self.vcpus.iter().filter_map(Vcpu::hold_patiently);
            let mut snapshots = Vec::from_iter(held.map(|it| it.snapshot));
            if snapshots.is_empty() {
                return Err(threads::tracer(&self.vmm).map_or(Error::Paused, Error::Traced));
            }
            snapshots.retain(|it| it.state.registers.in_long_mode() && it.task_register.1 != 0);
            if snapshots.is_empty() {
                return Err(Error::NotBooted);
            }
            self.memory.refresh();
            if let Some(done) = work(&snapshots) {
                return Ok(Some(done));
            }
        }
        Ok(None)
    }

    pub fn pid(&self) -> i32 {
        self.vmm.pid()
    }

    pub fn vcpu_count(&self) -> u8 {
        u8::try_from(self.vcpus.len()).unwrap_or(u8::MAX)
    }

    /// How many more it has, which no thread was seen to run.
    pub fn absent_vcpus(&self) -> usize {
        self.vmm.descriptors.vcpu_count() - self.vcpus.len()
    }

    /// The guest's disks are among these, unless another process serves them.
    pub fn open_files(&self) -> Vec<PathBuf> {
        self.vmm.open_files()
    }

    pub fn read_kernel(&self) -> Result<RunningKernel, Error> {
        let read =
            |vcpus: &[Snapshot]| RunningKernel::read(&self.memory, &vcpus[0].state.registers);
        self.attempt(read)?.ok_or(Error::NotLinux)
    }

    /// Finds `kernel` in memory, and asks it what other RAM there is. Returns how many bytes of that
    /// could not be placed.
    pub fn locate(&mut self, kernel: &Arc<GuestKernel>) -> Result<u64, Error> {
        let (walker, memory) = (Walker::new(kernel.clone()), &self.memory);
        let locate = |vcpus: &[Snapshot]| {
            walker
                .locate(memory, &vcpus[0].state.registers)
                .then_some(())
        };
        self.attempt(locate)?.ok_or(Error::NotLinux)?;
        let is_ram = |at| walker.is_ram(memory, PhysAddr(at));
        let areas = self.vmm.areas()?;
        let (layout, left) = memory.layout.with_the_rest(&areas, is_ram);
        tracing::debug!("the guest's memory is {layout:x?}, of {areas:x?}");
        self.memory.layout = layout;
        Ok(left)
    }
}
