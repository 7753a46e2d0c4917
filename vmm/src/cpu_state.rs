//! The state in which vCPUs start: MSRs for all, and long mode for the boot processor.

use kvm_bindings::{Msrs, kvm_dtable, kvm_msr_entry, kvm_regs, kvm_segment, kvm_xcrs};
use kvm_ioctls::VcpuFd;
use vm_memory::GuestAddress;
use zerocopy::IntoBytes;

use crate::cpuid::{Cpuid, Vendor};
use crate::error::{During, Error, Result};
use crate::layout::{
    BOOT_GDT, BOOT_PARAMS, BOOT_PML4, BOOT_STACK_TOP, DEVICE_HOLE, HUGE_PAGE_SIZE, PAGE_SIZE,
};
use crate::memory::GuestRam;

const CR0_PE: u64 = 1 << 0;
const CR0_ET: u64 = 1 << 4;
const CR0_NE: u64 = 1 << 5;
const CR0_PG: u64 = 1 << 31;
const CR4_PAE: u64 = 1 << 5;
const EFER_LME: u64 = 1 << 8;
const EFER_LMA: u64 = 1 << 10;
const RFLAGS_RESERVED: u64 = 1 << 1;

const PTE_PRESENT_WRITABLE: u64 = 0b11;
const PTE_HUGE: u64 = 1 << 7;

const XSAVE_LEAF: u32 = 0xd;
const HYPERVISOR_LEAF: u32 = 0x4000_0000;

const IA32_MISC_ENABLE: u32 = 0x1a0;
const MISC_ENABLE_FAST_STRINGS: u64 = 1 << 0;
const AMD_HWCR: u32 = 0xc001_0015;
const HWCR_TSC_FREQ_SEL: u64 = 1 << 24;
const IA32_MTRR_DEF_TYPE: u32 = 0x2ff;
const MTRR_ENABLED_WRITE_BACK: u64 = 1 << 11 | 6;

// The boot protocol fixes the two selectors.
const BOOT_CS: u16 = 0x10;
const BOOT_DS: u16 = 0x18;
const BOOT_TSS: u16 = 0x20;
const GDT: [u64; 6] = [
    0,
    0,
    0x00af_9b00_0000_ffff,
    0x00cf_9300_0000_ffff,
    0x0000_8b00_0000_0067,
    0,
];
const GDT_LIMIT: u16 = 6 * 8 - 1;

/// Sets what firmware would have. Without it, Linux avoids `rep movs` and the PAT.
pub fn set_firmware_msrs(vcpu: &VcpuFd, cpuid: &Cpuid) -> Result<()> {
    let entries = [IA32_MISC_ENABLE, IA32_MTRR_DEF_TYPE].map(|index| kvm_msr_entry {
        index,
        ..Default::default()
    });
    let unsupported = || Error::MissingCapability("IA32_MISC_ENABLE or MTRRs");
    let mut msrs = Msrs::from_entries(&entries).map_err(|_| unsupported())?;
    // Both calls stop at the first MSR that they refuse, and still succeed.
    let read = vcpu.get_msrs(&mut msrs).during("KVM_GET_MSRS")?;
    msrs.as_mut_slice()[0].data |= MISC_ENABLE_FAST_STRINGS;
    msrs.as_mut_slice()[1].data = MTRR_ENABLED_WRITE_BACK;
    let written = vcpu.set_msrs(&msrs).during("KVM_SET_MSRS")?;
    if read.min(written) < entries.len() {
        return Err(unsupported());
    }
    // KVM before Linux 6.7 refuses this bit, and the guest then only logs a complaint.
    let hwcr = kvm_msr_entry {
        index: AMD_HWCR,
        data: HWCR_TSC_FREQ_SEL,
        ..Default::default()
    };
    if cpuid.vendor() == Vendor::Amd {
        vcpu.set_msrs(&Msrs::from_entries(&[hwcr]).map_err(|_| unsupported())?)
            .during("KVM_SET_MSRS")?;
    }
    Ok(())
}

