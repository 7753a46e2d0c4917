//! Lets the simulator stop a guest at one instruction.
//!
//! It raises an NMI on the emulated CPU, which makes the guest exit. KVM would just enter it again.

use object::read::elf::ElfFile64;
use object::{LittleEndian as LE, Object, ObjectSymbol};

use crate::kernel_module::file_offset;

/// `mov eax, IMM32`, without the value.
const SET_RESULT: u8 = 0xb8;
const RESUME_GUEST: i32 = 1;

/// What the host's kernel says of the first few, since no driver claims them.
pub const COMPLAINTS: [&str; 2] = ["NMI received for unknown reason", "Dazed and confused"];

/// Changes `kvm_amd` so that an NMI ends `KVM_RUN` as a signal does. Returns `None` and leaves it
/// alone if it is not built as expected.
pub fn end_run_at_each(kvm_amd: &mut [u8]) -> Option<()> {
    let module = ElfFile64::<LE>::parse(&*kvm_amd).ok()?;
    let handler = module.symbol_by_name("nmi_interception")?;
    let start = file_offset(&module, &handler)?;
    let length = usize::try_from(handler.size()).ok()?;
    let code = kvm_amd.get_mut(start..)?.get_mut(..length)?;

    let expected = [&[SET_RESULT][..], &RESUME_GUEST.to_le_bytes()].concat();
    let at = code.windows(expected.len()).position(|it| it == expected)?;
    let interrupted = -(nix::errno::Errno::EINTR as i32);
    code[at + 1..at + expected.len()].copy_from_slice(&interrupted.to_le_bytes());
    Some(())
}
