//! The processor that the guest sees: the host's, as one package of single-threaded cores.

use kvm_bindings::KVM_CPUID_FLAG_SIGNIFCANT_INDEX;
pub use kvm_bindings::kvm_cpuid_entry2 as CpuidLeaf;

use crate::features;

const FEATURES: u32 = 0x1;
const CACHES_INTEL: u32 = 0x4;
const MORE_FEATURES: u32 = 0x7;
const TOPOLOGY: u32 = 0xb;
const TOPOLOGY_V2: u32 = 0x1f;
const SIZES_AMD: u32 = 0x8000_0008;
const CACHES_AMD: u32 = 0x8000_001d;
const TOPOLOGY_AMD: u32 = 0x8000_001e;

const TSC_DEADLINE: u32 = 1 << 24;
const HYPERVISOR: u32 = 1 << 31;
const RDRAND: u32 = 1 << 30;
const RDSEED: u32 = 1 << 18;
const HTT: u32 = 1 << 28;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Intel,
    /// Hygon too.
    Amd,
    Other,
}

/// The CPUID leaves that all vCPUs share. They offer no PMU until a caller adds one.
#[derive(Clone, Debug)]
pub struct Cpuid {
    leaves: Vec<CpuidLeaf>,
}

impl Cpuid {
    pub(crate) fn from_supported(supported: &[CpuidLeaf], tsc_deadline_timer: bool) -> Self {
        let mut leaves = supported.to_vec();
        features::restrict(&mut leaves);
        let mut cpuid = Self { leaves };
        // KVM reports this timer as a capability, not in the leaf.
        let timer = if tsc_deadline_timer { TSC_DEADLINE } else { 0 };
        cpuid.leaf_mut(FEATURES, 0).ecx |= HYPERVISOR | timer;
        cpuid
    }

    pub fn leaf(&self, function: u32, index: u32) -> Option<&CpuidLeaf> {
        self.leaves
            .iter()
            .find(|leaf| (leaf.function, leaf.index) == (function, index))
    }

    /// A leaf to edit. One that is missing is added as zeroes, and its range's maximum is raised.
    pub fn leaf_mut(&mut self, function: u32, index: u32) -> &mut CpuidLeaf {
        let find = |leaves: &[CpuidLeaf], wanted| {
            leaves
                .iter()
                .position(|leaf| (leaf.function, leaf.index) == wanted)
        };
        let position = find(&self.leaves, (function, index)).unwrap_or_else(|| {
            if let Some(first) = find(&self.leaves, (function & 0xffff_0000, 0)) {
                self.leaves[first].eax = self.leaves[first].eax.max(function);
            }
            self.leaves.push(CpuidLeaf {
                function,
                index,
                ..Default::default()
            });
            self.leaves.len() - 1
        });
        &mut self.leaves[position]
    }

    /// Programs that look before they use RDRAND or RDSEED then ask the kernel instead.
    pub fn hide_random_instructions(&mut self) {
        self.leaf_mut(FEATURES, 0).ecx &= !RDRAND;
        self.leaf_mut(MORE_FEATURES, 0).ebx &= !RDSEED;
    }

    pub fn vendor(&self) -> Vendor {
        let name = self
            .leaf(0, 0)
            .map(|leaf| [leaf.ebx, leaf.edx, leaf.ecx].map(u32::to_le_bytes));
        match name.unwrap_or_default().as_flattened() {
            b"GenuineIntel" => Vendor::Intel,
            b"AuthenticAMD" | b"HygonGenuine" => Vendor::Amd,
            _ => Vendor::Other,
        }
    }

