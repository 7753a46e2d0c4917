//! A command behaves as it would in a shell.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;

use nix::pty::{Winsize, openpty};
use nix::sys::signal::{Signal, kill};
use nix::sys::termios::tcgetattr;
use nix::unistd::Pid;

use crate::support::{Ran, Scratch, VMPROF};

const FACTS: &str = r#"
exec 3> kept/facts
fact() { echo "$*" >&3; }
fact "$(id -u) $(pwd) $FROM_CALLER $FROM_OPTION [$1]"
fact "$(ls /proc/self/fd 3>&- | xargs) $(grep -E '^Sig(Blk|Ign)' /proc/self/status | cut -f2 | xargs)"
fact "$(chrt -p $$ | grep -o 'SCHED_.*') $(ip -brief address show lo | grep -o 127.0.0.1/8)"
echo changed > original && echo new > outside && mv folder moved && fact "$(cat original outside moved/file | xargs)"
(cd kept && mkdir made && ln -s target made/link && mv made renamed && rm doomed)
fact "$(date +%s)"
setsid sleep 1000 &
cat
printf 'to \0 stderr' > /dev/stderr
exit 7
"#;

fn behaves_as_in_a_shell(kernel: &str) {
    let scratch = Scratch::new();
    // More than the window in which output may be unacknowledged.
    scratch.sh("head -c 3M /dev/urandom > input; echo original > original
                mkdir kept folder; touch kept/doomed; echo file > folder/file");
    let options = [
        "--kernel",
        kernel,
        "--rw",
        "kept",
        "--env",
        "FROM_OPTION=a=b",
    ];
    let mut command = scratch.command(VMPROF);
    command
        .arg("run")
        .args(options)
        .args(["--", "sh", "-ec", FACTS, "sh", "two  words"]);
    command
        .env("FROM_CALLER", "c")
        .stdin(File::open(scratch.path("input")).unwrap());
    let started: u64 = scratch.sh("date +%s").trim().parse().unwrap();
    let ran = Ran::of(&mut command).with_status(7);

    assert!(ran.stdout == fs::read(scratch.path("input")).unwrap());
    assert!(ran.stderr.ends_with("to \0 stderr"), "{}", ran.stderr);
    let facts = scratch.sh("cat kept/facts");
    let (facts, clock) = facts.trim().rsplit_once('\n').unwrap();
    let directory = scratch.dir().canonicalize().unwrap();
    let expected = [
        &format!("0 {} c a=b [two  words]", directory.display()),
        "0 1 2 3 0000000000000000 0000000000000000",
        "SCHED_OTHER 127.0.0.1/8",
        "changed new file",
    ];
    assert_eq!(facts.lines().collect::<Vec<_>>(), expected);
    assert!(
        started.abs_diff(clock.parse().unwrap()) < 3600,
        "the guest's clock says {clock}"
    );
    assert_eq!(
        scratch.sh("cat original; echo * kept/*; readlink kept/renamed/link"),
        "original\nfolder input kept original kept/facts kept/renamed\ntarget\n"
    );
}

#[test]
fn behaves_as_in_a_shell_on_6_1() {
    behaves_as_in_a_shell("6.1");
}

#[test]
fn behaves_as_in_a_shell_on_6_12() {
    behaves_as_in_a_shell("6.12");
}

#[test]
fn a_reader_that_leaves_gives_sigpipe_and_ctrl_c_reaches_the_whole_group() {
    let scratch = Scratch::new();
    let script = "yes; echo \"yes: $?\" >&2; sh -c 'echo waiting >&2; exec sleep 1000'; exit 3";
    let mut command = scratch.command(VMPROF);
    command
        .args(["run", "sh", "-c", script])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child
        .stdout
        .take()
        .unwrap()
        .read_exact(&mut [0; 100])
        .unwrap();
    let stderr = BufReader::new(child.stderr.as_mut().unwrap())
        .lines()
        .map(Result::unwrap);
    let said: Vec<_> = stderr
        .filter(|line| !line.starts_with("vmprof: "))
        .take(2)
        .collect();
    kill(Pid::from_raw(child.id().cast_signed()), Signal::SIGINT).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert_eq!(said, ["yes: 141", "waiting"]);
}

#[test]
fn a_command_that_cannot_start_gives_126_or_127() {
    let scratch = Scratch::new();
    scratch.write("notes.txt", "not executable");
    let missing = scratch.vmprof(&["run", "no-such-command"]).with_status(127);
    assert!(
        missing
            .stderr
            .ends_with("vmprof: no-such-command: command not found\n")
    );
    let refused = scratch.vmprof(&["run", "./notes.txt"]).with_status(126);
    assert!(
        refused
            .stderr
            .ends_with("vmprof: ./notes.txt: Permission denied\n")
    );
}

#[test]
fn joined_streams_keep_their_order_and_want_of_memory_names_the_option() {
    let scratch = Scratch::new();
    let script = "for i in $(seq 200); do echo $i; echo $i >&2; done
                  cat /dev/zero > /var/tmp/big; sleep 1; rm /var/tmp/big; exec tail /dev/zero";
    let mut command = scratch.command("sh");
    command.args([
        "-c",
        "exec \"$0\" run --memory 256M sh -c \"$1\" 2>&1",
        VMPROF,
        script,
    ]);
    let output = Ran::of(&mut command).with_status(137).text();

    let numbers: Vec<u32> = output
        .lines()
        .filter_map(|line| line.parse().ok())
        .collect();
    assert_eq!(
        numbers,
        (1..=200).flat_map(|number| [number; 2]).collect::<Vec<_>>()
    );
    for expected in [
        "is full: raise --memory",
        "killed a process: raise --memory",
    ] {
        assert_eq!(output.matches(expected).count(), 1, "{output}");
    }
}

/// The user's side of a terminal.
struct Keyboard(File);

impl Keyboard {
    /// Types `keys`, and reads until the screen shows `expected`.
    #[track_caller]
    fn enter(&mut self, keys: &str, expected: &str) {
        self.0.write_all(keys.as_bytes()).unwrap();
        let mut screen = Vec::new();
        while !screen.ends_with(expected.as_bytes()) {
            let mut byte = [0];
            let read = self.0.read_exact(&mut byte);
            assert!(
                read.is_ok(),
                "no {expected:?} in {:?}",
                String::from_utf8_lossy(&screen)
            );
            screen.extend(byte);
        }
    }
}

#[test]
fn bash_on_a_terminal_has_job_control_and_follows_the_window() {
    let scratch = Scratch::new();
    let size = Winsize {
        ws_row: 31,
        ws_col: 101,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    let terminal = openpty(&size, None).unwrap();
    let settings = tcgetattr(&terminal.master).unwrap();
    let name = nix::unistd::ttyname(&terminal.slave).unwrap();
    let slave = || terminal.slave.try_clone().unwrap();
    let mut child = (scratch.command("setsid"))
        .args([
            "--ctty",
            "--wait",
            VMPROF,
            "run",
            "--timeout",
            "5m",
            "--env",
            "PS1=ready> ",
        ])
        .args(["--env", "TERM=dumb", "bash", "--norc"])
        .stdin(slave())
        .stdout(slave())
        .stderr(slave())
        .spawn()
        .unwrap();
    drop(terminal.slave);

    let mut keyboard = Keyboard(terminal.master.into());
    keyboard.enter("", "ready> ");
    keyboard.enter("stty size </dev/tty\r", "\r\n31 101\r\nready> ");
    scratch.sh(&format!("stty -F {} rows 40 cols 120", name.display()));
    keyboard.enter(
        "until [ \"$(stty size)\" = '40 120' ]; do :; done; echo $?\r",
        "\r\n0\r\nready> ",
    );
    keyboard.enter("sh -c 'echo $((6 * 7)); exec sleep 1000'\r", "42\r\n");
    keyboard.enter("\x1a", "Stopped");
    keyboard.enter(
        "kill -9 %1; sh -c 'echo $((6 * 8)); exec sleep 1000'\r",
        "48\r\n",
    );
    keyboard.enter("\x03", "ready> ");
    keyboard.enter("exit $?\r", "exit\r\n");
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert_eq!(tcgetattr(&keyboard.0).unwrap(), settings);
}
