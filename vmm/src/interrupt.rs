//! Interrupt lines, behind a trait so that devices run without a VM.

use std::sync::Arc;

use kvm_bindings::{
    KVM_IRQ_ROUTING_IRQCHIP, KVM_IRQCHIP_IOAPIC, KvmIrqRouting, kvm_irq_routing_entry,
    kvm_irq_routing_irqchip,
};
use kvm_ioctls::VmFd;
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

use crate::error::{During, Error, Result};
use crate::layout::IOAPIC_PINS;

/// An edge-triggered line.
pub trait InterruptLine: Send {
    fn pulse(&self);
}

/// The interrupt is pending by the time that `pulse` returns, as a vCPU that served its own request needs.
pub(crate) struct IoapicPin {
    pub vm: Arc<VmFd>,
    pub pin: u32,
}

impl InterruptLine for IoapicPin {
    fn pulse(&self) {
        for level in [true, false] {
            // This fails only without an in-kernel irqchip, and every machine has one.
            let _ = self.vm.set_irq_line(self.pin, level);
        }
    }
}

/// For a device's own thread: a worker in the host's kernel raises the pin.
pub(crate) struct Irqfd(EventFd);

impl Irqfd {
    pub fn new(vm: &VmFd, pin: u32) -> Result<Self> {
        let event = EventFd::new(EFD_CLOEXEC | EFD_NONBLOCK).during("eventfd")?;
        vm.register_irqfd(&event, pin).during("KVM_IRQFD")?;
        Ok(Self(event))
    }
}

impl InterruptLine for Irqfd {
    fn pulse(&self) {
        // KVM empties the counter at each write, so it cannot fill.
        let _ = self.0.write(1);
    }
}

/// Leaves the PIC out: a hardware-reduced guest never programs or masks it.
pub(crate) fn route_to_ioapic_only(vm: &VmFd) -> Result<()> {
    let entries: Vec<_> = (0..IOAPIC_PINS)
        .map(|pin| {
            let mut entry = kvm_irq_routing_entry {
                gsi: pin,
                type_: KVM_IRQ_ROUTING_IRQCHIP,
                ..Default::default()
            };
            entry.u.irqchip = kvm_irq_routing_irqchip {
                irqchip: KVM_IRQCHIP_IOAPIC,
                pin,
            };
            entry
        })
        .collect();
    let routing = KvmIrqRouting::from_entries(&entries)
        .map_err(|_| Error::MissingCapability("KVM_CAP_IRQ_ROUTING"))?;
    vm.set_gsi_routing(&routing).during("KVM_SET_GSI_ROUTING")
}
