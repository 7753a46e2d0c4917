//! Puts a machine together and runs it.

use std::io::{Read, Seek, Write};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;

use kvm_bindings::{
    CpuId, KVM_CAP_HALT_POLL, KVM_CAP_PMU_CAPABILITY, KVM_CAP_X86_USER_SPACE_MSR,
    KVM_MAX_CPUID_ENTRIES, KVM_MSR_EXIT_REASON_FILTER, KVM_PMU_CAP_DISABLE, kvm_enable_cap,
    kvm_userspace_memory_region,
};
use kvm_ioctls::{
    Cap, IoEventAddress, Kvm, MsrFilterDefaultAction, MsrFilterRange, MsrFilterRangeFlags,
    NoDatamatch, VmFd,
};
use virtio_bindings::virtio_mmio::VIRTIO_MMIO_QUEUE_NOTIFY;
use vm_memory::{GuestAddress, GuestMemory, GuestMemoryRegion, ReadVolatile};

use crate::boot::{self, BootImage};
use crate::bus::Bus;
use crate::cpuid::Cpuid;
use crate::error::{BoxedError, During, Error, Result};
use crate::interrupt::{self, InterruptLine, IoapicPin, Irqfd};
use crate::layout::{
    ACPI_RSDP, COM1_PIN, KVM_IDENTITY_MAP, KVM_TSS, MAX_VCPUS, VIRTIO_BASE, VIRTIO_WINDOW,
    virtio_pins,
};
use crate::memory::GuestRam;
use crate::running::{End, Running};
use crate::serial::SerialPort;
use crate::vcpu::{StoppedVcpu, VcpuObserver};
use crate::virtio::{Device, Transport};
use crate::{acpi, cpu_state, features};

const REQUIRED: [(Cap, &str); 6] = [
    (Cap::Ioeventfd, "KVM_CAP_IOEVENTFD"),
    (Cap::Irqfd, "KVM_CAP_IRQFD"),
    (Cap::Irqchip, "KVM_CAP_IRQCHIP"),
    (Cap::IrqRouting, "KVM_CAP_IRQ_ROUTING"),
    (Cap::MpState, "KVM_CAP_MP_STATE"),
    (Cap::SyncRegs, "KVM_CAP_SYNC_REGS"),
];

/// A machine that has not started yet.
pub struct Machine {
    bus: Bus,
    vm: Arc<VmFd>,
    ram: GuestRam,
    cpuid: Cpuid,
    vcpus: u8,
    presets_xcr0: bool,
    entry: GuestAddress,
    running: Arc<Running>,
}

impl Machine {
    pub fn new(vcpus: u8, memory_bytes: u64, console: Box<dyn Write + Send>) -> Result<Self> {
        let kvm = Kvm::new().during("opening /dev/kvm")?;
        if let Some((_, name)) = REQUIRED.iter().find(|(cap, _)| !kvm.check_extension(*cap)) {
            return Err(Error::MissingCapability(name));
        }
        let max = u8::try_from(kvm.get_max_vcpus())
            .unwrap_or(u8::MAX)
            .min(MAX_VCPUS);
        if !(1..=max).contains(&vcpus) {
            return Err(Error::VcpuCount {
                requested: vcpus.into(),
                max: max.into(),
            });
        }

        let ram = GuestRam::new(memory_bytes)?;
        let vm = Arc::new(kvm.create_vm().during("KVM_CREATE_VM")?);
        map_ram(&vm, &ram)?;
        vm.set_identity_map_address(KVM_IDENTITY_MAP)
            .during("KVM_SET_IDENTITY_MAP_ADDR")?;
        vm.set_tss_address(KVM_TSS).during("KVM_SET_TSS_ADDR")?;
        vm.create_irq_chip().during("KVM_CREATE_IRQCHIP")?;
        interrupt::route_to_ioapic_only(&vm)?;
        // KVM's own PMU would answer RDPMC from counters that nobody programmed.
        enable_if_present(&vm, KVM_CAP_PMU_CAPABILITY, KVM_PMU_CAP_DISABLE)?;
        // Without polling, a vCPU thread's CPU time stands still while the guest is halted.
        enable_if_present(&vm, KVM_CAP_HALT_POLL, 0)?;

        features::request_amx();
        let supported = kvm
            .get_supported_cpuid(KVM_MAX_CPUID_ENTRIES)
            .during("KVM_GET_SUPPORTED_CPUID")?;
        let cpuid = Cpuid::from_supported(
            supported.as_slice(),
            kvm.check_extension(Cap::TscDeadlineTimer),
        );
        let serial = SerialPort::new(pin(&vm, COM1_PIN), console);
        let bus = Bus {
            serial,
            virtio: Vec::new(),
        };
        Ok(Self {
            bus,
            vm,
            ram,
            cpuid,
            vcpus,
            presets_xcr0: cpu_state::cpu_is_qemus(),
            entry: GuestAddress(0),
            running: Arc::default(),
        })
    }

