//! Assembles detours. They leave the stack alone, so a walk can take one for the place that it stands for.

use iced_x86::FlowControl;

use super::entry::{Entry, JUMP_BYTES, Moved};
use super::hook::Trigger;
use crate::VirtAddr;
use crate::image::hooks::COUNTDOWNS;
use crate::memory::index;

/// `out 0x80, al`.
pub(super) const EXIT: [u8; 2] = [0xe6, 0x80];
const JMP: u8 = 0xe9;
const NOP: u8 = 0x90;
const PUSH_IMMEDIATE: u8 = 0x68;
const JNE_SHORT: u8 = 0x75;
const JNS_SHORT: u8 = 0x79;

/// All of the kernel's image is within the top 2 GiB, so addresses and distances fit.
fn low_half(value: u64) -> [u8; 4] {
    let [a, b, c, d, ..] = value.to_le_bytes();
    [a, b, c, d]
}

pub(super) struct Code {
    start: VirtAddr,
    /// From the base of GS.
    countdowns: VirtAddr,
    watch_table: VirtAddr,
    tid_in_task: u32,
    pub bytes: Vec<u8>,
    pub origins: Vec<(VirtAddr, VirtAddr)>,
}

impl Code {
    pub fn new(
        start: VirtAddr,
        countdowns: VirtAddr,
        watch_table: VirtAddr,
        tid_in_task: u32,
    ) -> Self {
        Self {
            start,
            countdowns,
            watch_table,
            tid_in_task,
            bytes: Vec::new(),
            origins: Vec::new(),
        }
    }

    pub fn here(&self) -> VirtAddr {
        self.start.plus(self.bytes.len() as u64)
    }

    /// Starts a detour, and gives the bytes that lead to it.
    pub fn begin(&mut self, entry: &Entry) -> Vec<u8> {
        self.stands_for(entry.at.0);
        let mut jump = vec![JMP];
        jump.extend(low_half(
            self.here().above(entry.at.plus(JUMP_BYTES as u64)),
        ));
        // The guest's kprobes decode a function from its start.
        jump.resize(entry.bytes.len(), NOP);
        jump
    }

    /// Gives the address of its exit.
    pub fn check(&mut self, trigger: Trigger) -> VirtAddr {
        match trigger {
            Trigger::Countdown(countdown) => self.count(countdown),
            Trigger::SystemCall { countdown, number } => {
                // cmp qword [rsp + 128], number: the saved registers are above the return address.
                self.put(&[0x48, 0x81, 0xbc, 0x24, 128, 0, 0, 0], number.into());
                self.bytes.extend([JNE_SHORT, 13]);
                self.count(countdown);
            }
            Trigger::WatchedTask => {
                // movzx r11d, word [rdi + tid]; cmp byte [r11 + table], 1
                self.put(&[0x44, 0x0f, 0xb7, 0x9f], self.tid_in_task.into());
                self.put(&[0x41, 0x80, 0xbb], self.watch_table.0);
                self.bytes.extend([1, JNE_SHORT, 2]);
            }
        }
        let exit = self.here();
        self.bytes.extend(EXIT);
        exit
    }

    /// Ends a detour with the instructions that its jump replaces.
    pub fn resume(&mut self, entry: &Entry) {
        for moved in &entry.moved {
            self.stands_for(moved.instruction.ip());
            let offset = index(VirtAddr(moved.instruction.ip()).above(entry.at));
            self.relocate(moved, &entry.bytes[offset..][..moved.instruction.len()]);
        }
        let next = entry.at.plus(entry.bytes.len() as u64).0;
        self.stands_for(next);
        self.branch(&[JMP], next);
    }

    fn relocate(&mut self, moved: &Moved, original: &[u8]) {
        let instruction = &moved.instruction;
        let target = instruction.near_branch_target();
        match (instruction.flow_control(), moved.displacement_at) {
            (FlowControl::UnconditionalBranch, _) => self.branch(&[JMP], target),
            // iced counts the conditions from 1, in the order of their encoding.
            (FlowControl::ConditionalBranch, _) => {
                self.branch(&[0x0f, 0x7f + instruction.condition_code() as u8], target);
            }
            // The callee must see the return address that the kernel's tables know.
            (FlowControl::Call, _) => {
                self.put(&[PUSH_IMMEDIATE], instruction.next_ip());
                self.stands_for(target);
                self.branch(&[JMP], target);
            }
            (_, Some(at)) => {
                let next = self.here().plus(original.len() as u64);
                let distance = VirtAddr(instruction.ip_rel_memory_address()).above(next);
                self.put(&original[..at], distance);
                self.bytes.extend(&original[at + 4..]);
            }
            (_, None) => self.bytes.extend(original),
        }
    }

