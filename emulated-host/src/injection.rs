//! Keeps QEMU from delivering a guest's interrupt twice.
//!
//! QEMU's VMRUN delivers an injected interrupt and also leaves it marked as pending, until the next
//! exit. If a timer of the emulated host ends QEMU's turn before that, the guest gets the interrupt
//! again, with interrupts off, and may deadlock. On a clock of instructions every timer does so.
//!
//! KVM can force an exit straight after an entry. This makes it do that after each injection.

use object::elf::{R_X86_64_64, Rela64};
use object::read::elf::{ElfFile64, SectionHeader};
use object::{LittleEndian as LE, Object, ObjectSection, ObjectSymbol, SymbolIndex};

use crate::kernel_module::file_offset;

/// `or sil, [rdi + DISP32]`, without the displacement.
const OR_INTO_SECOND_ARGUMENT: [u8; 3] = [0x40, 0x0a, 0xb7];
const NOP: u8 = 0x90;

/// Changes `kvm_amd`, or returns `None` and leaves it alone if it is not built as expected.
///
/// The second argument of `svm_vcpu_run` forces the exit. One instruction goes into the padding in
/// front of the function, to set that from the vCPU's state, and KVM is made to call it there.
pub fn exit_after_each(kvm_amd: &mut [u8], vmlinux: &[u8]) -> Option<()> {
    let module = ElfFile64::<LE>::parse(&*kvm_amd).ok()?;
    let btf = |elf: &ElfFile64<'_, LE>| Some(elf.section_by_name(".BTF")?.data().ok()?.to_vec());
    let (base, own) = (btf(&ElfFile64::parse(vmlinux).ok()?)?, btf(&module)?);
    let [injected, before_the_argument] = guest_walker::module_member_offsets(
        &base,
        &own,
        [
            "kvm_vcpu.arch.interrupt.injected",
            "kvm_x86_ops.request_immediate_exit",
        ],
    );
    let injected = injected.filter(|_| before_the_argument.is_none())?;
    let prefix = [&OR_INTO_SECOND_ARGUMENT[..], &injected.to_le_bytes()].concat();

    let run = module.symbol_by_name("svm_vcpu_run")?;
    let entry = file_offset(&module, &run)?;
    let padding = entry.checked_sub(prefix.len())?..entry;
    let is_free = kvm_amd
        .get(padding.clone())?
        .iter()
        .all(|&byte| byte == NOP);
    let relocation = find_in_operations(&module, &run).filter(|_| is_free)?;

    let (pointer, _) = object::from_bytes_mut::<Rela64<LE>>(&mut kvm_amd[relocation..]).ok()?;
    let addend = pointer.r_addend.get(LE) - i64::try_from(prefix.len()).ok()?;
    pointer.r_addend.set(LE, addend);
    kvm_amd[padding].copy_from_slice(&prefix);
    Some(())
}

/// The file offset of the relocation that puts `function` into KVM's table of operations.
fn find_in_operations<'a>(
    module: &ElfFile64<'a, LE>,
    function: &impl ObjectSymbol<'a>,
) -> Option<usize> {
    let table = module.symbol_by_name("svm_x86_ops")?;
    let is_wanted = |relocation: &Rela64<LE>| {
        let target = module.symbol_by_index(SymbolIndex(relocation.r_sym(LE, false) as usize));
        relocation.r_type(LE, false) == R_X86_64_64
            && relocation.r_offset.get(LE).wrapping_sub(table.address()) < table.size()
            && target.is_ok_and(|target| {
                let address = target
                    .address()
                    .wrapping_add_signed(relocation.r_addend.get(LE));
                (target.section_index(), address) == (function.section_index(), function.address())
            })
    };
    module.elf_section_table().iter().find_map(|header| {
        let (relocations, _) = header.rela(LE, module.data()).ok()??;
        let index = relocations.iter().position(is_wanted)?;
        let start = usize::try_from(header.sh_offset(LE)).ok()?;
        (Some(header.info_link(LE)) == table.section_index())
            .then_some(start + index * size_of::<Rela64<LE>>())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_emulated_hosts_module_is_changed_once_and_other_files_never() {
        let kernel = images::Cache::open()
            .unwrap()
            .emulated_host_kernel()
            .unwrap();
        let vmlinux = std::fs::read(&kernel.elf).unwrap();
        let mut modules = kernel.modules_for(&["kvm_amd"]).unwrap();
        let mut kvm_amd = modules.pop().unwrap().bytes;
        assert_eq!(crate::nmi::end_run_at_each(&mut kvm_amd), Some(()));
        assert_eq!(exit_after_each(&mut kvm_amd, &vmlinux), Some(()));

        for original in [kvm_amd, modules.pop().unwrap().bytes, Vec::new()] {
            let mut module = original.clone();
            assert_eq!(exit_after_each(&mut module, &vmlinux), None);
            assert_eq!(crate::nmi::end_run_at_each(&mut module), None);
            assert!(module == original);
        }
    }
}
