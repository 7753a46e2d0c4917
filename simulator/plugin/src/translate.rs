//! Chooses the hooks of each block that QEMU translates.

use simulator::{Block, Ending, Mode};

use crate::decode::{Decoded, Risk};
use crate::hooks::{self, Site};
use crate::qemu::{Hook, Instruction, PluginId, Register, Score, Translation};
use crate::ram::Ram;
use crate::state::{self, Cold, Machine};
use crate::steps;

/// So many pushes or pops in a row use no line but those of the first and the last.
const STEPS_IN_A_LINE: usize = 8;
const VMRUN: &[u8] = &[0x0f, 0x01, 0xd8];
const VMLOAD: &[u8] = &[0x0f, 0x01, 0xda];

pub extern "C" fn instrument(_: PluginId, translation: Translation) {
    // SAFETY: this is a hook.
    let cold = unsafe { state::cold() };
    let Some(start) = translation
        .instructions()
        .next()
        .map(Instruction::host_address)
    else {
        return;
    };
    if cold.exit_points.contains(&start) {
        translation.on_entry(hooks::guest_left, std::ptr::null());
        watch_host(cold, translation);
    } else if !cold.is_in_guest {
        watch_host(cold, translation);
    } else if cold.setup.models.is_some() || cold.scheduler.is_some() {
        simulate_guest(cold, translation, start);
    }
}

fn watch_host(cold: &mut Cold, translation: Translation) {
    for instruction in translation.instructions() {
        let (is_vmload, is_vmrun) = instruction.with_bytes(|it| (it == VMLOAD, it == VMRUN));
        if is_vmload {
            instruction.before(hooks::guest_state_loading);
        } else if is_vmrun {
            instruction.before(hooks::guest_entered);
            cold.exit_points
                .insert(instruction.host_address() + VMRUN.len());
        } else {
            continue;
        }
        if cold.machine.is_none() {
            cold.machine = explore(instruction.host_address(), cold.setup.low_ram_bytes);
            if cold.machine.is_none() {
                eprintln!("the simulator cannot find this QEMU's RAM or read its registers");
                std::process::abort();
            }
        }
    }
}

fn explore(in_ram: usize, low_ram_bytes: u64) -> Option<Machine> {
    let (unfinished, word) = Score::new();
    // SAFETY: the caller holds the cold state alone.
    unsafe { state::hot() }.unfinished = word;
    let cs = Register::named(c"cs")?;
    cs.read()?;
    Some(Machine {
        ram: Ram::around(in_ram, low_ram_bytes)?,
        unfinished,
        rip: Register::named(c"rip")?,
        cs,
        fs_base: Register::named(c"fs_base")?,
        gs_base: Register::named(c"gs_base")?,
        rsp: Register::named(c"rsp")?,
        rax: Register::named(c"rax")?,
        rdi: Register::named(c"rdi")?,
        rsi: Register::named(c"rsi")?,
    })
}

fn simulate_guest(cold: &mut Cold, translation: Translation, start: usize) {
    let Some(machine) = &cold.machine else { return };
    let models = cold.setup.models.unwrap_or_default();
    let decode = |it: Instruction| it.with_bytes(|bytes| cold.decoding.decode(bytes));
    let decoded: Vec<_> = translation.instructions().map(decode).collect();
    note_progress(translation, &decoded, machine.unfinished);
    if models.caches {
        watch_memory(translation, &decoded);
    }
    let mode = match machine.cs.read().unwrap_or(0) & 3 {
        0 => Mode::Kernel,
        _ => Mode::User,
    };
    if let Some(scheduler) = cold.scheduler {
        steps::watch(translation, &decoded, mode, scheduler);
    }
    let ending = match &decoded[..] {
        [.., before, last] if last.ending == Ending::Return && before.overwrites_return_address => {
            Ending::ReturnAsJump
        }
        [.., last] => last.ending,
        [] => return,
    };
    let physical = machine.ram.physical(start).unwrap_or(0);
    let instructions = decoded.iter().map(|it| it.instruction).collect();
    let block = Block::new(physical, mode, instructions, ending);
    let lines = if models.caches {
        block.lines().count()
    } else {
        0
    };
    let hook = match models.branches {
        true => entry_hook::<true>(lines),
        false => entry_hook::<false>(lines),
    };
    let block = Box::into_raw(Box::new(block));
    cold.blocks.push(block);
    translation.on_entry(hook, block.cast());
}

fn entry_hook<const BRANCHES: bool>(lines: usize) -> Hook {
    match lines {
        0 => hooks::block_entered::<0, BRANCHES>,
        1 => hooks::block_entered::<1, BRANCHES>,
        2 => hooks::block_entered::<2, BRANCHES>,
        3 => hooks::block_entered::<3, BRANCHES>,
        _ => hooks::block_entered::<4, BRANCHES>,
    }
}

/// A block is counted whole as it is entered. So each instruction that may end it early first notes
/// how many would then be left, and the last instruction notes that none is.
fn note_progress(translation: Translation, decoded: &[Decoded], unfinished: Score) {
    let mut has_noted = false;
    let left = (1..=decoded.len()).rev();
    for ((instruction, decoded), left) in translation.instructions().zip(decoded).zip(left) {
        let note = match decoded.risk {
            _ if left == 1 => has_noted.then_some(0),
            Risk::None => None,
            Risk::Faults => Some(left),
            Risk::Exits => Some(left - 1),
        };
        if let Some(note) = note {
            instruction.set_before(unfinished, note);
            has_noted = true;
        }
    }
}

/// An access that is sure to find a line that the ones beside it use gets no hook.
fn watch_memory(translation: Translation, decoded: &[Decoded]) {
    let runs =
        decoded.chunk_by(|one, next| one.stack_step.is_some() && one.stack_step == next.stack_step);
    let is_inside = runs
        .flat_map(|run| run.chunks(STEPS_IN_A_LINE))
        .flat_map(|run| (0..run.len()).map(|at| (1..run.len() - 1).contains(&at)));
    let mut distance = 0;
    for ((instruction, decoded), is_inside) in
        translation.instructions().zip(decoded).zip(is_inside)
    {
        if let Some(reach) = decoded.reach.filter(|_| !is_inside) {
            let site = Site::new(distance, reach);
            instruction.after_accesses(hooks::memory_accessed, !decoded.modifies_in_place, site.0);
        }
        if decoded.remaps {
            instruction.before(hooks::memory_remapped);
        }
        distance += usize::from(decoded.instruction.bytes);
    }
}
