//! Turns one call in the guest's kernel into an exit, after which the call can still be made.

use guest_walker::{Registers, VirtAddr, Walker};
use vmm::kvm_regs;

use crate::Ram;

const CALL: u8 = 0xe8;
/// `out 0x80, al; nop dword [rax]`, as long as a call.
const EXIT: [u8; 5] = [0xe6, 0x80, 0x0f, 0x1f, 0x00];

#[derive(Clone, Copy)]
pub struct CallTrap {
    /// Physical.
    at: u64,
    displacement: i32,
}

impl CallTrap {
    /// `None` if there is no call at this link address.
    pub fn set(ram: &Ram, walker: &Walker, cpu: &Registers, link_address: u64) -> Option<Self> {
        let at = walker.translate_kernel(ram, cpu, link_address)?.0;
        let mut call = [0; EXIT.len()];
        ram.0.read(at, &mut call)?;
        let [CALL, displacement @ ..] = call else {
            return None;
        };
        ram.0.write(at, &EXIT)?;
        let displacement = i32::from_le_bytes(displacement);
        Some(Self { at, displacement })
    }

    /// Whether the port access at which a vCPU has stopped is this one.
    pub fn has_caught(self, ram: &Ram, walker: &Walker, cpu: &Registers) -> bool {
        (walker.translate(ram, cpu, VirtAddr(cpu.rip))).is_some_and(|at| at.0 == self.at)
    }

    /// Pushes the return address, and gives the registers with which the callee starts.
    pub fn make_call(
        self,
        ram: &Ram,
        walker: &Walker,
        cpu: &Registers,
        stopped: kvm_regs,
    ) -> Option<kvm_regs> {
        let next_ip = cpu.rip.wrapping_add(EXIT.len() as u64);
        let rsp = cpu.rsp.wrapping_sub(8);
        let slot = walker.translate(ram, cpu, VirtAddr(rsp))?;
        ram.0.write(slot.0, &next_ip.to_le_bytes())?;
        Some(kvm_regs {
            rip: next_ip.wrapping_add_signed(self.displacement.into()),
            rsp,
            ..stopped
        })
    }
}
