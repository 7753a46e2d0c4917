//! Makes the random bytes that a program gets depend on a seed, and not on all else that has happened.
//!
//! The guest's kernel has one stream for every user, and stirs the timing of interrupts into it. So the
//! key is replaced before each use. The kernel then does its usual work, at its usual cost.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use guest_walker::{GuestKernel, Registers, SystemCall, VirtAddr, Walker};
use rustc_hash::FxHashMap;
use vmm::StoppedVcpu;

use crate::call_trap::CallTrap;
use crate::{Ram, cpu_state};

const GETRANDOM: u64 = 318;
/// The guest chooses the streams. Past so many, new ones share one count.
const MAX_STREAMS: usize = 1 << 16;
const KEY_WORDS: u64 = 4;
/// A program's bytes come of a key that the kernel puts in its place in the ChaCha state.
const KEY_IN_STATE: u64 = 16;

/// Draws that follow one another, whatever is drawn between them.
#[derive(Hash)]
struct Stream {
    /// `None` for the command's own process, so that another build may have another name.
    process_name: Option<[u8; 16]>,
    call: u64,
    system_call: Option<u64>,
    is_for_program: bool,
    bytes: u64,
}

pub struct Randomness {
    ram: Ram,
    walker: Walker,
    seed: u64,
    command_pid: u32,
    traps: Vec<CallTrap>,
    /// How many draws each stream has had, by its hash.
    draws: FxHashMap<u64, u64>,
    /// Where the vCPU goes on after a trap.
    callee: Option<u64>,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Randomness {
    /// `None` if this kernel's generator is not of the kind that is known.
    pub fn seize(
        ram: Ram,
        kernel: Arc<GuestKernel>,
        cpu: &Registers,
        seed: u64,
        command_pid: u32,
    ) -> Option<Self> {
        let walker = Walker::new(kernel.clone());
        let calls = kernel.tables().random_key_uses().iter();
        let traps: Vec<_> =
            (calls.filter_map(|&call| CallTrap::set(&ram, &walker, cpu, call))).collect();
        (!traps.is_empty()).then(|| Self {
            ram,
            walker,
            seed,
            command_pid,
            traps,
            draws: FxHashMap::default(),
            callee: None,
        })
    }

    /// Whether a vCPU at this address has done nothing since a trap.
    pub fn has_just_resumed(&self, rip: u64) -> bool {
        self.callee == Some(rip)
    }

    pub fn after_port_access(&mut self, vcpu: &mut StoppedVcpu) {
        let cpu = cpu_state(vcpu).registers;
        let mut traps = self.traps.iter().copied();
        let Some(trap) = traps.find(|it| it.has_caught(&self.ram, &self.walker, &cpu)) else {
            return;
        };
        self.replace_key(&cpu);
        if let Some(next) = trap.make_call(&self.ram, &self.walker, &cpu, *vcpu.registers().0) {
            self.callee = Some(next.rip);
            vcpu.set_registers(next);
        }
    }

    /// The call's arguments are the key, the state, where the first bytes go, and their number.
    fn replace_key(&mut self, cpu: &Registers) -> Option<()> {
        let task = self.walker.task(&self.ram, cpu);
        let system_call = task.and_then(|task| self.walker.system_call(&self.ram, &task));
        let is_for_program = cpu.rdx.wrapping_sub(cpu.rsi) == KEY_IN_STATE;
        let stream = hash(Stream {
            process_name: (task.filter(|it| it.pid != self.command_pid)).map(|it| it.process_name),
            call: cpu.rip,
            system_call: system_call.map(|it| it.number),
            is_for_program,
            bytes: (system_call.filter(|_| is_for_program)).map_or(cpu.rcx, bytes_asked_for),
        });
        let has_room = self.draws.len() < MAX_STREAMS || self.draws.contains_key(&stream);
        let draws = self.draws.entry(stream * u64::from(has_room)).or_default();
        *draws += 1;
        (0..KEY_WORDS).try_for_each(|word| {
            let at = VirtAddr(cpu.rdi.wrapping_add(8 * word));
            let at = self.walker.translate(&self.ram, cpu, at)?;
            let value = hash((self.seed, stream, *draws, word));
            self.ram.0.write(at.0, &value.to_le_bytes())
        })
    }
}

/// So that malloc's own draw of 8 bytes, say, does not move a hash table's of 16.
fn bytes_asked_for(call: SystemCall) -> u64 {
    match (call.number, call.arguments) {
        (GETRANDOM, [_, bytes, _]) | (_, [_, _, bytes]) => bytes,
    }
}
