//! Offers the guest a PMU: announces it, claims its MSRs, and rewrites the kernel's RDPMC.
//!
//! KVM answers RDPMC with #GP and has no exit for it, which would crash the guest. RDMSR takes and
//! returns the same registers, and does exit.

use std::sync::{Arc, OnceLock};

use guest_walker::{GuestKernel, Walker};
use pmu::model::Model;
use protocol::{MachineError, PmuOffer, PmuSpec, Withheld};
use vmm::{Machine, StoppedVcpu, Vendor};

use super::identity::announce;
use crate::stopped::{Ram, cpu_state};

const RDPMC: [u8; 2] = [0x0f, 0x33];
const RDMSR: [u8; 2] = [0x0f, 0x32];

pub struct Offer {
    pub model: Model,
    kernel: Arc<GuestKernel>,
    sites: Vec<u64>,
    ram: Ram,
    rewritten: OnceLock<Result<(), Withheld>>,
}

impl Offer {
    pub fn make(
        machine: &mut Machine,
        spec: &PmuSpec,
        kernel: Option<Arc<GuestKernel>>,
    ) -> Result<Option<Self>, Withheld> {
        let model = match (spec.guest_pmu, machine.cpuid_mut().vendor()) {
            (PmuOffer::Off, _) => return Ok(None),
            (PmuOffer::Model(model @ Model::Intel), _) | (PmuOffer::Model(model), Vendor::Amd) => {
                model
            }
            (PmuOffer::Model(_), _) => return Err(Withheld::NotAmd),
            (PmuOffer::OfHostsVendor, Vendor::Amd) => Model::AmdCore,
            (PmuOffer::OfHostsVendor, Vendor::Intel) => Model::Intel,
            (PmuOffer::OfHostsVendor, Vendor::Other) => return Err(Withheld::UnknownVendor),
        };
        let kernel = kernel.ok_or(Withheld::NoKernelTables)?;
        let sites = kernel
            .tables()
            .every_rdpmc()
            .map_err(Clone::clone)?
            .to_vec();
        (machine.intercept_msrs(model.msrs())).map_err(MachineError::new)?;
        tracing::debug!(?model, "offering the guest a PMU");
        announce(machine.cpuid_mut(), model, &spec.sources);
        let ram = Ram(machine.ram().clone());
        Ok(Some(Self {
            model,
            kernel,
            sites,
            ram,
            rewritten: OnceLock::new(),
        }))
    }

    /// Called at each access to the PMU. The first comes from the driver's probe, when the kernel is
    /// at its final address and has not read a counter yet. If this fails so must the access, which
    /// makes the driver give up.
    pub fn rewrite_rdpmc(&self, vcpu: &mut StoppedVcpu) -> &Result<(), Withheld> {
        self.rewritten.get_or_init(|| {
            let walker = Walker::new(self.kernel.clone());
            let registers = cpu_state(vcpu).registers;
            for &site in &self.sites {
                // The two bytes may lie on different pages.
                let byte_at = |address: u64| {
                    let at = walker.translate_kernel(&self.ram, &registers, address)?;
                    let mut byte = [0];
                    self.ram.0.read(at.0, &mut byte).map(|()| (at.0, byte[0]))
                };
                match (byte_at(site), byte_at(site + 1)) {
                    (Some((_, escape)), Some((at, opcode))) if [escape, opcode] == RDPMC => {
                        self.ram.0.write(at, &RDMSR[1..]);
                    }
                    _ => return Err(Withheld::SiteMoved(site)),
                }
            }
            Ok(())
        })
    }
}