/// Whether the host's CPU is QEMU's software one.
pub fn cpu_is_qemus() -> bool {
    let hypervisor = std::arch::x86_64::__cpuid(HYPERVISOR_LEAF);
    [hypervisor.ebx, hypervisor.ecx, hypervisor.edx].as_bytes() == b"TCGTCGTCGTCG"
}

/// Enables every XSAVE feature in advance.
pub fn preset_xcr0(vcpu: &VcpuFd, cpuid: &Cpuid) -> Result<()> {
    let Some(features) = cpuid.leaf(XSAVE_LEAF, 0).filter(|leaf| leaf.eax != 0) else {
        return Ok(());
    };
    let mut xcrs = kvm_xcrs {
        nr_xcrs: 1,
        ..Default::default()
    };
    xcrs.xcrs[0].value = features.eax.into();
    vcpu.set_xcrs(&xcrs).during("KVM_SET_XCRS")
}

/// Makes `vcpu` start at `entry` in ring 0 of long mode, with the first 4 GiB identity-mapped.
pub fn enter_long_mode(vcpu: &VcpuFd, ram: &GuestRam, entry: GuestAddress) -> Result<()> {
    ram.place(BOOT_GDT, GDT.as_bytes())?;
    map_first_4g(ram)?;

    let flat = kvm_segment {
        limit: u32::MAX,
        present: 1,
        s: 1,
        g: 1,
        ..Default::default()
    };
    let data = kvm_segment {
        selector: BOOT_DS,
        type_: 0x3,
        db: 1,
        ..flat
    };
    let mut sregs = vcpu.get_sregs().during("KVM_GET_SREGS")?;
    sregs.cs = kvm_segment {
        selector: BOOT_CS,
        type_: 0xb,
        l: 1,
        ..flat
    };
    (sregs.ds, sregs.es, sregs.fs, sregs.gs, sregs.ss) = (data, data, data, data, data);
    // VMX refuses to enter long mode unless TR is a busy 64-bit TSS.
    sregs.tr = kvm_segment {
        selector: BOOT_TSS,
        type_: 0xb,
        limit: 0x67,
        s: 0,
        g: 0,
        ..flat
    };
    sregs.ldt = kvm_segment {
        unusable: 1,
        ..Default::default()
    };
    sregs.gdt = kvm_dtable {
        base: BOOT_GDT.0,
        limit: GDT_LIMIT,
        ..Default::default()
    };
    sregs.idt = kvm_dtable::default();
    sregs.cr0 = CR0_PE | CR0_ET | CR0_NE | CR0_PG;
    sregs.cr3 = BOOT_PML4.0;
    sregs.cr4 = CR4_PAE;
    sregs.efer = EFER_LME | EFER_LMA;
    vcpu.set_sregs(&sregs).during("KVM_SET_SREGS")?;

    let regs = kvm_regs {
        rip: entry.0,
        rsp: BOOT_STACK_TOP.0,
        rsi: BOOT_PARAMS.0,
        rflags: RFLAGS_RESERVED,
        ..Default::default()
    };
    vcpu.set_regs(&regs).during("KVM_SET_REGS")
}

/// Writes a PML4, a PDPT and four page directories, on consecutive pages.
fn map_first_4g(ram: &GuestRam) -> Result<()> {
    let page = |index: u64| BOOT_PML4.0 + index * PAGE_SIZE;
    let directories: Vec<u64> = (2..6)
        .map(|index| page(index) | PTE_PRESENT_WRITABLE)
        .collect();
    let leaves: Vec<u64> = (0..DEVICE_HOLE.end / HUGE_PAGE_SIZE)
        .map(|index| (index * HUGE_PAGE_SIZE) | PTE_HUGE | PTE_PRESENT_WRITABLE)
        .collect();
    ram.place(BOOT_PML4, (page(1) | PTE_PRESENT_WRITABLE).as_bytes())?;
    ram.place(GuestAddress(page(1)), directories.as_bytes())?;
    ram.place(GuestAddress(page(2)), leaves.as_bytes())
}
