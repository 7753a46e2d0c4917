//! The kernel's variables that the walker reads, and the stretches of code that it treats apart.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind, Register};
use serde::{Deserialize, Serialize};

use super::symbols::SymbolTable;
use super::{Image, KernelSymbols};

/// `sp2` in the TSS, where the SYSCALL entry parks the user's RSP.
pub(crate) const TSS_SP2: u64 = 20;

/// Link addresses, each absent or empty if the kernel has no such symbol.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Landmarks {
    pub init_task: Option<u64>,
    pub init_top_pgt: Option<u64>,
    pub per_cpu_offsets: Option<u64>,
    pub current_task: Option<u64>,
    pub pcpu_hot: Option<u64>,
    pub runqueues: Option<u64>,
    pub cpu_tss: Option<u64>,
    pub page_offset_base: Option<u64>,
    pub vmemmap_base: Option<u64>,
    pub mem_section: Option<u64>,
    pub modules: Option<u64>,
    pub bpf_kallsyms: Option<u64>,
    pub switch_to: Option<u64>,

    /// The size of a task's kernel stack.
    pub stack_size: u64,
    /// How far below the top of that stack the user's registers end.
    pub stack_padding: u64,

    /// Code that is freed after the boot. The first CPU's idle task never returns to its callers there.
    pub init_text: Range<u64>,
    /// The assembly that enters and leaves the kernel.
    pub entry_text: Range<u64>,
    /// From the target of SYSCALL until the user's registers are all saved.
    pub syscall_entry: Range<u64>,
    /// The part of that in which RSP is still the user's.
    pub syscall_on_user_stack: Range<u64>,
    /// From here on, the call's number is among the saved registers.
    pub syscall_number_saved: u64,
    /// From the target of SYSCALL to SYSRET.
    pub syscall_path: Range<u64>,
    /// It copies an interrupt's registers over those that the task saved before.
    pub sync_regs: Range<u64>,
    /// The ways back to user mode, which leave the task's saved registers as they are.
    pub exits_to_user: Vec<Range<u64>>,
    /// Where the NMI entry copies its interrupt frame, over those that earlier NMIs left.
    pub nmi_copying: Range<u64>,
    /// Where a new task starts. It is found on stacks, though no call put it there.
    pub ret_from_fork: Range<u64>,
    /// In `__switch_to_asm`: the address of each of its pushes, and then that of its first pop.
    pub switch_steps: Vec<u64>,
    /// Retpolines, return thunks and static-call trampolines, sorted.
    pub thunks: Vec<Range<u64>>,
}

impl Landmarks {
    pub(super) fn find(image: &Image, table: &SymbolTable, functions: &KernelSymbols) -> Self {
        let between = |start, end| Some(table.address(start)?..table.address(end)?);
        let function = |name| {
            let symbol = functions.find(table.address(name)?)?;
            Some(symbol.address..symbol.address + symbol.size)
        };
        let (syscall_entry, syscall_on_user_stack, syscall_number_saved) = (table
            .address("entry_SYSCALL_64"))
        .and_then(|start| decode_syscall_entry(image, start))
        .unwrap_or_default();
        let exits_to_user = [
            between("syscall_return_via_sysret", "entry_SYSRETQ_end")
                .or_else(|| function("syscall_return_via_sysret")),
            between(
                "swapgs_restore_regs_and_return_to_usermode",
                "restore_regs_and_return_to_kernel",
            ),
        ];
        let init_stack = between("init_stack", "__end_init_stack")
            .or_else(|| between("init_stack", "__end_init_task"));
        Self {
            init_task: table.address("init_task"),
            init_top_pgt: table.address("init_top_pgt"),
            per_cpu_offsets: table.address("__per_cpu_offset"),
            current_task: table.address("current_task"),
            pcpu_hot: table.address("pcpu_hot"),
            runqueues: table.address("runqueues"),
            cpu_tss: table.address("cpu_tss_rw"),
            page_offset_base: table.address("page_offset_base"),
            vmemmap_base: table.address("vmemmap_base"),
            mem_section: table.address("mem_section"),
            modules: table.address("modules"),
            bpf_kallsyms: table.address("bpf_kallsyms"),
            switch_to: table.address("__switch_to"),
            stack_size: init_stack.map_or(16 << 10, |stack| stack.end.wrapping_sub(stack.start)),
            stack_padding: table.address("asm_fred_entrypoint_user").map_or(0, |_| 16),
            init_text: between("_sinittext", "_einittext").unwrap_or_default(),
            entry_text: between("__entry_text_start", "__entry_text_end").unwrap_or_default(),
            syscall_entry,
            syscall_on_user_stack,
            syscall_number_saved,
            syscall_path: between("entry_SYSCALL_64", "entry_SYSRETQ_end").unwrap_or_default(),
            sync_regs: function("sync_regs").unwrap_or_default(),
            exits_to_user: exits_to_user.into_iter().flatten().collect(),
            nmi_copying: between("first_nmi", "end_repeat_nmi").unwrap_or_default(),
            // Since 6.5 the plain name is a C function that the assembly calls.
            ret_from_fork: function("ret_from_fork_asm")
                .or(function("ret_from_fork"))
                .unwrap_or_default(),
            switch_steps: function("__switch_to_asm")
                .and_then(|extent| decode_switch(image, extent))
                .unwrap_or_default(),
            thunks: thunks(functions),
        }
    }

