//! What `-e` names: a timer or a counter, or something that the guest's kernel does.

use std::fmt;
use std::str::FromStr;

use guest_walker::CallNumber;
use pmu::event::{EventKind, EventSpec, GuestEvent, ParseError};
use sampler::KernelEventKind;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Host(EventSpec),
    Kernel(KernelEvent),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KernelEvent {
    /// The agent can count these too.
    Guest(GuestEvent),
    /// All of them, or one.
    SystemCalls(Option<CallNumber>),
    Probe(String),
}

/// How perf's names start, and our nearest event. The first row that fits is used.
#[rustfmt::skip]
const NEAREST: &[(&[&str], &str)] = &[
    (&["sched:sched_switch"], "-e context-switches"),
    (&["sched:sched_wak"], "--wall --wakeups, or -e probe:try_to_wake_up"),
    (&["sched:sched_stat_"], "--wall"),
    (&["sched:sched_migrate", "migrations", "cpu-migrations"], "-e probe:set_task_cpu"),
    (&["sched:sched_process_fork", "task:task_newtask"], "-e probe:wake_up_new_task"),
    (&["sched:sched_process_exec"], "-e syscalls:execve"),
    (&["sched:sched_process_exit"], "-e probe:do_exit"),
    (&["sched:"], "-e context-switches"),
    (&["raw_syscalls:", "syscalls:sys_enter", "syscalls:sys_exit", "syscalls:*"], "-e syscalls"),
    (&["exceptions:", "minor-faults"], "-e page-faults"),
    (&["major-faults"], "-e page-faults, and --wall for those that wait"),
    (&["lock:"], "--wall --wakeups"),
    (&["block:block_rq"], "-e probe:blk_mq_start_request"),
    (&["block:"], "-e probe:submit_bio"),
    (&["kmem:kfree"], "-e probe:kfree"),
    (&["kmem:mm_page"], "-e page-faults"),
    (&["net:net_dev"], "-e probe:dev_hard_start_xmit"),
    (&["tcp:tcp_retransmit"], "-e probe:__tcp_retransmit_skb"),
    (&["signal:"], "-e probe:send_signal_locked"),
];

impl Event {
    pub fn on_host(&self) -> Option<&EventSpec> {
        match self {
            Self::Host(spec) => Some(spec),
            Self::Kernel(_) => None,
        }
    }
}

fn system_call(name: &str) -> Option<CallNumber> {
    // Its tracepoints have the kernel's own names, such as `newfstat`.
    let named = |name: &str| CallNumber::all().find(|call| call.name() == Some(name));
    named(name).or_else(|| named(name.strip_prefix("new")?))
}

/// What to say of an event that only perf has.
fn nearest_to_perfs(name: &str) -> Option<String> {
    let call = ["syscalls:sys_enter_", "syscalls:sys_exit_"].map(|it| name.strip_prefix(it));
    let (group, inside) = name.split_once(':').unwrap_or_default();
    let row = NEAREST
        .iter()
        .find(|row| row.0.iter().any(|it| name.starts_with(it)));
    let ours = match (call.into_iter().flatten().find_map(system_call), row) {
        (Some(call), _) => format!("-e syscalls:{call}"),
        (None, Some((_, ours))) => (*ours).to_owned(),
        _ if matches!(group, "kprobe" | "kprobes" | "ftrace") => format!("-e probe:{inside}"),
        // A short word is a modifier, as in `cycles:ppp`.
        _ if inside.len() > 3 && group != "syscalls" && group.parse::<EventSpec>().is_err() => {
            "-e probe:FUNCTION, with the kernel's function that has that tracepoint".to_owned()
        }
        _ => return None,
    };
    Some(format!(
        "vmprof does not have perf's {name}; the nearest is {ours}"
    ))
}

