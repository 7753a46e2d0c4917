//! The engine's filter, in a process of this machine's own kernel.

use std::process::{Command, Output};
use std::{env, fs, ptr, thread};

use protocol::Violation;

const ATTEMPT: &str = "VMPROF_TEST_ATTEMPT";

/// What an engine that had been taken over might try, by the name of its system call.
fn attempt(name: &str, parent: libc::pid_t) {
    let (no_event, read_and_run) = (ptr::null::<u8>(), libc::PROT_READ | libc::PROT_EXEC);
    let anonymous = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: each pointer is null or to a constant, and no call is expected to be made.
    unsafe {
        match name {
            "openat" => drop(fs::write("made", "")),
            "mkdir" => drop(fs::create_dir("made")),
            "socket" => drop(std::net::UdpSocket::bind("127.0.0.1:0")),
            "clone" => drop(libc::fork()),
            "execve" => drop(libc::execve(
                c"/bin/true".as_ptr(),
                ptr::null(),
                ptr::null(),
            )),
            "tgkill" => drop(libc::syscall(libc::SYS_tgkill, parent, parent, 0)),
            "ioctl" => drop(libc::ioctl(0, libc::TIOCSTI, c"x".as_ptr())),
            "mmap" => drop(libc::mmap(
                ptr::null_mut(),
                1,
                read_and_run,
                anonymous,
                -1,
                0,
            )),
            "rt_sigaction" => drop(libc::signal(libc::SIGSYS, libc::SIG_IGN)),
            "perf_event_open" => drop(libc::syscall(
                libc::SYS_perf_event_open,
                no_event,
                parent,
                -1,
            )),
            _ => {
                // More threads and more memory than it takes for glibc to consult /sys and /proc.
                let churn = || std::hint::black_box(vec![vec![1_u8; 1 << 16]; 256]).len();
                let threads: Vec<_> = (0..32).map(|_| thread::spawn(churn)).collect();
                threads.into_iter().for_each(|it| drop(it.join()));
            }
        }
    }
}

fn confined(name: &str) -> Output {
    let folder = tempfile::tempdir().unwrap();
    let mut child = Command::new(env::current_exe().unwrap());
    let output = child.env(ATTEMPT, name).current_dir(&folder).output();
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    output.unwrap()
}

/// A forbidden call is not made, and ends the process with its name.
fn main() {
    if let Ok(name) = env::var(ATTEMPT) {
        let parent = nix::unistd::getppid().as_raw();
        engine::confine().unwrap();
        thread::spawn(move || attempt(&name, parent))
            .join()
            .unwrap();
        return;
    }
    assert!(confined("only what is allowed").status.success());
    let names = "openat mkdir socket clone execve tgkill ioctl mmap rt_sigaction perf_event_open";
    for name in names.split(' ') {
        let output = confined(name);
        assert_eq!(output.status.code(), Some(128 + libc::SIGSYS), "{name}");
        let violation = Violation::found_in(&String::from_utf8_lossy(&output.stderr));
        let message = violation.unwrap().to_string();
        assert!(message.contains(&format!(" call {name},")), "{message}");
    }
}