    /// The leaves of one vCPU. KVM's own describe whichever host CPU answered, or nothing.
    pub(crate) fn for_vcpu(&self, apic_id: u8, vcpus: u8) -> Vec<CpuidLeaf> {
        let (apic_id, vcpus) = (u32::from(apic_id), u32::from(vcpus));
        let id_space = vcpus.next_power_of_two();
        let id_bits = id_space.trailing_zeros();
        let amd = self.vendor() == Vendor::Amd;

        let mut leaves = Vec::new();
        for mut leaf in self.leaves.iter().copied() {
            match leaf.function {
                FEATURES => {
                    let logical = if amd { vcpus } else { id_space.min(0xff) };
                    leaf.ebx = leaf.ebx & 0xffff | logical << 16 | apic_id << 24;
                    leaf.edx = leaf.edx & !HTT | if vcpus > 1 { HTT } else { 0 };
                }
                CACHES_INTEL | CACHES_AMD if leaf.eax & 0x1f != 0 => {
                    let level = leaf.eax >> 5 & 0x7;
                    let sharers = if level >= 3 { id_space } else { 1 };
                    leaf.eax = leaf.eax & 0x3fff | (sharers - 1) << 14;
                    if leaf.function == CACHES_INTEL {
                        leaf.eax |= (id_space.min(64) - 1) << 26;
                    }
                }
                TOPOLOGY | TOPOLOGY_V2 => {
                    if leaf.index == 0 {
                        leaves.extend(topology(leaf.function, apic_id, vcpus, id_bits));
                    }
                    continue;
                }
                SIZES_AMD if amd => leaf.ecx = id_bits << 12 | (vcpus - 1),
                TOPOLOGY_AMD => set(&mut leaf, [apic_id, apic_id, 0, 0]),
                _ => {}
            }
            leaves.push(leaf);
        }
        leaves
    }
}

/// The thread level, the core level and the terminator.
fn topology(function: u32, apic_id: u32, vcpus: u32, id_bits: u32) -> [CpuidLeaf; 3] {
    [(0, 0, 1, 1), (1, id_bits, vcpus, 2), (2, 0, 0, 0)].map(|(index, shift, count, kind)| {
        CpuidLeaf {
            function,
            index,
            flags: KVM_CPUID_FLAG_SIGNIFCANT_INDEX,
            eax: shift,
            ebx: count,
            ecx: kind << 8 | index,
            edx: apic_id,
            ..Default::default()
        }
    })
}

fn set(leaf: &mut CpuidLeaf, registers: [u32; 4]) {
    [leaf.eax, leaf.ebx, leaf.ecx, leaf.edx] = registers;
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A host of the given vendor on which every feature bit is set.
    fn host(vendor: &[u8; 12]) -> Cpuid {
        let word = |at: usize| u32::from_le_bytes(vendor[at..at + 4].try_into().unwrap());
        let mut leaves = vec![CpuidLeaf {
            eax: TOPOLOGY,
            ebx: word(0),
            edx: word(4),
            ecx: word(8),
            ..Default::default()
        }];
        for function in [FEATURES, TOPOLOGY, SIZES_AMD] {
            leaves.push(CpuidLeaf {
                function,
                ..Default::default()
            });
            set(leaves.last_mut().unwrap(), [u32::MAX; 4]);
        }
        Cpuid::from_supported(&leaves, true)
    }

    #[test]
    fn each_vcpu_is_a_core_of_one_package() {
        let fifth = Cpuid {
            leaves: host(b"AuthenticAMD").for_vcpu(4, 6),
        };
        assert_eq!(fifth.leaf(FEATURES, 0).unwrap().ebx, 0x0406_ffff);
        assert_eq!(fifth.leaf(SIZES_AMD, 0).unwrap().ecx, 0x3005);
        let cores = fifth.leaf(TOPOLOGY, 1).unwrap();
        assert_eq!(
            [cores.eax, cores.ebx, cores.ecx, cores.edx],
            [3, 6, 0x201, 4]
        );

        let fifth = Cpuid {
            leaves: host(b"GenuineIntel").for_vcpu(4, 6),
        };
        assert_eq!(fifth.leaf(FEATURES, 0).unwrap().ebx, 0x0408_ffff);
    }

    #[test]
    fn adding_a_leaf_raises_the_maximum() {
        let mut cpuid = host(b"GenuineIntel");
        cpuid.leaf_mut(0x15, 0).eax = 1;
        assert_eq!(cpuid.leaf(0, 0).unwrap().eax, 0x15);
    }
}
