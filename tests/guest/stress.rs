//! What a run does, and says, when its surroundings are against it.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{Ran, Scratch, VMPROF};

#[test]
fn a_hangup_under_nohup_is_ignored() {
    let scratch = Scratch::new();
    let script = "echo started; read _; sleep 0.5; echo survived";
    let mut nohup = scratch.command("nohup");
    nohup.args([VMPROF, "run", "sh", "-c", script]);
    let mut child = (nohup.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()).unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "started");
    kill(Pid::from_raw(child.id().cast_signed()), Signal::SIGHUP).unwrap();
    writeln!(child.stdin.as_mut().unwrap()).unwrap();
    assert_eq!(lines.next().unwrap().unwrap(), "survived");
    assert!(child.wait().unwrap().success());
}

#[test]
fn children_killed_for_memory_or_an_instruction_are_told_of_though_the_command_succeeds() {
    let scratch = Scratch::new();
    scratch.write(
        "native.c",
        "int main(void) { __asm__(\"vpxord %zmm0, %zmm0, %zmm0\"); }",
    );
    scratch.sh("gcc native.c -o native");
    let script = "./native; ./native; tail /dev/zero; true";
    let options = [
        "run", "--host", "emulated", "--memory", "256M", "sh", "-c", script,
    ];
    let said = scratch.vmprof(&options).ok().stderr;
    for part in [
        "\"native\" died of an illegal instruction",
        "build it for x86-64-v3",
        "\"tail\" is gone",
        "raise --memory",
    ] {
        assert_eq!(said.matches(part).count(), 1, "{said}");
    }
}

#[test]
fn a_low_limit_is_named_with_its_fix() {
    let scratch = Scratch::new();
    scratch.sh("truncate -s 64M disk");
    // Making a snapshot takes a larger file than any limit below.
    for arguments in [
        &["run", "true"][..],
        &["run", "--disk", "disk,persist", "true"],
    ] {
        scratch.vmprof(arguments).ok();
    }
    let big = "dd if=/dev/zero bs=1M count=1 seek=40 conv=fsync";
    for (limit, arguments, status) in [
        ("-n 8", "run true", 125),
        ("-n 16", "record true", 125),
        ("-f 1000", "run --host emulated true", 125),
        ("-f 40000", &format!("run --rw . {big} of=file"), 1),
        (
            "-f 40000",
            &format!("run --disk disk,persist {big} of=/dev/vda"),
            1,
        ),
    ] {
        let script = format!("ulimit {limit}; exec \"$0\" {arguments}");
        let ran = Ran::of(scratch.command("bash").args(["-c", &script, VMPROF]));
        let said = ran.with_status(status).stderr;
        let fix = format!("so raise `ulimit {}`", &limit[..2]);
        assert_eq!(said.matches(&fix).count(), 1, "{script}: {said}");
        assert_eq!(said.matches("(os error").count(), 1, "{script}: {said}");
    }
}

#[test]
fn time_asleep_while_paused_is_charged_to_nobody() {
    let script = "sleep 1; vmprof-mark resume; sleep 0.5; vmprof-mark pause; sleep 1
        vmprof-mark resume; sleep 0.25";
    let (_, recording) = Scratch::new().record(&["--wall", "--paused", "sh", "-c", script]);
    let shell = recording.of_process("sh");
    let seconds = shell.iter().map(|sample| sample.weight).sum::<u64>() as f64 / 1e9;
    assert!((0.7..0.9).contains(&seconds), "{seconds}");
}
