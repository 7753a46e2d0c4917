//! What must be so in the memory of any Linux guest, given a vCPU's registers.

use guest_walker::{PAGE_SIZE, PhysAddr, PhysicalMemory, VirtAddr};

use crate::run_page::Snapshot;

const FRAME: u64 = 0x000f_ffff_ffff_f000;

fn word(memory: &dyn PhysicalMemory, vcpu: &Snapshot, at: u64) -> Option<u64> {
    memory.read_u64(vcpu.state.registers.translate(memory, VirtAddr(at))?)
}

/// Its GDT has the address of its own TSS. That lies among the CPU's variables, at the top of its node.
pub fn has_tss(memory: &dyn PhysicalMemory, vcpu: &Snapshot) -> Option<()> {
    let (selector, base) = vcpu.task_register;
    let at = (vcpu.state.registers.gdt_base).wrapping_add((selector & !7).into());
    let (low, high) = (
        word(memory, vcpu, at)?,
        word(memory, vcpu, at.wrapping_add(8))?,
    );
    (base != 0 && high << 32 | low >> 56 << 24 | low >> 16 & 0xff_ffff == base).then_some(())
}

/// Its IDT, which lies in the kernel's image, sends page faults to the kernel.
pub fn has_idt(memory: &dyn PhysicalMemory, vcpu: &Snapshot) -> Option<()> {
    const PAGE_FAULT_GATE: u64 = 14 * 16;
    const PRESENT_GATE_TO_KERNEL: u64 = 0x8e00_0010;
    let at = vcpu.idt_base.wrapping_add(PAGE_FAULT_GATE);
    let (low, high) = (
        word(memory, vcpu, at)?,
        word(memory, vcpu, at.wrapping_add(8))?,
    );
    (low >> 16 & 0xffff_ffff == PRESENT_GATE_TO_KERNEL && high == 0xffff_ffff).then_some(())
}

/// The first megabyte has the page tables that start a CPU, which map the kernel as all others do.
pub fn has_trampoline(memory: &dyn PhysicalMemory, vcpu: &Snapshot) -> Option<()> {
    const KERNELS_ENTRY: u64 = 511 * 8;
    let entry = |table: u64| Some(memory.read_u64(PhysAddr(table + KERNELS_ENTRY))? & FRAME);
    // Under page-table isolation, the kernel's table is the page before the user's.
    let root = vcpu.state.registers.cr3 & FRAME;
    let wanted = [entry(root)?, entry(root & !0x1000).unwrap_or(0)];
    let mut found = (0..1 << 20).step_by(PAGE_SIZE).filter_map(entry);
    found
        .any(|it| it != 0 && wanted.contains(&it))
        .then_some(())
}