    /// How many words `__switch_to_asm` has pushed, if this is in it and none has been popped.
    pub fn pushed_by_switch(&self, link_address: u64) -> Option<u8> {
        let (first, last) = self.switch_steps.first().zip(self.switch_steps.last())?;
        let passed = self
            .switch_steps
            .iter()
            .filter(|&&step| step < link_address)
            .count();
        u8::try_from(passed)
            .ok()
            .filter(|_| (*first..=*last).contains(&link_address))
    }

    pub fn is_thunk(&self, link_address: u64) -> bool {
        let after = self
            .thunks
            .partition_point(|thunk| thunk.start <= link_address);
        after
            .checked_sub(1)
            .is_some_and(|last| link_address < self.thunks[last].end)
    }
}

fn decode_syscall_entry(image: &Image, start: u64) -> Option<(Range<u64>, Range<u64>, u64)> {
    let code = image.bytes(start..start.checked_add(256)?)?;
    let mut instructions = Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter();
    let saves_rsp = instructions.find(|instruction| {
        instruction.op0_kind() == OpKind::Memory && instruction.op1_register() == Register::RSP
    })?;
    let mut after_push = |register| {
        (instructions.find(|it| it.mnemonic() == Mnemonic::Push && it.op0_register() == register))
            .map(|push| push.next_ip())
    };
    let number_saved = after_push(Register::RAX)?;
    // RCX holds the user's address until the registers are cleared, after the last push.
    let all_saved = after_push(Register::R15)?;
    Some((start..all_saved, start..saves_rsp.next_ip(), number_saved))
}

fn decode_switch(image: &Image, extent: Range<u64>) -> Option<Vec<u64>> {
    let code = image.bytes(extent.clone())?;
    let steps: Vec<_> = (Decoder::with_ip(64, code, extent.start, DecoderOptions::NONE)
        .into_iter())
    .filter(|instruction| matches!(instruction.mnemonic(), Mnemonic::Push | Mnemonic::Pop))
    .take(7)
    .collect();
    let is_as_known = steps.first()?.op0_register() == Register::RBP
        && steps
            .iter()
            .position(|step| step.mnemonic() == Mnemonic::Pop)
            == Some(6);
    is_as_known.then(|| steps.iter().map(iced_x86::Instruction::ip).collect())
}

fn thunks(functions: &KernelSymbols) -> Vec<Range<u64>> {
    const PREFIXES: [&str; 5] = [
        "__x86_indirect_",
        "__SCT__",
        "srso_safe_ret",
        "srso_alias_safe_ret",
        "srso_untrain_ret",
    ];
    let is_thunk = |name: &str| {
        name.ends_with("_return_thunk") || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    };
    let mut ranges: Vec<Range<u64>> = Vec::new();
    for symbol in functions
        .symbols
        .iter()
        .filter(|symbol| is_thunk(&symbol.name))
    {
        let end = symbol.address + symbol.size;
        match ranges.last_mut() {
            Some(last) if last.end == symbol.address => last.end = end,
            _ => ranges.push(symbol.address..end),
        }
    }
    ranges
}
