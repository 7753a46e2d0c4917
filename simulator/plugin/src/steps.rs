//! Tells the simulator where the guest changes threads, is interrupted, and enters or leaves its kernel.

use std::ffi::{c_uint, c_void};

use simulator::{Mode, Place, Request, Scheduler, Step};

use crate::decode::{Decoded, Gate};
use crate::qemu::{self, Translation};
use crate::state::{Cold, Hot, Machine, cold, hot};

/// Where the VMCB has `EVENTINJ`, its valid bit and type, and their value for an external interrupt.
const EVENTINJ: u64 = 0xa8;
const VALID_AND_TYPE: u64 = 0x8000_0700;
const EXTERNAL_INTERRUPT: u64 = 0x8000_0000;
/// Where it has the guest's privilege level, in one byte, and its stack pointer.
const CPL: u64 = 0x4cb;
const RSP: u64 = 0x5d8;
/// For an interrupt the CPU aligns the stack, and then pushes five registers.
const STACK_ALIGNMENT: u64 = 16;
const FRAME_BYTES: u64 = 40;

/// Both of the scheduler's addresses are reached by a jump, and so start a block.
pub fn watch(translation: Translation, decoded: &[Decoded], mode: Mode, scheduler: Scheduler) {
    if let Some(first) = (translation.instructions().next()).filter(|_| mode == Mode::Kernel) {
        match translation.address() {
            address if address == scheduler.switch => first.before(switching),
            address if address == scheduler.birth => first.before(born),
            _ => {}
        }
    }
    for (instruction, decoded) in translation.instructions().zip(decoded) {
        match (decoded.gate, mode) {
            (Some(Gate::SystemCall), Mode::User) => instruction.before(calling),
            (Some(Gate::Return), Mode::Kernel) => instruction.before(returning),
            _ => {}
        }
    }
}

/// Comes before `VMRUN`, which delivers every interrupt that KVM has for the guest.
pub fn guest_entered(hot: &mut Hot, cold: &mut Cold) {
    if cold.scheduler.is_none() {
        cold.scheduler = cold.board.timesheet.scheduler();
        if cold.scheduler.is_none() {
            return;
        }
        // What has been translated so far lacks the hooks.
        qemu::reset(cold.registration.0, cold.registration.1);
    }
    if let Some(place) = cold.machine.as_ref().and_then(interrupted) {
        hot.simulator.follow(Step::Interrupt(place));
    }
}

fn interrupted(machine: &Machine) -> Option<Place> {
    let vmcb = machine.rax.read()?;
    let field = |offset| machine.ram.read_u64(vmcb.checked_add(offset)?);
    if field(EVENTINJ)? & VALID_AND_TYPE != EXTERNAL_INTERRUPT {
        return None;
    }
    Some(match field(CPL)? & 3 {
        0 => Place::Kernel {
            frame: (field(RSP)? & !(STACK_ALIGNMENT - 1)).wrapping_sub(FRAME_BYTES),
        },
        _ => Place::User,
    })
}

fn follow(step: impl FnOnce(&Machine) -> Option<Step>) {
    // SAFETY: only hooks call this, and they hold nothing else.
    let (hot, cold) = unsafe { (hot(), cold()) };
    if let Some(step) = cold.machine.as_ref().and_then(step) {
        hot.simulator.follow(step);
    }
}

extern "C" fn switching(_: c_uint, _: *const c_void) {
    follow(|machine| machine.rsi.read().map(|to| Step::Switch { to }));
}

extern "C" fn born(_: c_uint, _: *const c_void) {
    follow(|_| Some(Step::Birth));
}

extern "C" fn calling(_: c_uint, _: *const c_void) {
    follow(|machine| {
        let request = Request::of_system_call(machine.rax.read()?, || machine.rdi.read());
        Some(Step::SystemCall(request))
    });
}

extern "C" fn returning(_: c_uint, _: *const c_void) {
    // A plugin cannot read the frame through nested paging, but `SWAPGS` has already told where it leads.
    follow(|machine| {
        Some(Step::Return(match machine.gs_base.read()?.cast_signed() {
            0.. => Place::User,
            _ => Place::Kernel {
                frame: machine.rsp.read()?,
            },
        }))
    });
}
