//! Makes the processor that a guest sees one whose driver suits the PMU that it gets.

use pmu::Sources;
use pmu::event::Rings;
use pmu::model::{Model, perfmon_leaf};
use vmm::{Cpuid, Vendor};

const SIGNATURE: u32 = 0x1;
const PERFMON_INTEL: u32 = 0xa;
const KVM_FEATURES: u32 = 0x4000_0001;
const EXTENDED_FEATURES: u32 = 0x8000_0001;
const PERFCTR_CORE: u32 = 1 << 23;
/// PV_UNHALT, PV_SEND_IPI and PV_SCHED_YIELD, each of which makes hypercalls.
const KVM_HYPERCALL_FEATURES: u32 = 1 << 7 | 1 << 11 | 1 << 13;

const ALDER_LAKE: u32 = 0x97;
/// The later models of family 6 that have one kind of core.
const UNIFORM_MODELS: [u32; 13] = [
    0x9c, 0x9d, 0x9e, 0xa5, 0xa6, 0xa7, 0xad, 0xae, 0xaf, 0xb6, 0xbe, 0xcf, 0xdd,
];
const NOVA_LAKE_FAMILY: u32 = 18;
/// Sapphire Rapids. Its cores are Alder Lake's large ones, so raw event codes keep their meaning.
const UNIFORM_SIGNATURE: u32 = 0x0008_06f8;

pub fn announce(cpuid: &mut Cpuid, model: Model, sources: &Sources) {
    match model {
        Model::AmdLegacy => {}
        Model::AmdCore => cpuid.leaf_mut(EXTENDED_FEATURES, 0).ecx |= PERFCTR_CORE,
        Model::Intel => {
            if cpuid.vendor() != Vendor::Intel {
                pose_as_intel(cpuid);
            }
            let signature = &mut cpuid.leaf_mut(SIGNATURE, 0).eax;
            // Linux has codes for cache events only on a model that it knows.
            if may_be_hybrid(*signature) || sources.simulates() {
                *signature = UNIFORM_SIGNATURE;
            }
            let widest = sources.for_rings(Rings::User);
            let leaf = cpuid.leaf_mut(PERFMON_INTEL, 0);
            [leaf.eax, leaf.ebx, leaf.ecx, leaf.edx] =
                perfmon_leaf(|counter| widest.of(counter).is_ok());
        }
    }
}

/// Linux picks its PMU driver by the vendor's name alone. The name also picks the hypercall
/// instruction, so nothing that makes hypercalls may be offered.
fn pose_as_intel(cpuid: &mut Cpuid) {
    let leaf = cpuid.leaf_mut(0, 0);
    [leaf.ebx, leaf.edx, leaf.ecx] = [*b"Genu", *b"ineI", *b"ntel"].map(u32::from_le_bytes);
    cpuid.leaf_mut(KVM_FEATURES, 0).eax &= !KVM_HYPERCALL_FEATURES;
}

/// Linux goes by the model alone, whatever CPUID says of the cores, and then expects two PMUs with
/// registers that version 2 lacks. A model that is not known yet is taken to be of that kind.
fn may_be_hybrid(signature: u32) -> bool {
    let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
    let model = signature >> 4 & 0xf | signature >> 12 & 0xf0;
    match family {
        6 => model >= ALDER_LAKE && !UNIFORM_MODELS.contains(&model),
        _ => family == NOVA_LAKE_FAMILY,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_hybrid_models_are_replaced() {
        // Alder, Raptor, Meteor, Lunar, Arrow, Panther and Nova Lake.
        for hybrid in [
            0x9_0672, 0xb_0671, 0xa_06a4, 0xb_06d1, 0xc_0662, 0xc_06c2, 0x30_0f10,
        ] {
            assert!(may_be_hybrid(hybrid), "{hybrid:#x}");
        }
        // Skylake, Coffee Lake, Alder Lake-N, and Emerald and Diamond Rapids.
        for uniform in [
            0x5_0654,
            0x9_06ea,
            0xb_06e0,
            0xc_06f2,
            0x40_0f10,
            UNIFORM_SIGNATURE,
        ] {
            assert!(!may_be_hybrid(uniform), "{uniform:#x}");
        }
    }
}
