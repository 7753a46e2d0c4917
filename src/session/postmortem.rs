//! Says how a run ended: its exit status, and for a hang or a crash, what the guest was doing.

use std::process::ExitCode;

use agent::protocol::FAILURE;
use libc::SIGQUIT;
use profile::Outcome;
use protocol::{Ending, Failure, Service};
use signal_hook::iterator::Handle;

use super::dispatch::Dispatcher;
use super::supervisor::Verdict;
use crate::limits;
use crate::messages::say;

const TIMED_OUT: u8 = 124;
const CONSOLE_LINES: usize = 40;

pub struct Conclusion {
    /// What vmprof should exit with.
    pub status: u8,
    /// For a recording.
    pub outcome: Outcome,
    /// For stderr, once the terminal is the caller's again: why the run ended, if not by itself.
    pub report: Option<String>,
    /// What the report opens with, if the front end or the agent failed.
    pub failure: Option<anyhow::Error>,
    pub was_told_to_quit: bool,
    /// Until this is closed, a signal ends the process.
    pub signals: Handle,
}

impl Conclusion {
    /// Prints the report, and returns the status.
    pub fn announce(&self) -> ExitCode {
        self.report.as_deref().into_iter().for_each(say);
        self.status.into()
    }
}

pub fn conclude(dispatcher: &Dispatcher, signals: Handle) -> Conclusion {
    dispatcher.status_line.finish_and_clear();
    let (written, inputs_digest) = dispatcher.services.finish(dispatcher.is_abandoned());
    let mut supervisor = dispatcher.supervisor.lock();
    written.unwrap_or_else(|error| supervisor.fail(error));
    let (verdict, failure) = (supervisor.verdict().cloned(), supervisor.take_failure());
    let (duration_ns, was_signalled) = (supervisor.duration_ns(), supervisor.was_signalled());
    let was_told_to_quit = supervisor.was_told_to_quit();
    drop(supervisor);

    let (status, report) = explain(dispatcher, verdict, failure.as_ref());
    let outcome = Outcome {
        exit_status: status.into(),
        duration_ns,
        inputs_digest: inputs_digest.map(hex::encode),
        interrupted: was_signalled || status == FAILURE && report.is_some(),
    };
    Conclusion {
        status,
        outcome,
        report,
        failure,
        was_told_to_quit,
        signals,
    }
}

/// The exit status, and what to tell the user.
fn explain(
    dispatcher: &Dispatcher,
    verdict: Option<Verdict>,
    failure: Option<&anyhow::Error>,
) -> (u8, Option<String>) {
    let ending = dispatcher.engine.ending.lock().take();
    let ending = ending.unwrap_or(Ending::Stopped);
    let has_agent = dispatcher.spec.agent;
    let console = dispatcher.services.console.try_lock();
    let panic = console.as_ref().and_then(|console| console.panic_reason());
    let crash = |what: &str| (FAILURE, what.to_owned(), true);
    let (status, mut report, with_console) = if let Some(error) = failure {
        (FAILURE, limits::explained(format!("{error:#}")), false)
    } else {
        match (verdict, ending, panic) {
            (_, Ending::Failed(Failure::Detours(refusal)), _) => {
                return (FAILURE, Some(refusal.to_string()));
            }
            (_, Ending::Failed(failure), _) => crash(&failure.to_string()),
            (_, Ending::Reset | Ending::TripleFault, Some(reason)) => {
                let advice = if reason.contains("memory") {
                    "; raise --memory"
                } else {
                    ""
                };
                crash(&format!("the guest's kernel panicked: {reason}{advice}"))
            }
            (_, Ending::TripleFault, None) => {
                crash("the guest's kernel crashed with a triple fault")
            }
            (None, Ending::PowerOff | Ending::Reset, _) if !has_agent => return (0, None),
            (Some(Verdict::Exited(status)), Ending::Stopped, _) => return (status, None),
            (Some(Verdict::Planned), ..) => return (0, None),
            (Some(Verdict::TimedOut), ..) => {
                (TIMED_OUT, "the time of --timeout is up".into(), false)
            }
            (Some(Verdict::NeverBooted), ..) => crash("the guest did not boot in ten minutes"),
            (Some(Verdict::Signalled(SIGQUIT)), ..) => {
                (signal_status(SIGQUIT), "quit".into(), false)
            }
            (Some(Verdict::Signalled(signal)), ..) => return (signal_status(signal), None),
            (_, Ending::Reset, _) => crash("the guest rebooted before its command was done"),
            (_, Ending::PowerOff | Ending::Stopped, _) => {
                crash("the guest powered off before its command was done")
            }
        }
    };
    if with_console && let Some(console) = console {
        for (index, line) in console.last_lines(CONSOLE_LINES).iter().enumerate() {
            report += if index == 0 {
                "\n\nThe console's last lines:\n  "
            } else {
                "\n  "
            };
            report += line;
        }
    }
    dispatcher.collector.write_dump(has_agent, &mut report);
    (status, Some(report))
}

fn signal_status(signal: i32) -> u8 {
    u8::try_from(128 + signal).unwrap_or(FAILURE)
}
