//! Finds the variables of a kernel without `CONFIG_KALLSYMS_ALL`, by the code that uses them and by
//! what they hold.

use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Mnemonic, Register};
use memchr::memmem;

use super::btf::Btf;
use super::landmarks::TSS_SP2;
use super::symbols::SymbolTable;
use super::{Image, KERNEL_MAP, KernelSymbols};

/// What is sought comes early in each function.
const MAX_INSTRUCTIONS: usize = 200;

pub(super) struct Variables<'a> {
    pub image: &'a Image<'a>,
    pub table: &'a SymbolTable,
    pub functions: &'a KernelSymbols,
    pub btf: &'a Btf<'a>,
}

impl Variables<'_> {
    /// Each by its symbol's name.
    pub fn find(&self) -> Vec<(&'static str, u64)> {
        let init_task = self.init_task();
        let (page_offset_base, vmemmap_base) = self.memory_bases().unzip();
        let tss = self.per_cpu_variable_in(&["entry_SYSCALL_64"]);
        let found = [
            ("init_task", init_task),
            (
                "init_top_pgt",
                init_task.and_then(|it| self.page_tables(it)),
            ),
            (
                "current_task",
                self.per_cpu_variable_in(&["__x64_sys_getpid", "__do_sys_getpid"]),
            ),
            ("cpu_tss_rw", tss.map(|sp2| sp2.wrapping_sub(TSS_SP2))),
            ("__per_cpu_offset", self.per_cpu_offsets()),
            ("runqueues", self.run_queues()),
            ("page_offset_base", page_offset_base),
            ("vmemmap_base", vmemmap_base),
            ("modules", self.list_in("find_module_all")),
            ("bpf_kallsyms", self.list_in("bpf_get_kallsym")),
        ];
        (found.into_iter())
            .filter_map(|(name, address)| Some((name, address?)))
            .collect()
    }

    /// Of the first of these functions that the kernel has, at the addresses where they run.
    fn instructions(&self, names: &[&str]) -> impl Iterator<Item = Instruction> + Clone + use<> {
        let function =
            (names.iter()).find_map(|name| self.functions.find(self.table.address(name)?));
        let decoded = function.and_then(|it| {
            let code = self.image.bytes(it.address..it.address + it.size)?;
            let ip = it.address.wrapping_add(self.image.slide);
            let decoder = Decoder::with_ip(64, code, ip, DecoderOptions::NONE);
            Some(Vec::from_iter(decoder.into_iter().take(MAX_INSTRUCTIONS)))
        });
        decoded.unwrap_or_default().into_iter()
    }

    fn linked(&self, address: u64) -> u64 {
        match address {
            KERNEL_MAP.. => address.wrapping_sub(self.image.slide),
            per_cpu_offset => per_cpu_offset,
        }
    }

    fn word(&self, at: u64) -> Option<u64> {
        let bytes = self.image.bytes(at..at.checked_add(8)?)?;
        Some(u64::from_le_bytes(*bytes.first_chunk()?))
    }

    fn member(&self, structure: u64, path: &'static str) -> Option<u64> {
        let at = structure.checked_add(self.btf.offset(path).ok()?.into())?;
        Some(self.linked(self.word(at)?))
    }

    /// The structures whose member at `path` starts with `bytes`.
    fn holding<'s>(&'s self, path: &'static str, bytes: &'s [u8]) -> impl Iterator<Item = u64> {
        let data = self.image.section(".data").zip(self.btf.offset(path).ok());
        data.into_iter().flat_map(move |(data, offset)| {
            memmem::find_iter(data.data, bytes)
                .map(move |at| (data.address + at as u64).wrapping_sub(offset.into()))
        })
    }

    /// It is its own parent. Types of another build do not find it.
    pub fn init_task(&self) -> Option<u64> {
        self.holding("task_struct.comm", b"swapper").find(|&task| {
            (["task_struct.real_parent", "task_struct.group_leader"].iter())
                .all(|path| self.member(task, path) == Some(task))
        })
    }

    /// Those of `init_mm`. The first task starts with that, and once it runs, its code is the kernel's.
    fn page_tables(&self, init_task: u64) -> Option<u64> {
        let text = self.image.span.start.wrapping_add(self.image.slide);
        (self.member(init_task, "task_struct.active_mm").into_iter())
            .chain(self.holding("mm_struct.start_code", &text.to_le_bytes()))
            .filter_map(|mm| self.member(mm, "mm_struct.pgd"))
            .find(|tables| self.image.span.contains(tables) && tables % 4096 == 0)
    }

    /// The first that it moves a whole word to or from.
    fn per_cpu_variable_in(&self, names: &[&str]) -> Option<u64> {
        let access = self.instructions(names).find(|it| {
            it.segment_prefix() == Register::GS
                && matches!(it.code(), Code::Mov_r64_rm64 | Code::Mov_rm64_r64)
        })?;
        Some(self.linked(access.memory_displacement64()))
    }

    fn per_cpu_offsets(&self) -> Option<u64> {
        let indexing = (self.instructions(&["idle_cpu"]))
            .find(|it| it.memory_index_scale() == 8 && it.memory_base() == Register::None)?;
        Some(self.linked(indexing.memory_displacement64()))
    }

    fn run_queues(&self) -> Option<u64> {
        let loading =
            (self.instructions(&["idle_cpu"])).find(|it| it.code() == Code::Mov_rm64_imm32)?;
        Some(self.linked(loading.immediate(1)))
    }

    /// A page's address is worked out from both. They are whole gigabytes, and the direct map comes first.
    fn memory_bases(&self) -> Option<(u64, u64)> {
        let bases = (self.instructions(&["__get_free_pages", "get_free_pages_noprof"]))
            .filter(Instruction::is_ip_rel_memory_operand)
            .map(|it| self.linked(it.memory_displacement64()))
            .filter_map(|variable| Some((self.word(variable)?, variable)))
            .filter(|(value, _)| value >> 56 == 0xff && value % (1 << 30) == 0);
        let (lowest, highest) = (bases.clone().min()?, bases.max()?);
        (lowest != highest).then_some((lowest.1, highest.1))
    }

    /// A loop over a list loads its head, and ends when it comes back to that address.
    fn list_in(&self, function: &str) -> Option<u64> {
        let code = self.instructions(&[function]);
        let is_compared = |&head: &u64| {
            (code.clone()).any(|it| {
                it.mnemonic() == Mnemonic::Cmp && it.try_immediate(1).is_ok_and(|it| it == head)
            })
        };
        let mut loaded = (code.clone().filter(Instruction::is_ip_rel_memory_operand))
            .map(|it| it.memory_displacement64());
        Some(self.linked(loaded.find(is_compared)?))
    }
}