    pub fn ram(&self) -> &GuestRam {
        &self.ram
    }

    /// The handle that [`Self::run`] passes on, for devices that need to kick vCPUs.
    pub fn running(&self) -> Arc<Running> {
        self.running.clone()
    }

    pub fn serial(&self) -> &SerialPort {
        &self.bus.serial
    }

    pub fn cpuid_mut(&mut self) -> &mut Cpuid {
        &mut self.cpuid
    }

    /// Whether vCPUs start with every XSAVE feature enabled, which a host that does not intercept
    /// XSETBV needs. By default they do where [`crate::cpu_is_qemus`].
    pub fn preset_xcr0(&mut self, preset: bool) {
        self.presets_xcr0 = preset;
    }

    /// Sends the guest's reads and writes of these MSRs to the observers. KVM takes 16 ranges.
    pub fn intercept_msrs(&mut self, ranges: &[Range<u32>]) -> Result<()> {
        if !enable_if_present(
            &self.vm,
            KVM_CAP_X86_USER_SPACE_MSR,
            KVM_MSR_EXIT_REASON_FILTER,
        )? {
            return Err(Error::MissingCapability("KVM_CAP_X86_USER_SPACE_MSR"));
        }
        // A clear bit denies the access to KVM, which reads the bitmap in whole words.
        let longest = ranges.iter().map(ExactSizeIterator::len).max().unwrap_or(0);
        let denied = vec![0; longest.div_ceil(64) * 8];
        let filters: Vec<_> = (ranges.iter())
            .map(|range| MsrFilterRange {
                flags: MsrFilterRangeFlags::READ | MsrFilterRangeFlags::WRITE,
                base: range.start,
                msr_count: range.end.saturating_sub(range.start),
                bitmap: &denied,
            })
            .collect();
        (self
            .vm
            .set_msr_filter(MsrFilterDefaultAction::ALLOW, &filters))
        .during("KVM_X86_SET_MSR_FILTER")
    }

    /// Adds a virtio device. The guest finds devices in the order they were attached.
    pub fn attach<D: Device>(&mut self, device: D) -> Result<Arc<Transport<D>>> {
        let (index, number) = ((0..).zip(virtio_pins()).nth(self.bus.virtio.len()))
            .ok_or(Error::TooManyDevices(virtio_pins().count()))?;
        let line = match device.doorbell() {
            Some(doorbell) => {
                let register = VIRTIO_BASE + index * VIRTIO_WINDOW + VIRTIO_MMIO_QUEUE_NOTIFY;
                let event = doorbell.event().during("eventfd")?;
                (self.vm)
                    .register_ioevent(event, &IoEventAddress::Mmio(register.into()), NoDatamatch)
                    .during("KVM_IOEVENTFD")?;
                Box::new(Irqfd::new(&self.vm, number)?)
            }
            None => pin(&self.vm, number),
        };
        let transport = Arc::new(Transport::new(device, &self.ram, line));
        self.bus.virtio.push(transport.clone());
        Ok(transport)
    }

    pub fn load_linux<F: Read + ReadVolatile + Seek>(&mut self, image: BootImage<F>) -> Result<()> {
        self.entry = boot::load(&self.ram, image)?;
        Ok(())
    }

    /// Loads bare 64-bit code, which starts in ring 0 with the first 4 GiB identity-mapped.
    pub fn load_code(&mut self, address: u64, code: &[u8]) -> Result<()> {
        self.entry = GuestAddress(address);
        self.ram.place(self.entry, code)
    }

