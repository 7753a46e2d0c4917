//! Single-steps real programs from the loader's first instruction to the exit, and compares the
//! unwinder's answer at every instruction with a record of the calls and returns that ran.

use std::process::Command;

use guest_walker::{End, Process, UserUnwinder, VirtAddr};
use iced_x86::Mnemonic;
use nix::sys::signal::Signal;
use walker_harness::traced::Traced;

const SYS_RT_SIGRETURN: u64 = 15;
const AWKWARD: &str = r#""$WORKLOADS/awkward.c" "$WORKLOADS/awkward.S" -pthread -o program"#;

/// Builds `program` with a shell command, and checks its stack at every instruction.
fn check_every_instruction(build: &str) {
    let folder = tempfile::tempdir().unwrap();
    walker_harness::shell(folder.path(), build);
    let mut traced = Traced::start(Command::new(folder.path().join("program")).env_clear());
    let mut unwinder = UserUnwinder::default();
    let (mut callers, mut frames, mut faults) = (Vec::new(), Vec::new(), Vec::new());
    let (mut steps, top_of_stack) = (0, traced.registers().rsp);
    loop {
        let registers = traced.registers();
        // musl's loader drops its frames, and then jumps to the program.
        let is_dropping = registers.rsp == top_of_stack && !std::mem::take(&mut callers).is_empty();
        frames.clear();
        let end = unwinder.unwind(&mut traced.process, &registers, 1024, &mut frames);
        let found: Vec<u64> = frames.iter().map(|frame| frame.address).collect();
        let expected: Vec<u64> = callers
            .iter()
            .copied()
            .chain([registers.rip])
            .rev()
            .collect();
        if found != expected || end != End::Complete && !is_dropping {
            let show = |stack: &[u64]| {
                stack
                    .iter()
                    .map(|&at| traced.process.describe(at))
                    .collect::<Vec<_>>()
                    .join(" ")
            };
            faults.push(format!(
                "expected {}\n{end:>8} {}",
                show(&expected),
                show(&found)
            ));
        }
        steps += 1;

        let mut code = [0; 15];
        traced
            .process
            .read_code(VirtAddr(registers.rip), &mut code)
            .unwrap();
        let instruction = walker_harness::decode(&code, registers.rip);
        let Some(mut signal) = traced.step(None) else {
            break;
        };
        // A signal that is pending stops the process before the instruction runs.
        if signal == Signal::SIGCHLD && traced.registers() == registers {
            signal = traced.step(None).unwrap();
        }
        if signal != Signal::SIGTRAP {
            callers.push(traced.registers().rip);
            assert_eq!(traced.step(Some(signal)), Some(Signal::SIGTRAP));
            callers.push(
                traced
                    .process
                    .read_u64(VirtAddr(traced.registers().rsp))
                    .unwrap(),
            );
            continue;
        }
        match instruction.mnemonic() {
            Mnemonic::Call => callers.push(instruction.next_ip()),
            Mnemonic::Ret => assert_eq!(callers.pop(), Some(traced.registers().rip)),
            Mnemonic::Syscall if registers.rax == SYS_RT_SIGRETURN => {
                assert_eq!(callers.pop(), Some(traced.registers().rip));
            }
            Mnemonic::Syscall => traced.process.read_mappings(),
            _ => {}
        }
    }
    println!("{steps} instructions");
    assert!(steps > 3000, "only {steps} instructions ran");
    let shown = faults[..faults.len().min(12)].join("\n");
    assert!(
        faults.is_empty(),
        "{} of {steps} stacks are wrong:\n{shown}",
        faults.len()
    );
}

#[test]
fn bfd_with_lazy_binding() {
    check_every_instruction(&format!(
        "gcc -O2 -fomit-frame-pointer -fuse-ld=bfd -Wl,-z,lazy {AWKWARD}"
    ));
}

#[test]
fn gold_at_a_fixed_address() {
    check_every_instruction(&format!("gcc -O2 -fuse-ld=gold -no-pie {AWKWARD}"));
}

#[test]
fn lld_whose_plt_has_no_table() {
    check_every_instruction(&format!("gcc -O2 -fuse-ld=lld -Wl,-z,lazy -s {AWKWARD}"));
}

#[test]
fn static_glibc() {
    check_every_instruction(&format!("gcc -O2 -static {AWKWARD}"));
}

#[test]
fn static_without_section_headers() {
    let clear_e_shoff = "dd if=/dev/zero of=program bs=1 seek=40 count=8 conv=notrunc";
    check_every_instruction(&format!("gcc -O2 -static-pie {AWKWARD}; {clear_e_shoff}"));
}

#[test]
fn compressed_debug_frame_in_a_separate_file() {
    check_every_instruction(&format!(
        "gcc -O2 -g -static -fno-asynchronous-unwind-tables {AWKWARD}
         objcopy --only-keep-debug --compress-debug-sections program program.debug
         strip program"
    ));
}

#[test]
fn stripped_with_no_tables_at_all() {
    check_every_instruction(&format!(
        "gcc -O2 -static -s -fno-asynchronous-unwind-tables {AWKWARD}"
    ));
}

#[test]
fn static_musl() {
    check_every_instruction(&format!("musl-gcc -O2 -static -s {AWKWARD}"));
}

#[test]
fn dynamic_musl() {
    check_every_instruction(&format!("musl-gcc -O2 {AWKWARD}"));
}
