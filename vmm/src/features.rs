//! Which of the host's processor features a guest is offered.
//!
//! Features that programs use stay, so that they run as on the host: AMX, APX, CET and LAM among them.

use kvm_bindings::kvm_cpuid_entry2 as CpuidLeaf;

use self::Register::{Eax, Ebx, Ecx, Edx};

const XSAVE: u32 = 0xd;
const XTILECFG: u32 = 17;
const XTILEDATA: u32 = 18;

#[derive(Clone, Copy)]
enum Register {
    Eax,
    Ebx,
    Ecx,
    Edx,
}

/// A leaf, a subleaf, a register and bits of it.
type Bits = (u32, u32, Register, &'static [u32]);

const HIDDEN_BITS: [Bits; 12] = [
    // The host's PMU, which is not the one that a caller may add.
    (0x1, 0, Ecx, &[2, 15]),                      // DTES64, PDCM
    (0x1, 0, Edx, &[21]),                         // DS
    (0x7, 0, Edx, &[15, 19]),                     // HYBRID, ARCH_LBR
    (0x7, 1, Eax, &[8]),                          // ARCH_PERFMON_EXT
    (0x8000_0001, 0, Ecx, &[10, 23, 24, 27, 28]), // IBS, PERFCTR_CORE, _NB, PTSC, PERFCTR_LLC
    (0x8000_0008, 0, Ebx, &[31]),                 // BRS
    // What the machine has no part for: nested guests, enclaves, traces, supervisor keys.
    (0x1, 0, Ecx, &[5]),         // VMX
    (0x8000_0001, 0, Ecx, &[2]), // SVM
    (0x7, 0, Ebx, &[2, 25]),     // SGX, INTEL_PT
    (0x7, 0, Ecx, &[30, 31]),    // SGX_LC, PKS
    // FRED enters the kernel by other code and other frames than those that stacks are walked through.
    (0x7, 1, Eax, &[17, 18, 20]), // FRED, LKGS, NMI_SRC
    // Asynchronous page faults would put the host's paging into the guest's stacks.
    (0x4000_0001, 0, Eax, &[4, 10, 14]),
];

/// The leaves that describe the same things.
const HIDDEN_LEAVES: [u32; 10] = [
    0xa,         // Intel's PMU
    0x12,        // SGX
    0x14,        // Processor Trace
    0x1a,        // The kind of core
    0x1c,        // Architectural LBRs
    0x23,        // Intel's extended PMU
    0x8000_001b, // IBS
    0x8000_001f, // Encrypted memory
    0x8000_0022, // PerfMonV2
    0x8000_0026, // The kinds of core, on AMD
];

const AMX_BITS: [Bits; 4] = [
    (0x7, 0, Edx, &[22, 24, 25]), // BF16, TILE, INT8
    (0x7, 1, Eax, &[21]),         // FP16
    (0x7, 1, Edx, &[8]),          // COMPLEX
    (XSAVE, 0, Eax, &[XTILECFG, XTILEDATA]),
];
const AMX_LEAVES: [u32; 2] = [0x1d, 0x1e];

/// Asks that this process's guests may use AMX. It must come before `KVM_GET_SUPPORTED_CPUID`.
pub fn request_amx() {
    const ARCH_REQ_XCOMP_GUEST_PERM: libc::c_long = 0x1025;
    let state = libc::c_long::from(XTILEDATA);
    // SAFETY: libc has no wrapper, and this request takes no pointer. A refusal shows in KVM's leaves.
    unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_GUEST_PERM, state) };
}

/// Leaves in what KVM supports only what the guest is to have.
pub fn restrict(leaves: &mut [CpuidLeaf]) {
    hide(leaves, &HIDDEN_BITS, &HIDDEN_LEAVES);
    // Without permission, Linux 6.1's KVM still offers the tiles' configuration, and then faults the
    // guest that enables it alone.
    let has_tiles = (leaves.iter())
        .any(|leaf| (leaf.function, leaf.index) == (XSAVE, 0) && leaf.eax & 1 << XTILEDATA != 0);
    if !has_tiles {
        hide(leaves, &AMX_BITS, &AMX_LEAVES);
    }
}

fn hide(leaves: &mut [CpuidLeaf], bits: &[Bits], whole: &[u32]) {
    for leaf in leaves {
        let place = (leaf.function, leaf.index);
        let registers = [&mut leaf.eax, &mut leaf.ebx, &mut leaf.ecx, &mut leaf.edx];
        if whole.contains(&place.0) {
            registers.into_iter().for_each(|register| *register = 0);
            continue;
        }
        for &(_, _, register, bits) in bits.iter().filter(|it| (it.0, it.1) == place) {
            *registers[register as usize] &= !bits.iter().fold(0, |mask, bit| mask | 1 << bit);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a guest is offered by a host that has every feature, and these XSAVE states.
    fn offered(states: u32) -> impl Fn(u32, u32) -> CpuidLeaf {
        let functions = (1..=0x24).chain(0x8000_0001..=0x8000_0026);
        let full = |(function, index)| CpuidLeaf {
            function,
            index,
            eax: if function == XSAVE { states } else { u32::MAX },
            ebx: u32::MAX,
            ecx: u32::MAX,
            edx: u32::MAX,
            ..Default::default()
        };
        let mut leaves: Vec<_> = (functions.flat_map(|it| [(it, 0), (it, 1)]).map(full)).collect();
        restrict(&mut leaves);
        move |function, index| {
            let is_it = |leaf: &&CpuidLeaf| (leaf.function, leaf.index) == (function, index);
            *leaves.iter().find(is_it).unwrap()
        }
    }

    #[test]
    fn amx_is_offered_whole_or_not_at_all() {
        const AMX_TILE: u32 = 1 << 24;
        let permitted = offered(0x6_02e7);
        assert_eq!(permitted(XSAVE, 0).eax, 0x6_02e7);
        assert!(permitted(7, 0).edx & AMX_TILE != 0 && permitted(0x1d, 1).eax != 0);

        let refused_by_linux_6_1 = offered(0x2_02e7);
        assert_eq!(refused_by_linux_6_1(XSAVE, 0).eax, 0x2e7);
        assert_eq!(refused_by_linux_6_1(7, 0).edx & AMX_TILE, 0);
        assert_eq!(refused_by_linux_6_1(0x1d, 1).eax, 0);
    }

    #[test]
    fn the_hosts_pmu_nested_guests_and_fred_are_hidden() {
        let leaf = offered(0x7);
        assert_eq!(leaf(1, 0).ecx & 0x8024, 0, "DTES64, VMX, PDCM");
        assert_eq!(leaf(0x8000_0001, 0).ecx & 0x80_0004, 0, "SVM, PERFCTR_CORE");
        assert_eq!(leaf(7, 1).eax & 0x2_0100, 0, "ARCH_PERFMON_EXT, FRED");
        assert_eq!(leaf(7, 0).ecx >> 31, 0, "PKS");
        for function in [0xa, 0x1a, 0x23, 0x8000_0022] {
            assert_eq!(leaf(function, 0).eax, 0, "{function:#x}");
        }
    }

    #[test]
    fn what_programs_use_stays() {
        let leaf = offered(0x8_0007);
        let (shadow_stack, ibt) = (leaf(7, 0).ecx >> 7, leaf(7, 0).edx >> 20);
        let (lam, apx) = (leaf(7, 1).eax >> 26, leaf(7, 1).edx >> 21);
        assert_eq!([shadow_stack, ibt, lam, apx].map(|it| it & 1), [1; 4]);
        assert_eq!(leaf(XSAVE, 0).eax, 0x8_0007);
    }
}
