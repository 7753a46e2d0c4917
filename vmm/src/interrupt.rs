//! Interrupt lines, behind a trait so that devices run without a VM.

use std::sync::Arc;

use kvm_bindings::{
    KVM_IRQ_ROUTING_IRQCHIP, KVM_IRQCHIP_IOAPIC, KvmIrqRouting, kvm_irq_routing_entry,
    kvm_irq_routing_irqchip,
};
use kvm_ioctls::VmFd;

use crate::error::{During, Error, Result};
use crate::layout::IOAPIC_PINS;

/// An edge-triggered line.
pub trait InterruptLine: Send {
    fn pulse(&self);
}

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
