//! `vmprof doctor --self-test`: runs workloads whose profile is known, and compares.

mod guest;
mod system;
mod verdicts;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Write;

use anyhow::Result;
use pmu::event::{Counter, Rings};
use pmu::{Source, Sources};
use serde::Serialize;

use self::guest::{Guest, Run};
use self::verdicts::Verdict;
use crate::messages::printable;

#[derive(Serialize)]
pub struct SelfTest {
    system: BTreeMap<&'static str, String>,
    tests: Vec<Test>,
}

#[derive(Serialize)]
struct Test {
    name: &'static str,
    status: Status,
    finding: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Pass,
    Fail,
    /// This host lacks what the test is of.
    Skip,
}

/// A run that failed fails every test of it.
fn judge(name: &'static str, run: &Result<Run>, verdict: fn(&Run) -> Result<Verdict>) -> Test {
    let text = |error: &anyhow::Error| format!("{error:#}");
    let outcome = (run.as_ref().map_err(text)).and_then(|run| verdict(run).map_err(|it| text(&it)));
    let (status, finding) = match outcome {
        Ok(Verdict {
            passed: true,
            finding,
        }) => (Status::Pass, finding),
        Ok(Verdict { finding, .. }) | Err(finding) => (Status::Fail, finding),
    };
    Test {
        name,
        status,
        finding: printable(&finding),
    }
}

impl SelfTest {
    /// `options` are those of `vmprof run` that choose the host and the kernel.
    pub fn run(options: Vec<OsString>, sources: &Sources) -> Result<Self> {
        let guest = Guest::new(options)?;
        // User mode alone is all that a host may allow.
        let of_user_mode = sources.for_rings(Rings::User);
        let instructions = of_user_mode.of(Counter::Instructions);
        let cycles = match of_user_mode.of(Counter::Cycles) {
            Ok(Source::Hardware) => "cycles:u",
            _ => "cycles",
        };

        let timed = guest.record("sampling on a timer", &["-U", "-F", "5000"], "profile");
        let counted = guest.record(
            "sampling on a counter",
            &["-e", cycles, "-F", "3000"],
            "profile",
        );
        let perf = guest.record("the guest's own perf", &["-F", "10"], "perf");
        let counts = guest.stat(match instructions {
            Ok(_) => "tsc-ticks,instructions:u",
            Err(_) => "tsc-ticks",
        });
        let tests = vec![
            judge("user-stacks", &timed, verdicts::user_stacks),
            judge("kernel-stacks", &timed, verdicts::kernel_stacks),
            judge("shares", &timed, verdicts::shares),
            judge("pause", &timed, verdicts::pause),
            judge("guest-perf", &perf, verdicts::guest_perf),
            judge("pmis", &perf, verdicts::pmis),
            judge("counter-samples", &counted, verdicts::shares),
            judge("tsc-ticks", &counts, verdicts::ticks),
            match instructions {
                Ok(_) => judge("instructions", &counts, verdicts::instructions),
                Err(why) => Test {
                    name: "instructions",
                    status: Status::Skip,
                    finding: why.to_string(),
                },
            },
        ];
        let info = timed.as_ref().ok().map(|run| &run.report);
        let system = (system::facts(info).into_iter())
            .map(|(name, value)| (name, printable(&value)))
            .collect();
        Ok(Self { system, tests })
    }

    pub fn has_passed(&self) -> bool {
        self.tests.iter().all(|test| test.status != Status::Fail)
    }

    pub fn text(&self) -> String {
        let mut text = String::from("\nSelf-test\n");
        // Writing to a string cannot fail.
        for (name, value) in &self.system {
            let _ = writeln!(text, "{:8} {name:16} {value}", "");
        }
        for Test {
            name,
            status,
            finding,
        } in &self.tests
        {
            let status = match status {
                Status::Pass => "pass",
                Status::Fail => "FAIL",
                Status::Skip => "skip",
            };
            let _ = writeln!(text, "{status:8} {name:16} {finding}");
        }
        text + match self.has_passed() {
            true => "\nThe self-test passed.\n",
            false => "\nThe self-test FAILED. Please put all of this output in a bug report.\n",
        }
    }
}