    /// `dec qword gs:[countdown]`, which no interrupt can split, and a jump over the exit.
    fn count(&mut self, countdown: u8) {
        let at = self.countdowns.plus(8 * (countdown % COUNTDOWNS));
        self.put(&[0x65, 0x48, 0xff, 0x0c, 0x25], at.0);
        self.bytes.extend([JNS_SHORT, 2]);
    }

    fn branch(&mut self, opcode: &[u8], target: u64) {
        let next = self.here().plus(opcode.len() as u64 + 4);
        self.put(opcode, VirtAddr(target).above(next));
    }

    fn put(&mut self, opcode: &[u8], operand: u64) {
        self.bytes.extend(opcode);
        self.bytes.extend(low_half(operand));
    }

    fn stands_for(&mut self, origin: u64) {
        self.origins.push((self.here(), VirtAddr(origin)));
    }
}

#[cfg(test)]
mod tests {
    use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};

    use super::*;
    use crate::Unhookable;

    const FUNCTION: VirtAddr = VirtAddr(0xffff_ffff_8100_0000);
    const PADDING: VirtAddr = VirtAddr(0xffff_ffff_8200_0000);

    fn detour(function: &[u8], triggers: &[Trigger]) -> Result<Vec<String>, Unhookable> {
        let entry = Entry::decode(FUNCTION, function, 0)?;
        let mut code = Code::new(PADDING, VirtAddr(0x6000), PADDING.plus(0x4000u32), 0x980);
        code.begin(&entry);
        triggers.iter().for_each(|&it| _ = code.check(it));
        code.resume(&entry);
        let mut formatter = IntelFormatter::new();
        formatter.options_mut().set_hex_prefix("0x");
        formatter.options_mut().set_hex_suffix("");
        formatter.options_mut().set_show_branch_size(false);
        let decoder = Decoder::with_ip(64, &code.bytes, PADDING.0, DecoderOptions::NONE);
        let text = |instruction| {
            let mut text = String::new();
            formatter.format(&instruction, &mut text);
            text.replace("0xFFFFFFFF8", "#")
        };
        Ok(decoder.into_iter().map(text).collect())
    }

    #[test]
    fn each_check_jumps_just_past_its_own_exit() {
        let (countdown, number) = (1, 39);
        let triggers = [
            Trigger::SystemCall { countdown, number },
            Trigger::WatchedTask,
        ];
        assert_eq!(
            detour(&[0xb8, 1, 0, 0, 0], &triggers).unwrap(),
            [
                "cmp qword ptr [rsp+0x80],0x27",
                "jne #200001B",
                "dec qword ptr gs:[0x6008]",
                "jns #200001B",
                "out 0x80,al",
                "movzx r11d,word ptr [rdi+0x980]",
                "cmp byte ptr [r11-0x7DFFC000],1",
                "jne #200002F",
                "out 0x80,al",
                "mov eax,1",
                "jmp #1000005",
            ]
        );
    }

    #[test]
    fn moved_instructions_keep_their_targets() {
        let moved = |function: &[u8]| detour(function, &[]).unwrap().join("; ");
        assert_eq!(
            moved(&[0x83, 0x3d, 0x09, 0, 0, 0, 7]),
            "cmp dword ptr [#1000010],7; jmp #1000007"
        );
        assert_eq!(
            moved(&[0x48, 0x85, 0xff, 0x7e, 0x10]),
            "test rdi,rdi; jle #1000015; jmp #1000005"
        );
        assert_eq!(
            moved(&[0x53, 0xe8, 0x1a, 0, 0, 0]),
            "push rbx; push #1000006; jmp #1000020; jmp #1000006"
        );
        assert_eq!(moved(&[0xc3, 0xcc, 0xcc, 0xcc, 0xcc]), "ret; jmp #1000005");
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            cases: 20_000,
            ..Default::default()
        })]

        #[test]
        fn any_bytes_are_refused_or_give_valid_instructions(function: [u8; 20], length in 0..=20usize) {
            if let Ok(text) = detour(&function[..length], &[]) {
                assert!(!text.contains(&"(bad)".to_owned()), "{text:?}");
                assert!(text.last().unwrap().starts_with("jmp #10000"), "{text:?}");
            }
        }
    }

    #[test]
    fn what_cannot_be_moved_is_refused() {
        let (indirect_call, trap) = (
            [0xff, 0xd0, 0x53, 0x53, 0x53],
            [0x0f, 0x0b, 0x53, 0x53, 0x53],
        );
        let (code_after_return, cold) = (
            [0xc3, 0x53, 0x53, 0x53, 0x53],
            [0x74, 0x70, 0x53, 0x53, 0x53],
        );
        for function in [
            &indirect_call[..],
            &trap,
            &code_after_return,
            &cold,
            &[0xc3],
        ] {
            assert_eq!(detour(function, &[]), Err(Unhookable::Immovable));
        }
    }
}