    /// Runs each vCPU on a thread of its own for as long as `control` runs on this one.
    ///
    /// `observe` is called on each vCPU's thread, with that vCPU's index.
    pub fn run<O: VcpuObserver, T>(
        self,
        observe: impl Fn(u8, &mut StoppedVcpu) -> Result<O, BoxedError> + Sync,
        control: impl FnOnce(&Running) -> T,
    ) -> Result<T> {
        self.ram
            .place(ACPI_RSDP, &acpi::tables(self.vcpus, self.bus.virtio.len()))?;
        let vcpus: Vec<_> = (0..self.vcpus)
            .map(|index| self.create_vcpu(index))
            .collect::<Result<_>>()?;

        let (running, bus, observe) = (&*self.running, &self.bus, &observe);
        thread::scope(|scope| {
            let _stop = StopOnDrop(running);
            for (index, mut vcpu) in (0..).zip(vcpus) {
                let mut run = move || {
                    let kicks = vcpu.install_kick()?;
                    running.register_this_thread();
                    let mut observer = observe(index, &mut vcpu).map_err(Error::Observer)?;
                    let end = vcpu.run(bus, &kicks, running, &mut observer);
                    observer.finished(&mut vcpu);
                    end
                };
                let report = move || match catch_unwind(AssertUnwindSafe(&mut run)) {
                    Ok(Ok(None)) => {}
                    Ok(Ok(Some(end))) => running.end(end),
                    Ok(Err(error)) => running.end(End::Failed(error)),
                    Err(_) => running.end(End::Failed(Error::VcpuPanic(index))),
                };
                let thread = thread::Builder::new().name(format!("vcpu-{index}"));
                thread
                    .spawn_scoped(scope, report)
                    .during("starting a vCPU's thread")?;
            }
            Ok(control(running))
        })
    }

    fn create_vcpu(&self, index: u8) -> Result<StoppedVcpu> {
        let fd = self
            .vm
            .create_vcpu(index.into())
            .during("KVM_CREATE_VCPU")?;
        // CPUID comes first: KVM checks MSRs and control registers against it.
        let leaves = CpuId::from_entries(&self.cpuid.for_vcpu(index, self.vcpus))
            .map_err(|_| Error::MissingCapability("room for this processor's CPUID leaves"))?;
        fd.set_cpuid2(&leaves).during("KVM_SET_CPUID2")?;
        cpu_state::set_firmware_msrs(&fd, &self.cpuid)?;
        if self.presets_xcr0 {
            cpu_state::preset_xcr0(&fd, &self.cpuid)?;
        }
        if index == 0 {
            cpu_state::enter_long_mode(&fd, &self.ram, self.entry)?;
        }
        Ok(StoppedVcpu::new(fd, index))
    }
}

/// Lets the vCPU threads be joined however the scope ends.
struct StopOnDrop<'a>(&'a Running);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stop();
    }
}

fn pin(vm: &Arc<VmFd>, pin: u32) -> Box<dyn InterruptLine> {
    Box::new(IoapicPin {
        vm: vm.clone(),
        pin,
    })
}

fn map_ram(vm: &VmFd, ram: &GuestRam) -> Result<()> {
    for (slot, region) in (0..).zip(ram.regions.iter()) {
        let mapping = kvm_userspace_memory_region {
            slot,
            flags: 0,
            guest_phys_addr: region.start_addr().0,
            memory_size: region.len(),
            userspace_addr: region.as_ptr() as u64,
        };
        // SAFETY: the regions do not overlap, and `Machine` keeps them mapped while vCPUs run.
        unsafe { vm.set_user_memory_region(mapping) }.during("KVM_SET_USER_MEMORY_REGION")?;
    }
    Ok(())
}

fn enable_if_present(vm: &VmFd, cap: u32, argument: u32) -> Result<bool> {
    let present = vm.check_extension_raw(cap.into()) > 0;
    if present {
        let args = [argument.into(), 0, 0, 0];
        vm.enable_cap(&kvm_enable_cap {
            cap,
            args,
            ..Default::default()
        })
        .during("KVM_ENABLE_CAP")?;
    }
    Ok(present)
}
