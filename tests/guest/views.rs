//! Real recordings through the reading commands, and `top` in a real terminal.

use crate::support::{Scratch, VMPROF, wait_until};

#[test]
fn a_real_recording_reads_without_its_program() {
    let scratch = Scratch::new();
    scratch.compile("split.c", "split", &[]);
    let (ran, recording) = scratch.record_densely(&["-U", "./split", "0.1", "0.1"]);
    assert!(
        ran.stderr.ends_with("next: vmprof report\n"),
        "{}",
        ran.stderr
    );
    scratch.sh("rm split");
    let shown = |arguments: &[&str]| scratch.vmprof(arguments).ok().text();

    let leaf = shown(&["annotate", "leaf"]);
    for expected in ["split.c:15", "for (volatile long round", "cmp ", "ret"] {
        assert!(leaf.contains(expected), "{expected}: {leaf}");
    }
    // On disk this starts with a call to `__fentry__`, which the kernel patches out as it boots.
    let patched = shown(&["annotate", "--full", "read_zero"]);
    assert!(
        patched.contains("nop") && !patched.contains("__fentry__"),
        "{patched}"
    );
    let ambiguous = scratch
        .vmprof(&["annotate", "calls_"])
        .with_status(1)
        .stderr;
    assert!(
        ambiguous.contains("calls_read") && ambiguous.contains("calls_getrandom"),
        "{ambiguous}"
    );

    let callers = shown(&["report", "--callers", "read_zero"]);
    assert!(
        callers.contains("calls_read") && !callers.contains('\x1b'),
        "{callers}"
    );

    let samples = recording.samples.len();
    let folded = shown(&["export", "--format", "folded"]);
    let count = |line: &str| line.rsplit_once(' ').unwrap().1.parse::<usize>().unwrap();
    assert_eq!(folded.lines().map(count).sum::<usize>(), samples);
    shown(&["export", "--format", "pprof", "-o", "profile.pb.gz"]);
    let top = scratch.sh("go tool pprof -symbolize=none -top -sample_index=samples profile.pb.gz");
    assert!(top.contains(&format!(" of {samples} total")), "{top}");

    let early_reader =
        format!("'{VMPROF}' export --format jsonl 2>errors | head -c 1; sed /Costs.are/d errors");
    assert_eq!(scratch.sh(&early_reader), "{");
}

#[test]
fn every_subcommand_has_an_example_and_is_completed() {
    let scratch = Scratch::new();
    let help = scratch.vmprof(&["--help"]).ok().text();
    let listed = help
        .split_once("Commands:\n")
        .unwrap()
        .1
        .lines()
        .take_while(|line| !line.is_empty());
    let names: Vec<_> = listed
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name))
        .collect();
    assert!(names.len() >= 15, "{help}");
    scratch.write(
        "completions",
        scratch.vmprof(&["completions", "bash"]).ok().stdout,
    );
    let completed = scratch.sh(
        r#"bash -c '. ./completions; COMP_WORDS=(vmprof ""); COMP_CWORD=1; _vmprof vmprof "" vmprof; echo "${COMPREPLY[@]}"'"#,
    );
    for name in names {
        let help = scratch.vmprof(&[name, "--help"]).ok().text();
        assert!(
            help.split_once("Example")
                .is_some_and(|(_, examples)| examples.contains(&format!("vmprof {name}"))),
            "{help}"
        );
        assert!(
            completed.split_whitespace().any(|word| word == name),
            "{name}"
        );
    }
}

/// `vmprof top -U sh -c SCRIPT`, in a tmux server of its own.
struct Top(Scratch);

impl Top {
    fn start(script: &str) -> Self {
        let top = Self(Scratch::new());
        top.0.compile("split.c", "split", &[]);
        top.0.write("workload", script);
        top.0.write(
            "session",
            format!(
                r#"stty -g >before
                sh -c 'echo $$ >pid; exec "$0" top -U sh workload' '{VMPROF}'
                status=$?; stty -g >after; echo "status $status"; exec cat"#
            ),
        );
        top.tmux("-f /dev/null new-session -d -x 100 -y 30 sh session");
        top
    }

    fn tmux(&self, arguments: &str) -> String {
        self.0.sh(&format!("tmux -u -S socket {arguments}"))
    }

    /// Waits until the screen shows all of `parts`.
    fn shows(&self, parts: &[&str]) -> String {
        let mut screen = String::new();
        wait_until(&format!("the screen shows {parts:?}"), || {
            screen = self.tmux("capture-pane -p -S -200");
            let has_all = parts.iter().all(|part| screen.contains(part));
            assert!(has_all || !screen.contains("\nstatus "), "{screen}");
            has_all
        });
        screen
    }

    fn ends_with_the_terminal_restored(&self, status: u8) -> String {
        let screen = self.shows(&[&format!("status {status}\n")]);
        assert_eq!(
            self.tmux("display-message -p '#{alternate_on} #{cursor_flag}'"),
            "0 1\n"
        );
        assert_eq!(self.0.sh("cat after"), self.0.sh("cat before"));
        screen
    }
}

impl Drop for Top {
    fn drop(&mut self) {
        _ = self
            .0
            .command("tmux")
            .args(["-S", "socket", "kill-server"])
            .output();
    }
}

#[test]
fn top_shows_hot_functions_and_threads_and_quits() {
    let top = Top::start(r"printf 'hello\033[1m there\n'; exec ./split 1000 0");
    top.shows(&[
        "by self",
        " leaf ",
        "% ",
        " split ",
        " taken",
        r"hello\x1b[1m there",
    ]);
    top.tmux("send-keys s");
    top.shows(&["by total", " main ", " three_tenths "]);
    top.tmux("send-keys Space");
    top.shows(&["(frozen)"]);
    top.tmux("send-keys q");
    assert!(
        top.ends_with_the_terminal_restored(0)
            .contains("hello there\n")
    );
}

#[test]
fn top_restores_the_terminal_after_a_signal() {
    let top = Top::start("exec ./split 1000 0");
    top.shows(&[" leaf "]);
    top.0.sh("kill -TERM $(cat pid)");
    top.ends_with_the_terminal_restored(143);
}

#[test]
fn top_restores_the_terminal_after_a_panic_and_then_says_why() {
    let top = Top::start("echo c > /proc/sysrq-trigger");
    assert!(
        top.ends_with_the_terminal_restored(125)
            .contains("panicked")
    );
}