#[cfg(test)]
mod tests {
    use walker_harness::qemu::{Guest, kernel};

    use super::*;
    use crate::{Registers, RunningKernel};

    /// Debian's kernels have every symbol, so each finding can be checked.
    fn check(image: &Image, table: &SymbolTable) {
        let btf = Btf::parse(image.section(".BTF").unwrap().data).unwrap();
        let variables = Variables {
            image,
            table,
            functions: &table.functions(&image.text()),
            btf: &btf,
        };
        let found = variables.find();
        assert_eq!(found.len(), 10, "{found:x?}");
        for (name, address) in found {
            // `current_task` was for a while the first member of that.
            let truth = table.address(name).or(table.address("pcpu_hot"));
            assert_eq!(Some(address), truth, "{name}");
        }
    }

    #[test]
    fn each_is_found_in_a_file() {
        for series in ["6.1", "6.12"] {
            let elf = std::fs::read(kernel(series).elf).unwrap();
            let image = Image::parse(&elf).unwrap();
            check(&image, &SymbolTable::read(&image));
        }
    }

    #[test]
    #[ignore = "boots three kernels: `make test-full` runs it"]
    fn each_is_found_in_memory_under_kaslr() {
        for series in ["5.10", "6.12", "backports"] {
            let mut guest = Guest::start(&kernel(series), "max", "", &["overlay"]);
            while guest.registers().cs & 3 != 3 {
                guest.run_for(std::time::Duration::from_millis(100));
            }
            let vcpu = guest.registers();
            let registers = Registers {
                cr3: vcpu.cr3,
                cr4: vcpu.cr4,
                ..Registers::default()
            };
            let running = RunningKernel::read(&guest.dump()[..], &registers).unwrap();
            let (image, table) = running.image();
            check(&image, &table);
        }
    }
}