impl FromStr for Event {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let (typed, name) = (typed.trim(), typed.trim().to_lowercase());
        let refusal = |why| nearest_to_perfs(&name).unwrap_or(why);
        let (group, inside) = name.split_once(':').unzip();
        Ok(Self::Kernel(
            match (group.unwrap_or(&name), inside.map(str::trim)) {
                ("syscalls", None) => KernelEvent::SystemCalls(None),
                ("syscalls", Some("u" | "k")) => {
                    return Err(ParseError::NoRings("syscalls").to_string());
                }
                ("syscalls", Some(call)) => {
                    let unknown = format!(
                        "no system call is called {call:?}; write it as in syscalls:openat"
                    );
                    KernelEvent::SystemCalls(Some(
                        system_call(call).ok_or_else(|| refusal(unknown))?,
                    ))
                }
                ("probe", None | Some("")) => {
                    return Err("name one of the kernel's functions, as in probe:vfs_read".into());
                }
                ("probe", _) => {
                    KernelEvent::Probe(typed.split_once(':').unwrap_or_default().1.trim().into())
                }
                _ => match name
                    .parse::<EventSpec>()
                    .map_err(|it| refusal(it.to_string()))?
                {
                    EventSpec {
                        kind: EventKind::Guest(event),
                        ..
                    } => KernelEvent::Guest(event),
                    spec => return Ok(Self::Host(spec)),
                },
            },
        ))
    }
}

impl fmt::Display for KernelEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Guest(event) => f.write_str(event.name()),
            Self::SystemCalls(None) => f.write_str("syscalls"),
            Self::SystemCalls(Some(call)) => write!(f, "syscalls:{call}"),
            Self::Probe(function) => write!(f, "probe:{function}"),
        }
    }
}

impl KernelEvent {
    /// The function whose calls it is.
    pub fn function(&self) -> (&str, KernelEventKind) {
        match self {
            Self::Guest(GuestEvent::PageFaults) => ("exc_page_fault", KernelEventKind::PageFault),
            Self::Guest(GuestEvent::ContextSwitches) => ("__switch_to_asm", KernelEventKind::Call),
            Self::SystemCalls(None) => ("do_syscall_64", KernelEventKind::Call),
            Self::SystemCalls(Some(it)) => {
                ("do_syscall_64", KernelEventKind::SystemCall(it.number))
            }
            Self::Probe(function) => (function, KernelEventKind::Probe),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_events_print_canonically() {
        for (typed, canonical) in [
            (" Faults", "page-faults"),
            ("cs", "context-switches"),
            ("SYSCALLS", "syscalls"),
            ("syscalls:OpenAt", "syscalls:openat"),
            ("syscalls:newfstatat", "syscalls:newfstatat"),
            ("Probe: I_BDEV ", "probe:I_BDEV"),
        ] {
            let Ok(Event::Kernel(event)) = typed.parse() else {
                panic!("{typed} is not the kernel's");
            };
            assert_eq!(event.to_string(), canonical);
        }
    }

    #[test]
    fn perfs_tracepoints_and_slips_get_the_fix() {
        for (typed, fix) in [
            ("sched:sched_switch", "-e context-switches"),
            ("sched:sched_waking", "--wakeups"),
            ("syscalls:sys_enter_read", "-e syscalls:read"),
            ("syscalls:sys_exit_newfstat", "-e syscalls:fstat"),
            ("syscalls:sys_enter_*", "-e syscalls"),
            ("raw_syscalls:sys_enter", "-e syscalls"),
            ("exceptions:page_fault_user", "-e page-faults"),
            ("minor-faults", "-e page-faults"),
            ("kprobe:vfs_read", "-e probe:vfs_read"),
            ("ext4:ext4_sync_file_enter", "-e probe:FUNCTION"),
            ("syscalls:reads", "as in syscalls:openat"),
            ("syscalls:u", "cannot be split by :u or :k"),
            ("probe:", "as in probe:vfs_read"),
            ("cycles:pppp", "or :k for kernel mode"),
            ("cycle:u", "shows the events"),
        ] {
            let message = typed.parse::<Event>().unwrap_err();
            assert!(message.contains(fix), "{typed}: {message}");
        }
    }
}
