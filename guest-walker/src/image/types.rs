//! A kernel's types from a file of their own.

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};

use super::btf::Btf;
use super::dwarf_types;

/// The layouts of a kernel's structures.
pub struct KernelTypes(Vec<u8>);

impl KernelTypes {
    /// Reads BTF such as `/sys/kernel/btf/vmlinux`, or an ELF file with BTF or DWARF.
    pub fn read(file: &[u8]) -> Option<Self> {
        let btf = match ElfFile64::<LittleEndian>::parse(file) {
            Ok(elf) => match elf.section_by_name(".BTF").map(|it| it.data()) {
                Some(Ok(btf @ [_, ..])) => btf.to_vec(),
                _ => dwarf_types::as_btf(&elf)?,
            },
            Err(_) => file.to_vec(),
        };
        Btf::parse(&btf)?.structure_size("task_struct")?;
        Some(Self(btf))
    }

    /// BTF, which [`read`](Self::read) takes again.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}
