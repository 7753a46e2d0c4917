//! Chooses the hooks of each block that QEMU translates.

use simulator::{Block, Ending, Mode, Models};

use crate::decode::{Decoded, Risk};
use crate::hooks::{self, Site};
use crate::qemu::{Hook, Instruction, PluginId, Register, Score, Translation};
use crate::ram::Ram;
use crate::state::{self, Cold, Machine};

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
    } else if cold.is_in_guest {
        simulate_guest(cold, translation, start);
    } else {
        watch_host(cold, translation);
    }
}

fn watch_host(cold: &mut Cold, translation: Translation) {
    for instruction in translation.instructions() {
        if instruction.with_bytes(|bytes| bytes == VMLOAD) {
            instruction.before(hooks::guest_state_loading);
        } else if instruction.with_bytes(|bytes| bytes == VMRUN) {
            instruction.before(hooks::guest_entered);
            cold.exit_points
                .push(instruction.host_address() + VMRUN.len());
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
    })
}

fn simulate_guest(cold: &mut Cold, translation: Translation, start: usize) {
    let Some(machine) = &cold.machine else { return };
    let models = cold.setup.models;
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
    let ending = match &decoded[..] {
        [.., before, last] if last.ending == Ending::Return && before.overwrites_return_address => {
            Ending::ReturnAsJump
        }
        [.., last] => last.ending,
        [] => return,
    };
    let physical = machine.ram.physical(start).unwrap_or(0);
    let instructions = decoded.iter().map(|it| it.instruction).collect();
    let block = Box::into_raw(Box::new(Block::new(physical, mode, instructions, ending)));
    cold.blocks.push(block);
    translation.on_entry(entry_hook(models), block.cast());
}

fn entry_hook(Models { caches, branches }: Models) -> Hook {
    match (caches, branches) {
        (false, false) => hooks::block_entered::<false, false>,
        (false, true) => hooks::block_entered::<false, true>,
        (true, false) => hooks::block_entered::<true, false>,
        (true, true) => hooks::block_entered::<true, true>,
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

fn watch_memory(translation: Translation, decoded: &[Decoded]) {
    let mut distance = 0;
    for (instruction, decoded) in translation.instructions().zip(decoded) {
        if let Some(reach) = decoded.reach {
            instruction.after_each_access(hooks::memory_accessed, Site::new(distance, reach).0);
        }
        if decoded.remaps {
            instruction.before(hooks::memory_remapped);
        }
        distance += usize::from(decoded.instruction.bytes);
    }
}
