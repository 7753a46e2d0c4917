//! Debian's static busybox is stripped and built for size, and its own code has no unwind table.

use std::process::{Command, Stdio};

use guest_walker::{End, Frame, Process, UserUnwinder, VirtAddr};
use iced_x86::Mnemonic;
use walker_harness::sampled::Sampled;

const BUSYBOX: &str = "/bin/busybox";
const SAMPLES: usize = 60;
const STEPS: usize = 100;

/// Single-steps from many points of a run. Each stack must be complete, and must differ from the
/// one before by just what the instruction between them did.
fn check(arguments: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    walker_harness::shell(folder.path(), "seq 200000 | rev > lines");
    let mut command = Command::new(BUSYBOX);
    command.args(arguments).current_dir(folder.path());
    let mut sampled = Sampled::start(command.stdout(Stdio::null()));
    let (mut unwinder, mut frames) = (UserUnwinder::default(), Vec::<Frame>::new());
    let (mut stacks, mut faults) = (0, Vec::new());
    let entry = entry_point();
    while stacks < SAMPLES * STEPS {
        let mut expected: Option<Vec<u64>> = None;
        sampled.sample(STEPS, |process, registers| {
            frames.clear();
            let end = unwinder.unwind(process, registers, 1024, &mut frames);
            let mut callers: Vec<u64> = frames[1..].iter().rev().map(|it| it.address).collect();
            let is_at_entry = frames.last().unwrap().address.wrapping_sub(entry) < 64;
            let is_expected = expected.take().is_none_or(|it| it == callers);
            stacks += 1;
            if end != End::Complete || !is_at_entry || !is_expected {
                let names = frames.iter().map(|it| process.describe(it.address));
                faults.push(format!("{end} {}", names.collect::<Vec<_>>().join(" ")));
                return;
            }
            let mut code = [0; 15];
            process.read_code(VirtAddr(registers.rip), &mut code);
            let instruction = walker_harness::decode(&code, registers.rip);
            match instruction.mnemonic() {
                Mnemonic::Call => callers.push(instruction.next_ip()),
                Mnemonic::Ret => {
                    assert_eq!(callers.pop(), process.read_u64(VirtAddr(registers.rsp)))
                }
                _ => {}
            }
            expected = Some(callers);
        });
    }
    println!("{}: {} of {stacks} are wrong", arguments[0], faults.len());
    faults.dedup();
    assert!(faults.is_empty(), "{:#?}", &faults[..faults.len().min(8)]);
}

fn entry_point() -> u64 {
    const E_ENTRY: usize = 24;
    let elf = std::fs::read(BUSYBOX).unwrap();
    u64::from_le_bytes(*elf[E_ENTRY..].first_chunk().unwrap())
}

/// A command over so many copies of the input that it outlasts the test.
fn check_with_input(command: &[&str], copies: usize) {
    check(&[command, &vec!["lines"; copies]].concat());
}

#[test]
fn awk() {
    let script = r#"function f(n) { return n < 2 ? n : f(n - 1) + f(n - 2) }
        { seen[$1 % 97] += f(3); text = sprintf("%s %d", $1, NR); gsub(/1+/, "x", text); print text }"#;
    check_with_input(&["awk", script], 1000);
}

#[test]
fn sort() {
    check_with_input(&["sort", "-n", "-k1"], 20);
}

#[test]
fn sha256sum() {
    check(&["sha256sum", "/dev/zero"]);
}

#[test]
fn gzip() {
    check_with_input(&["gzip", "-c"], 1000);
}

#[test]
fn shell_loop() {
    let script = r#"f() { case $1 in *7) echo "${1%7}";; *) test "$1" -gt 5;; esac; }
        i=0; while :; do i=$((i * 3 % 1000 + 1)); f $i; done"#;
    check(&["sh", "-c", script]);
}
